//! Python stacks, against what real interpreters say of themselves. layouts/generate.sh runs this in every release.

use std::path::Path;
use std::{env, fs};

use cuwhy::trace::{Frame, Kind, Position, Span, Trace};

use crate::mock::{BUILT, Bench, calls, spans, stack, stderr};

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

/// Runs the script in each interpreter, with a `torch` whose modules are called as PyTorch's are.
fn for_each_python(script: &str, variables: &[(&str, &str)], check: impl Fn(&Trace, &str)) {
    const MODULE: &str = "
class Module:
    def __init__(self, forward, **children):
        self.forward, self._modules = forward, children

    def _wrapped_call_impl(self):
        return self.forward(*[], **{})

    __call__ = _wrapped_call_impl
";
    const START: &str = "import ctypes, os, sys, threading; from torch.nn.modules.module import Module; \
        cuda, torch = (ctypes.CDLL(os.path.join(sys.argv[1], it)) for it in ('libcuda.so.1', 'libtorch_cpu.so')); \
        cuda.mock_init(); launch = lambda: cuda.mock_launch(1); body = ctypes.CFUNCTYPE(None)";
    for python in env::var("CUWHY_TEST_PYTHONS").unwrap_or("python3".to_owned()).split(':') {
        let bench = Bench::new();
        fs::create_dir_all(bench.path("torch/nn/modules")).unwrap();
        fs::write(bench.path("torch/nn/modules/module.py"), MODULE).unwrap();
        fs::write(bench.path("s.py"), [START, script].concat()).unwrap();
        let mut command = bench.command(&format!("--json -- '{python}' s.py {}", BUILT.display()));
        command.env("PATH", env::var_os("PATH").unwrap()).envs(variables.iter().copied());
        let output = command.output().unwrap();
        assert!(output.status.success(), "{python}: {}", stderr(&output));
        check(&bench.open("s.cuwhy"), python);
    }
}

/// Each launch's site, outermost first: its operators and modules, and the lines of the script past `after`.
fn outlines(trace: &Trace, after: u32) -> Vec<String> {
    let shown = |frame: &Frame| match frame.position {
        Position::PythonLine(line) => {
            (Path::new(&frame.file).ends_with("s.py") && line > after).then(|| line.to_string())
        }
        _ => Some(frame.to_string()),
    };
    let outline = |call: &Span| {
        let mut parts: Vec<_> = trace.tables.frames_of(trace.label(call).site.unwrap()).filter_map(shown).collect();
        parts.reverse();
        parts.join(" > ")
    };
    calls(trace, "cudaLaunchKernel").iter().map(outline).collect()
}

#[test]
#[ignore = "needs python3, or the interpreters listed in CUWHY_TEST_PYTHONS"]
fn python_code_and_modules_that_take_the_address_of_freed_ones_keep_their_own_names() {
    let script = "
for turn in range(300):
    exec(compile('pass' + ';\\n'[turn % 2] + 'Module(lambda: it(), **{f\"m{turn}\": it})()', f'f{turn // 2}', 'exec'), \
        dict(Module=Module, it=Module(launch, inner=None), turn=turn))";
    for_each_python(script, &[], |trace, python| {
        let launches = calls(trace, "cudaLaunchKernel");
        assert_eq!(launches.len(), 300);
        for (turn, frames) in launches.iter().map(|call| stack(trace, call).unwrap()).enumerate() {
            let expected = [format!("f{}({}): <module>", turn / 2, 1 + turn % 2), format!("m{turn} (Module)")];
            assert!(expected.iter().all(|frame| frames.contains(frame)), "{python}: {turn}: {frames:?}");
        }
    });
}

const TRAINING: &str = "
def product(): return torch.mock_operator(b'aten::mm', rows, 1, body(launch))
def linear(): torch.mock_operator(b'aten::linear', 0, 0, body(lambda: nodes.append(product())))
layer = Module(linear)
model = Module(lambda: layer(), layers=Module(None, **{'0': None, '1': layer}))
nodes = []
for rows in (2, 3):
    model()
engine = threading.Thread(target=lambda: [torch.mock_backward(node, body(launch)) for node in (nodes[0], 99)])
engine.start(), engine.join()";

#[test]
#[ignore = "needs python3, or the interpreters listed in CUWHY_TEST_PYTHONS"]
fn python_launches_have_operators_shapes_and_modules_and_backward_ones_their_forward_site() {
    for_each_python(TRAINING, &[], |trace, python| {
        let forward =
            |rows| format!("8 > Module > 5 > layers.1 (Module) > 3 > 3 > 2 > aten::linear > aten::mm [{rows}, 4], ?");
        let engine = "autograd::engine::evaluate_function: MmBackward0";
        let expected = [
            forward(2),
            forward(3),
            format!("{} > backward > {engine} > MmBackward0 > aten::mm", forward(2)),
            format!("{} > backward > {engine} > aten::add", forward(2)),
        ];
        let found = outlines(trace, 1);
        assert_eq!(found[..4], expected, "{python}");
        assert!(found[4].ends_with(&format!("9 > {engine} > MmBackward0 > aten::mm")), "{python}: {found:?}");
        assert!(trace.meta.warnings.is_empty());
    });
}

