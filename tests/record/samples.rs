//! What the sampler sees. layouts/generate.sh runs the tests of Python in every release.

use std::{env, fs};

use cuwhy::trace::{Frame, Kind, Position, Sample, ThreadState, Trace};

use crate::mock::{BUILT, Bench, spans, stderr};

/// Each function's name is the state that it must be seen in.
const STATES: &str = r#"
import ctypes, gc, sys, threading, time
cuda = ctypes.CDLL(sys.argv[1])
cuda.mock_init()
cuda.cudaMemcpy(2)

def running():
    while time.thread_time() < end: pass

def größe():
    time.sleep(0.3)

def collecting():
    while time.thread_time() < end: gc.collect()

def waiting():
    time.sleep(0.05)

def idle():
    done.wait()

done, lists = threading.Event(), [[] for _ in range(300_000)]
threading.Thread(target=idle).start()
for work in running, größe, collecting:
    end = time.thread_time() + 0.3
    work()
threading.Thread(target=waiting).start()
ctypes.PyDLL(None).usleep(400_000)
done.set()
"#;

/// A line that calls a function of the script ends in a comment that names it. Anything else under it is a torn stack.
const TURMOIL: &str = r#"
import ctypes, gc, os, random, sys, threading, time
cuda = ctypes.CDLL(sys.argv[1])
cuda.mock_init()
seconds, rest = map(float, sys.argv[2:])

def left(): pass
def right(): pass
def fail(): raise KeyError

def flip(dice):
    for _ in range(20_000):
        left()  # left
        right()  # right
        abs(dice is None)

def count(turns):
    for _ in range(turns):
        yield left()  # left

def relay():
    yield from count(5_000)  # count

def generate(dice):
    for _ in relay():  # relay
        right()  # right

def throw(dice):
    for _ in range(5_000):
        try:
            fail()  # fail
        except KeyError:
            right()  # right

def descend(depth):
    if depth:
        descend(depth - 1)  # descend
    else:
        left()  # left

def recurse(dice):
    for _ in range(30):
        descend(dice.randrange(400))  # descend

def make(name):
    return compile("for _ in range(3000): pass", name + ".py", "exec")

def churn(dice):
    for _ in range(20):
        exec(make("aaaa"))  # make aaaa.py
        exec(make("bbbb"))  # make bbbb.py
    gc.collect()

def fork(dice):
    child = os.fork()
    if not child:
        flip(dice)
        os._exit(0)
    if os.waitpid(child, 0)[1]: os._exit(1)

def call(dice):
    cuda.cudaMemcpy(2)
    if ctypes.CDLL(None).usleep(2000): os._exit(2)

def work(seed):
    dice = random.Random(seed)
    for act in dice.sample([flip, generate, throw, recurse, churn, fork, call], 7):
        act(dice)  # flip generate throw recurse churn fork call
        time.sleep(rest)

end, seed = time.monotonic() + seconds, 0
while time.monotonic() < end:
    threads = [threading.Thread(target=work, args=[seed + each]) for each in (1, 2)]
    for thread in threads: thread.start()
    work(seed)  # work
    for thread in threads: thread.join()
    seed += 3
"#;

fn pythons() -> Vec<String> {
    env::var("CUWHY_TEST_PYTHONS").unwrap_or("python3".to_owned()).split(':').map(str::to_owned).collect()
}

fn record(python: &str, script: &str, arguments: &str) -> Trace {
    let bench = Bench::new();
    fs::write(bench.path("own.py"), script).unwrap();
    let mut command =
        bench.command(&format!("--json -- '{python}' own.py {}/libcuda.so.1 {arguments}", BUILT.display()));
    let output = command.env("PATH", env::var_os("PATH").unwrap()).output().unwrap();
    assert!(output.status.success(), "{python}: {}", stderr(&output));
    let trace = bench.open("own.cuwhy");
    assert_eq!(trace.meta.warnings, [""; 0], "{python}");
    trace
}

/// Innermost first.
fn frames<'a>(trace: &'a Trace, sample: &Sample) -> Vec<&'a Frame> {
    trace.tables.frames_from(sample.stack).collect()
}

/// The state that the function was longest in, and the stack of its longest such sample.
fn mostly<'a>(trace: &'a Trace, function: &str) -> Option<(ThreadState, Vec<&'a Frame>)> {
    let all = trace.tables.samples.iter();
    let own: Vec<_> = all.filter(|it| frames(trace, it).iter().any(|frame| frame.function == function)).collect();
    let total = |state| own.iter().filter(|it| it.state == state).map(|it| it.length.0).sum::<i64>();
    own.iter().max_by_key(|it| (total(it.state), it.length)).map(|it| (it.state, frames(trace, it)))
}

