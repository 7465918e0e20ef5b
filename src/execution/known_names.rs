//! What libraries and profilers mean by their names. The rules are data, in assets/names.ron.

use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Role {
    /// Of a kernel's function, without its arguments: it moves data between GPUs, and waits for other ranks.
    Communication,
    /// Of the driver's note: it was loading code.
    Loading,
    /// Of the driver's note: it was compiling PTX.
    Compiling,
    /// Of a kernel, as are the next seven: what it computes.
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
}

static RULES: LazyLock<Vec<(Role, Test)>> =
    LazyLock::new(|| ron::from_str(include_str!("../../assets/names.ron")).expect("the built-in rules are valid"));

impl Role {
    pub fn fits(self, name: &str) -> bool {
        RULES.iter().filter(|(role, _)| *role == self).any(|(_, test)| match test {
            Test::Is(text) => name == text,
            Test::StartsWith(text) => name.starts_with(text),
            Test::Contains(text) => name.contains(text),
            Test::ContainsInAnyCase(text) => name.to_ascii_lowercase().contains(text),
            Test::InModule(modules) => {
                let module = name.split_once('/').map(|(package, _)| package).or(name.strip_suffix(".py"));
                modules.iter().any(|known| Some(&known[..]) == module)
            }
        })
    }
}