#[test]
#[ignore = "needs python3, or the interpreters listed in CUWHY_TEST_PYTHONS"]
fn python_operators_have_shapes_only_while_sites_are_new_and_never_an_earlier_calls() {
    let script = "
for rows in range(1, 2501): torch.mock_operator(b'aten::mm', rows, 0, body(launch))
for rows in (1, 2): torch.mock_operator(b'aten::mm', rows, 0, body(launch))";
    for_each_python(script, &[], |trace, python| {
        let found = outlines(trace, 1);
        let expected = ["2 > aten::mm [1000, 4], ?", "2 > aten::mm", "3 > aten::mm", "3 > aten::mm [2, 4], ?"];
        assert_eq!([999, 2499, 2500, 2501].map(|launch| &found[launch][..]), expected, "{python}");
    });
}

#[test]
#[ignore = "needs python3, or the interpreters listed in CUWHY_TEST_PYTHONS"]
fn python_lines_are_kept_under_a_pytorch_that_fails_its_test() {
    for_each_python(TRAINING, &[("MOCK_PYTORCH_MOVED", "1")], |trace, python| {
        assert_eq!(outlines(trace, 1)[0], "8 > Module > 5 > layers.1 (Module) > 3 > 3 > 2", "{python}");
        assert_eq!(
            trace.meta.warnings,
            ["this build of PyTorch is not one that cuwhy knows, so calls have no operators"]
        );
    });
}

#[test]
#[ignore = "needs python3, or the interpreters listed in CUWHY_TEST_PYTHONS; CUWHY_TEST_SECONDS makes it longer"]
fn python_survives_threads_forks_exceptions_generators_and_freed_code() {
    let script = "
import gc, time
def turn():
    def steps():
        yield launch()
        raise ValueError(launch())
    inner = Module(lambda: torch.mock_operator(b'aten::mm', 1, 1, body(lambda: exec('launch()'))))
    Module(lambda: inner(), inner=inner)()
    try: list(steps())
    except ValueError: time.sleep(0.001)
def work(end):
    while time.time() < end: turn()
end = time.time() + float(os.environ['SECONDS'])
threading.Thread(target=work, args=[end + 99], daemon=True).start()
while time.time() < end:
    threads = [threading.Thread(target=work, args=[time.time() + 0.02]) for _ in range(3)]
    [thread.start() for thread in threads], turn(), gc.collect()
    child = os.fork() or os._exit(torch.mock_operator(b'aten::mm', 1, 1, body(int)) * 0)
    assert os.waitpid(child, 0)[1] == 0
    [thread.join() for thread in threads]
cuda.mock_profile(0)
assert not torch.mock_is_hooked()";
    for_each_python(
        script,
        &[("SECONDS", &env::var("CUWHY_TEST_SECONDS").unwrap_or("0.3".to_owned()))],
        |trace, python| {
            let launches = calls(trace, "cudaLaunchKernel");
            let without_site = launches.iter().filter(|call| trace.label(call).site.is_none()).count();
            // The daemon thread may be inside one as the recording stops.
            assert!(launches.len() > 10 && without_site <= 1, "{python}: {without_site} of {}", launches.len());
        },
    );
}

const REAL_PYTORCH: &str = r#""""Launches from inside PyTorch's operators, forward and backward."""
import ctypes
import sys

import torch

cuda = ctypes.CDLL(sys.argv[1])
cuda.mock_init()
torch.library.define("test::launch", "(Tensor x, Tensor y, int n) -> Tensor")
torch.library.impl("test::launch", "cpu", lambda x, y, n: (cuda.mock_launch(1), x.clone())[1])


class Launch(torch.autograd.Function):
    forward = staticmethod(lambda _, x: torch.ops.test.launch(x, x[0], 7))
    backward = staticmethod(lambda _, x: torch.ops.test.launch(x, torch.ones(1, 2, 1, 2, 1, 2), 7))


class Layer(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return Launch.apply(x)


class Net(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList([Layer(), Layer()])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers[1](self.layers[0](x).t())


net = Net()
for rows in (2, 3):
    net(torch.ones(rows, 5, requires_grad=True)).sum().backward()
"#;

#[test]
#[ignore = "needs interpreters with PyTorch for CPUs, listed in CUWHY_TEST_PYTORCHES"]
fn a_real_pytorch_gives_operators_shapes_modules_and_forward_sites() {
    for python in env::var("CUWHY_TEST_PYTORCHES").unwrap().split(':') {
        let bench = Bench::new();
        fs::write(bench.path("s.py"), REAL_PYTORCH).unwrap();
        let output = bench.record(&format!("-- '{python}' s.py {}/libcuda.so.1", BUILT.display()));
        assert!(output.status.success(), "{python}: {}", stderr(&output));
        let found = outlines(&bench.open("s.cuwhy"), 15);
        let forward = "34 > Net > 29 > layers.1 (Layer) > 20 > Launch [5, 3]";
        assert_eq!(found[5], format!("{forward} > test::launch [5, 3], [3]"), "{python}");
        let backward = "backward > autograd::engine::evaluate_function: LaunchBackward > LaunchBackward";
        assert_eq!(found[6], format!("{forward} > {backward} > test::launch [5, 3], [1, 2, 1, 2, 1, 2]"), "{python}");
    }
}
