//! What libraries and profilers mean by their names. The rules are data, in assets/names.ron.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::trace::{Frame, Kind, Position};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Role {
    /// Of a kernel's function, without its arguments: it moves data between GPUs, and waits for other ranks.
    Communication,
    /// Of the driver's note: it was loading code.
    Loading,
    /// Of the driver's note: it was compiling PTX.
    Compiling,
    /// Of a kernel, as are the next eight: what it computes.
    CastOrLayout,
    Attention,
    Convolution,
    MatrixMultiplication,
    Normalisation,
    Optimiser,
    Reduction,
    Indexing,
    Elementwise,
    /// Of an operator: autograd's own span around one backward operator.
    BackwardStep,
    /// Of the driver's note: a launch waited for room in its queue.
    QueueFull,
    /// Of a range or an operator: the program waits for its next batch.
    DataLoader,
    /// Of an operator: one that users call themselves.
    PyTorchOperator,
    PyTorchKernel,
    /// Of an operator: the size of its result depends on the data, which the host must read.
    SizedByData,
    /// Of an operator: it makes a tensor the condition of an `if` or a `while`.
    TestsTensor,
    /// Of an operator: `.cpu()`, `.tolist()` and their like.
    MovesTensor,
    /// Of an operator: it reads one value, as `.item()` and `float()` do.
    ReadsValue,
    /// Of a kernel: a product of 32-bit floats that could use tensor cores, and doesn't.
    Fp32WithoutTensorCores,
    /// Of a kernel: a product of 16-bit floats for sizes that tensor cores can't load whole.
    MisalignedProduct,
    /// Of a call, as are the next five: it makes or destroys something that a program can keep.
    SetsUpGraph,
    SetsUpModule,
    SetsUpStream,
    SetsUpHandle,
    /// Part of an allocation or a free, through virtual memory.
    MapsMemory,
    /// Its memory is the host's.
    PinsMemory,
    /// Of a frame, as `file: function`, as are the next ten: it compiles code for the GPU.
    Compiler,
    /// It times kernels to choose among them.
    Autotuner,
    /// It gets a batch.
    Loader,
    /// Inside a loader: it waits for other processes.
    LoaderQueue,
    /// It waits for the backward pass, whose calls have other stacks.
    BackwardPass,
    FftPlan,
    GradScaler,
    /// Hugging Face's loop, which tests each step's loss.
    TrainerLoop,
    /// It only passes a call on to PyTorch, so the caller asked for what happens.
    PyTorchWrapper,
    Jax,
    CuPy,
    /// Of a GPU, as are the next two: the generation of its link, which has 16 lanes.
    OnPcie3,
    OnPcie4,
    OnPcie5,
    /// Of a migration or a fault in managed memory: a program's access caused it.
    OnDemand,
    /// Of a Python file: it isn't the user's own.
    LibraryFile,
    /// Of a C++ function with its namespaces: it isn't the user's own.
    LibraryFunction,
}

#[derive(Debug, Deserialize)]
enum Test {
    Is(String),
    StartsWith(String),
    Contains(String),
    /// The text is given in lower case.
    ContainsInAnyCase(String),
    /// A relative path that is one of these Python modules, or lies in one of these packages.
    InModule(Vec<String>),
    ContainsAll(Vec<String>),
}

/// Sorted by role.
static RULES: LazyLock<Vec<(Role, Test)>> = LazyLock::new(|| {
    let mut rules: Vec<(Role, Test)> =
        ron::from_str(include_str!("../assets/names.ron")).expect("the built-in rules are valid");
    rules.sort_by_key(|&(role, _)| role);
    rules
});

impl Role {
    pub fn fits_frame(self, frame: &Frame) -> bool {
        frame.is_python() && self.fits(&format!("{}: {}", frame.file, frame.function))
    }

    pub fn fits(self, name: &str) -> bool {
        let mut own =
            RULES[RULES.partition_point(|(role, _)| *role < self)..].iter().take_while(|(role, _)| *role == self);
        own.any(|(_, test)| match test {
            Test::Is(text) => name == text,
            Test::StartsWith(text) => name.starts_with(text),
            Test::Contains(text) => name.contains(text),
            Test::ContainsInAnyCase(text) => name.to_ascii_lowercase().contains(text),
            Test::ContainsAll(texts) => texts.iter().all(|text| name.contains(text)),
            Test::InModule(modules) => {
                let module = name.split_once('/').map(|(package, _)| package).or(name.strip_suffix(".py"));
                modules.iter().any(|known| Some(&known[..]) == module)
            }
        })
    }
}

/// Whether a frame is in the user's own code.
pub fn is_users(frame: &Frame) -> bool {
    let is_in_library = || Role::LibraryFile.fits(&frame.file.replace('\\', "/"));
    if frame.is_python() {
        return !is_in_library();
    }
    let qualified =
        frame.function.split(['<', '(']).next().and_then(|head| head.rsplit(' ').next()).unwrap_or_default();
    // Of a shared library without debug information only the name is kept, and it is hardly ever the user's.
    let is_bare_library = matches!(frame.position, Position::Offset(_)) && frame.file.contains(".so");
    frame.is_native() && !is_bare_library && !Role::LibraryFunction.fits(qualified) && !is_in_library()
}

/// A kernel's template and arguments may name a library of communication, so only its function counts.
pub fn communicates(kind: Kind, name: &str) -> bool {
    kind == Kind::Kernel && Role::Communication.fits(name.split(['<', '(']).next().unwrap_or(name))
}
