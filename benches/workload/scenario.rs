//! Scenarios of any number of steps: a chunked pipeline on 64 streams, and crowds of launches on 1,024.

/// Five steps, with `i` for the chunk.
const CHUNK: &str = r#"
    MemcpyAsync(from: "input + {i % 64 * size}", to: "work + {i % 64 * size}", size: "64 KiB", stream: "s{i % 64}"),
    Launch(kernel: Spin(time: "20 us", blocks: 64, threads: 256), stream: "s{i % 64}"),
    EventRecord(event: "e{i % 64}", stream: "s{i % 64}"),
    StreamWaitEvent(event: "e{i % 64}", stream: "back"),
    MemcpyAsync(from: "work + {i % 64 * size}", to: "output + {i % 64 * size}", size: "64 KiB", stream: "s{i % 64}"),
"#;

fn scenario(steps: &str) -> String {
    format!(
        r#"Scenario(
            params: {{"size": "64 KiB"}},
            streams: {{"s": Stream(kind: NonBlocking, count: 64), "back": NonBlocking}},
            buffers: {{"input": Pinned("4 MiB"), "output": Pinned("4 MiB"), "work": Device("4 MiB")}},
            steps: [{steps}],
        )"#
    )
}

pub fn looped(steps: usize) -> String {
    scenario(&format!("Repeat(count: {}, steps: [{CHUNK}])", steps / 5))
}

pub fn written_out(steps: usize) -> String {
    let chunk = |index: usize| {
        CHUNK
            .replace("{i % 64 * size}", &format!("{} KiB", index % 64 * 64))
            .replace("{i % 64}", &(index % 64).to_string())
    };
    scenario(&(0..steps / 5).map(chunk).collect::<String>())
}

/// How launches on 1,024 streams use memory. The first three come from 64 threads.
#[derive(Debug, Clone, Copy)]
pub enum Crowd {
    /// All write one range, in no order.
    Racing,
    /// Each writes a range of its own, in one buffer.
    Disjoint,
    /// They race on 1,000 buffers.
    ManyBuffers,
    /// All write one range, each after the last.
    Ordered,
    /// Each is followed by an event of its own, which is waited for only at the end.
    ManyEvents,
}

impl Crowd {
    pub const ALL: [Self; 5] = [Self::Racing, Self::Disjoint, Self::ManyBuffers, Self::Ordered, Self::ManyEvents];

    pub fn scenario(self, launches: usize) -> String {
        let fill = |place: &str, on: &str| {
            format!(r#"Launch(kernel: Fill(buffer: "{place}", value: 1, size: "64 B"), {on}),"#)
        };
        let repeat = |count: usize, steps: &str| format!("Repeat(count: {count}, steps: [{steps}]),");
        let threads = |place: &str| {
            let body = repeat(launches / 64, &fill(place, r#"stream: "s{t * 16 + i % 16}""#));
            format!(r#"Repeat(count: 64, index: "t", steps: [Thread(name: "t{{t}}", steps: [{body}])])"#)
        };
        let on = r#"stream: "s{i % 1024}""#;
        let record = |event: &str| format!(r#"EventRecord(event: "{event}", {on}),"#);
        let wait = |event: &str| format!(r#"StreamWaitEvent(event: "{event}", stream: "s{{(i + 1) % 1024}}"),"#);
        let steps = match self {
            Self::Racing => threads("work"),
            Self::Disjoint => threads("work + {(i * 64 + t) * 64} B"),
            Self::ManyBuffers => threads("b{i % 1000}"),
            Self::Ordered => repeat(launches, &(fill("work", on) + &record("e") + &wait("e"))),
            Self::ManyEvents => {
                repeat(launches, &(fill("work + {i * 64} B", on) + &record("e{i}"))) + &repeat(launches, &wait("e{i}"))
            }
        };
        format!(
            r#"Scenario(
                streams: {{"s": Stream(kind: NonBlocking, count: 1024)}},
                buffers: {{"work": Device("1 GiB"), "b": Buffer(memory: Device, size: "64 B", count: 1000)}},
                steps: [{steps}],
            )"#
        )
    }
}