#[test]
#[ignore = "needs python3, or the interpreters listed in CUWHY_TEST_PYTHONS"]
fn each_python_gives_each_threads_line_and_state() {
    use ThreadState::*;
    for python in pythons() {
        let trace = record(&python, STATES, "");
        let seen = |function| mostly(&trace, function).map(|(state, frames)| (state, frames[0].position));
        let wanted = [(Running, 8), (Asleep, 11), (CollectingGarbage, 14), (WaitingForInterpreterLock, 17)];
        let wanted = wanted.map(|(state, line)| Some((state, Position::PythonLine(line))));
        assert_eq!(["running", "größe", "collecting", "waiting"].map(seen), wanted, "{python}");
        assert!(mostly(&trace, "größe").unwrap().1[1].to_string().ends_with("own.py(26): <module>"), "{python}");
        assert_ne!(mostly(&trace, "idle").map(|(state, _)| state), Some(Asleep), "{python}");
    }
}

/// `CUWHY_TEST_TURMOIL="600 0.1"` runs it for ten minutes, with a rest of 0.1 s after each act.
#[test]
#[ignore = "needs python3, or the interpreters listed in CUWHY_TEST_PYTHONS"]
fn no_python_is_hurt_and_no_stack_is_torn() {
    let lines: Vec<&str> = TURMOIL.lines().collect();
    for python in pythons() {
        let trace = record(&python, TURMOIL, &env::var("CUWHY_TEST_TURMOIL").unwrap_or("1.5 0".to_owned()));
        let mut checked = 0;
        for frames in trace.tables.samples.iter().map(|sample| frames(&trace, sample)) {
            for [callee, caller] in frames.array_windows().filter(|[_, caller]| caller.file.ends_with("own.py")) {
                let Position::PythonLine(line) = caller.position else { panic!("{caller}") };
                let name = if callee.function == "<module>" { &callee.file } else { &callee.function };
                let named = lines[line as usize - 1].split_once('#').map_or("", |(_, named)| named);
                let is_librarys =
                    callee.file.contains("/lib/") || callee.file.starts_with('<') || name.starts_with('<');
                assert!(is_librarys || named.split(' ').any(|it| it == name), "{python}: {callee} under {caller}");
                checked += 1;
            }
        }
        println!("{python}: {} samples, {checked} calls checked", trace.tables.samples.len());
        assert!(checked > 20, "{python}");
    }
}

/// Stacks depend on what the system allows, so they need only be right where they are there.
#[test]
fn a_native_thread_is_seen_working_and_sleeping_and_no_sleep_is_cut_short() {
    let trace = Bench::new().trace_of("", "init launch=1 work=200 launch=1 nap=300 launch=1");
    let launches = spans(&trace, Kind::Call);
    for (pair, wanted) in
        launches.windows(2).zip([(ThreadState::Running, "work_on_host"), (ThreadState::Asleep, "nap")])
    {
        let middle = (pair[0].time.end + pair[1].time.start) / 2;
        let sample = trace.tables.samples.iter().find(|sample| sample.time().end > middle).unwrap();
        assert_eq!(sample.state, wanted.0);
        let frames = frames(&trace, sample);
        let own: Vec<_> = frames.iter().filter(|it| it.file.contains("mock")).map(|it| &it.function[..]).collect();
        assert!(frames.is_empty() || own.first() == Some(&wanted.1), "{frames:?}");
        assert!(own.get(1).is_none_or(|&caller| caller == "main"), "{frames:?}");
    }
    assert!(trace.tables.samples.iter().filter(|sample| sample.state == ThreadState::Asleep).count() < 10);
}

#[test]
fn nothing_is_sampled_during_a_pause() {
    let trace = Bench::new().trace_of("", "init launch=1 nap=100 profile=0 nap=300 profile=1 nap=100 launch=1");
    let pause = spans(&trace, Kind::Unrecorded).into_iter().find(|gap| trace.name(gap) == "Recording paused").unwrap();
    let (middle, samples) = (pause.time.start + pause.time.duration() / 2, &trace.tables.samples);
    assert!(samples.iter().all(|sample| !sample.time().contains(middle)));
    assert!(samples[0].start.time < middle && middle < samples[samples.len() - 1].start.time);
}
