//! Compiles a user's .cu file. It asks for a cubin, because a driver refuses PTX from a newer NVRTC.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{null, null_mut};

use super::driver::{Cuda, CudaError};
use super::library::Library;
use crate::scenario::UserCode;
use crate::toolkit::Component;
use crate::trace::printable;

type PlannedProgram = *mut c_void;
type Text = *const c_char;

pub struct Compiled {
    pub cubin: Vec<u8>,
    /// The kernel's mangled name.
    pub symbol: String,
}

pub fn compile(code: &UserCode, text: &str, driver_major: u32, (major, minor): (u32, u32)) -> Cuda<Compiled> {
    let library = Library::open(Component::Nvrtc, driver_major)?;
    let c_string = |bytes: &[u8]| CString::new(bytes).map_err(CudaError::other);
    let (text, file, name) =
        (c_string(text.as_bytes())?, c_string(code.file.as_os_str().as_bytes())?, c_string(code.function.as_bytes())?);
    let mut options = vec![c_string(format!("--gpu-architecture=sm_{major}{minor}").as_bytes())?];
    for folder in [code.file.with_file_name("."), library.folder.with_file_name("include")] {
        options.push(c_string(&[b"--include-path=", folder.as_os_str().as_bytes()].concat())?);
    }
    let options: Vec<Text> = options.iter().map(|option| option.as_ptr()).collect();
    let check =
        |status: c_int| if status == 0 { Ok(()) } else { Err(CudaError::other(format!("NVRTC error {status}"))) };

    // SAFETY: the signatures are those of nvrtc.h, every string ends in a zero and outlives its use, and each output
    // buffer has the size that NVRTC gave for it.
    unsafe {
        type Create = unsafe extern "C" fn(*mut PlannedProgram, Text, Text, c_int, *const Text, *const Text) -> c_int;
        let mut program = null_mut();
        check(library.symbol::<Create>("nvrtcCreateProgram")?(
            &mut program,
            text.as_ptr(),
            file.as_ptr(),
            0,
            null(),
            null(),
        ))?;
        let output = |what: &str| -> Cuda<Vec<u8>> {
            let mut size = 0;
            let get_size = library
                .symbol::<unsafe extern "C" fn(PlannedProgram, *mut usize) -> c_int>(&format!("nvrtcGet{what}Size"))?;
            check(get_size(program, &mut size))?;
            let mut bytes = vec![0; size];
            let get =
                library.symbol::<unsafe extern "C" fn(PlannedProgram, *mut u8) -> c_int>(&format!("nvrtcGet{what}"))?;
            check(get(program, bytes.as_mut_ptr())).map(|()| bytes)
        };
        check(library.symbol::<unsafe extern "C" fn(PlannedProgram, Text) -> c_int>("nvrtcAddNameExpression")?(
            program,
            name.as_ptr(),
        ))?;
        let compile = library
            .symbol::<unsafe extern "C" fn(PlannedProgram, c_int, *const Text) -> c_int>("nvrtcCompileProgram")?;
        if compile(program, options.len() as c_int, options.as_ptr()) != 0 {
            let log = output("ProgramLog")?;
            let log = String::from_utf8_lossy(&log);
            let lines: Vec<_> = log.trim_end_matches('\0').lines().map(printable).collect();
            return Err(CudaError::other(format!("NVRTC can't compile this kernel\n{}", lines.join("\n"))));
        }
        let mut symbol = null();
        let lowered =
            library.symbol::<unsafe extern "C" fn(PlannedProgram, Text, *mut Text) -> c_int>("nvrtcGetLoweredName")?;
        check(lowered(program, name.as_ptr(), &mut symbol))?;
        Ok(Compiled { cubin: output("CUBIN")?, symbol: CStr::from_ptr(symbol).to_string_lossy().into_owned() })
    }
}
