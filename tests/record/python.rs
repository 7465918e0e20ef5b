//! Python stacks, against what real interpreters say of themselves. layouts/generate.sh runs this in every release.

use std::{env, fs};

use cuwhy::trace::Kind;

use crate::mock::{BUILT, Bench, spans, stack, stderr};

const SCRIPT: &str = r#"
"""Copies from many kinds of frame, and prints the stack that CPython itself sees at each, as JSON."""
import asyncio
import ctypes
import json
import sys
import threading
import traceback

cuda = ctypes.CDLL(sys.argv[1])
cuda.mock_init()
expected = []


def copy() -> None:
    # On one line, so that both see the same one. ctypes releases the interpreter lock, as frameworks do.
    stack, _ = traceback.extract_stack(), cuda.cudaMemcpy(2)
    expected.append([f"{frame.filename}({frame.lineno}): {frame.name}" for frame in reversed(stack)])


class Layer:
    copy()

    def __init__(self, copies: bool) -> None:
        if copies:
            copy()

    @property
    def größe(self) -> None:
        copy()


def 下载() -> None:
    # Often enough that the interpreter specialises the call of the class.
    for turn in range(200):
        Layer(turn == 199)
    Layer(False).größe


async def load() -> None:
    await asyncio.sleep(0)
    copy()


下载()
list(copy() for _ in range(2))
list(map(lambda _: copy(), [0]))
exec(compile("\n\ncopy()", "🚀.py", "exec"))
asyncio.run(load())
thread = threading.Thread(target=copy)
thread.start()
thread.join()
print(json.dumps(expected))
"#;

#[test]
#[ignore = "needs python3, or the interpreters listed in CUWHY_TEST_PYTHONS"]
fn each_python_gives_the_stack_of_its_own_traceback() {
    for python in env::var("CUWHY_TEST_PYTHONS").unwrap_or("python3".to_owned()).split(':') {
        let bench = Bench::new();
        fs::write(bench.path("é.py"), SCRIPT).unwrap();
        let mut command = bench.command(&format!("-- '{python}' é.py {}/libcuda.so.1", BUILT.display()));
        let output = command.env("PATH", env::var_os("PATH").unwrap()).env("LC_ALL", "C.UTF-8").output().unwrap();
        assert!(output.status.success(), "{python}: {}", stderr(&output));
        let expected: Vec<Vec<String>> = serde_json::from_slice(&output.stdout).unwrap();
        let trace = bench.open("é.cuwhy");
        let recorded: Vec<_> = spans(&trace, Kind::Call).iter().filter_map(|call| stack(&trace, call)).collect();
        assert_eq!((recorded, 9), (expected.clone(), expected.len()), "{python}");
    }
}
