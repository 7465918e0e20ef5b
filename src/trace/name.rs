//! Names short enough for a bar.

use super::{Direction, Kind, Label, Labels, Memory, Shape, printable};

/// What to write on a span: a copy's direction and size, a kernel's short name, or else its name. Safe to show.
pub fn caption(labels: &Labels, label: &Label) -> String {
    let name = labels.name(label.name);
    let text = match (label.kind, label.shape) {
        (Kind::Migration, _) => name.to_owned(),
        (_, Shape::Copy(copy)) if copy.direction != Direction::Unknown => {
            let size = copy.bytes.map(|bytes| format!(" {bytes}")).unwrap_or_default();
            let pageable = if [copy.from, copy.to].contains(&Memory::Pageable) { ", pageable" } else { "" };
            format!("{}{size}{pageable}", copy.direction.abbreviation())
        }
        (_, Shape::Memset { bytes: Some(bytes), .. }) => format!("memset {bytes}"),
        (Kind::Kernel, _) => short_name(name),
        // "torch/nn/modules/linear.py(124): forward": the folders say least.
        (Kind::PythonFrame, _) if name.contains(".py(") => name.rsplit('/').next().unwrap_or(name).to_owned(),
        (Kind::Range, _) => without_call_numbers(name).to_owned(),
        _ => name.to_owned(),
    };
    printable(&text).into_owned()
}

/// PyTorch numbers the NVTX ranges of its operators: "aten::mm, seq = 7, op_id = 12".
fn without_call_numbers(name: &str) -> &str {
    [", seq = ", ", op_id = "].iter().fold(name, |name, mark| name.split(mark).next().unwrap_or(name))
}

/// What all uses of a range share, as "ProfilerStep" in "ProfilerStep#12".
pub fn without_serial(name: &str) -> &str {
    let name = without_call_numbers(name);
    match name.rsplit_once('#') {
        Some((base, serial)) if !base.is_empty() && serial.parse::<u64>().is_ok() => base,
        _ => name,
    }
}

/// "ProfilerStep" names every "ProfilerStep#3", and "ProfilerStep#3" only that one.
pub fn names_range(asked: &str, range: &str) -> bool {
    range.starts_with(asked) && (range == asked || without_serial(range) == asked)
}

/// A C++ kernel's name without its return type, namespaces, parameters or template arguments.
///
/// Libraries run hundreds of operations through one generic kernel, so the argument that names the operation is kept.
pub fn short_name(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "").replace("<unnamed>::", "");
    let (head, rest) = name.split_at(name.find(['<', '(']).unwrap_or(name.len()));
    if head.trim().is_empty() || (rest.is_empty() && !head.contains("::")) || head.ends_with(' ') {
        return name;
    }
    let function = head.rsplit([' ', ':']).next().unwrap_or(head);
    let is_generic = function.contains("elementwise_kernel") || GENERIC_KERNELS.contains(&function);
    let words = || rest.split(|c: char| !c.is_alphanumeric() && c != '_');
    let operation = words().find(|word| names_an_operation(word)).filter(|_| is_generic);
    operation.map_or_else(|| function.to_owned(), |operation| format!("{operation} ({function})"))
}

const GENERIC_KERNELS: [&str; 6] =
    ["Kernel", "Kernel2", "kernel", "device_kernel", "reduce_kernel", "multi_tensor_apply_kernel"];

fn names_an_operation(word: &str) -> bool {
    const WRAPPERS: [&str; 5] = ["gpu_kernel", "BinaryFunctor", "AUnaryFunctor", "BUnaryFunctor", "ReduceOp"];
    const SIGNS: [&str; 6] = ["Functor", "_functor", "_kernel", "Kernel", "Ops", "cutlass_"];
    SIGNS.iter().any(|sign| word.contains(sign)) && !WRAPPERS.iter().any(|wrapper| word.starts_with(wrapper))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_keeps_what_tells_kernels_apart() {
        for (name, short) in [
            ("saxpy(int, float*, float*)", "saxpy"),
            ("void at::native::(anonymous namespace)::softmax<float, 8>(float*)", "softmax"),
            (
                "void at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<float, at::MulFunctor<float> > >(int)",
                "MulFunctor (vectorized_elementwise_kernel)",
            ),
            (
                "void cutlass::Kernel2<cutlass_80_gemm_64x64>(cutlass_80_gemm_64x64::Params)",
                "cutlass_80_gemm_64x64 (Kernel2)",
            ),
            ("my kernel (first try)", "my kernel (first try)"),
            ("<unknown>", "<unknown>"),
        ] {
            assert_eq!(short_name(name), short);
        }
    }
}
