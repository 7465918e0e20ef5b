//! The slow, obvious twin: CUDA's ordering written out pair by pair, without the operation graph or any clock.

use std::collections::BTreeSet;

use super::{Fault, Order, walk};
use crate::model::Profile;
use crate::scenario::{Plan, SourceFile};

const STREAMS: [&str; 14] = ["default", "b0", "b1", "n0", "n1", "b2", "n2", "n3", "n4", "n5", "n6", "n7", "n8", "n9"];
const BUFFERS: [&str; 3] = ["device", "pinned", "pageable"];
const ELEMENTS: usize = 12;

#[derive(Default)]
struct Step {
    text: String,
    /// Where it puts an entry.
    stream: Option<usize>,
    /// Earlier steps whose entries its own entry follows, beyond stream order.
    follows: Vec<usize>,
    /// Steps whose entries have ended when the call returns.
    awaits: Vec<usize>,
    /// The buffer, a bit for each element, whether it writes, and whether the host does it.
    accesses: Vec<(usize, u32, bool, bool)>,
}

fn is_ordered(first: usize, second: usize) -> bool {
    let is_blocking = |stream: usize| STREAMS[stream].starts_with('b');
    first == second || (first == 0 && is_blocking(second)) || (second == 0 && is_blocking(first))
}

fn random_step(random: &mut fastrand::Rng, streams: usize, before: &[Step], records: &mut [Option<usize>; 3]) -> Step {
    let (index, stream, event) = (before.len(), random.usize(..streams), random.usize(..3));
    let (on, size) = (format!("stream: \"{}\"", STREAMS[stream]), random.usize(1..4));
    let entries = |keep: &dyn Fn(usize) -> bool| (0..index).filter(|&i| before[i].stream.is_some_and(keep)).collect();
    let (host, kind, uploads) = (random.usize(1..3), random.usize(..14), random.bool());
    let mut place = |buffer: usize| {
        let first = random.usize(..=ELEMENTS - 2 * size);
        (format!("\"{} + {} B\"", BUFFERS[buffer], 4 * first), ((1u32 << size) - 1) << first)
    };
    let ((on_device, device_bits), (on_host, host_bits)) = (place(0), place(host));
    let size_field = format!("size: \"{} B\"", 4 * size);
    let step = |text: String| Step { text, ..Step::default() };
    match kind {
        0..=3 => {
            let (plain, pageable) = (kind == 0, host == 2);
            let stream = if plain { 0 } else { stream };
            let (from, to) = if uploads { (&on_host, &on_device) } else { (&on_device, &on_host) };
            let awaits = match (plain, pageable, uploads) {
                (true, true, true) => entries(&|other| is_ordered(other, 0)),
                (true, ..) | (_, true, false) => vec![index],
                _ => Vec::new(),
            };
            let accesses = vec![(0, device_bits, uploads, false), (host, host_bits, !uploads, pageable && uploads)];
            let (name, on) = if plain { ("Memcpy", "") } else { ("MemcpyAsync", &*on) };
            Step {
                stream: Some(stream),
                awaits,
                accesses,
                ..step(format!("{name}(from: {from}, to: {to}, {size_field}, {on})"))
            }
        }
        4 => {
            let every_other = (0..size).fold(0, |bits, row| bits | 1 << (2 * row)) << device_bits.trailing_zeros();
            let text = format!(
                "Memcpy2DAsync(from: \"pinned\", to: {on_device}, width: \"4 B\", height: {size}, to_pitch: \"8 B\", {on})"
            );
            let accesses = vec![(0, every_other, true, false), (1, (1 << size) - 1, false, false)];
            Step { stream: Some(stream), accesses, ..step(text) }
        }
        5 => {
            let text = format!("Launch(kernel: Fill(buffer: {on_device}, value: 1, {size_field}), {on})");
            Step { stream: Some(stream), accesses: vec![(0, device_bits, true, false)], ..step(text) }
        }
        6 => {
            let name = if uploads { "HostWrite" } else { "HostRead" };
            let text = format!("{name}(buffer: {on_host}, value: 1, {size_field})");
            Step { accesses: vec![(host, host_bits, uploads, true)], ..step(text) }
        }
        7 | 8 => {
            records[event] = Some(index);
            Step { stream: Some(stream), ..step(format!("EventRecord(event: \"e{event}\", {on})")) }
        }
        9 | 10 => {
            let text = format!("StreamWaitEvent(event: \"e{event}\", {on})");
            Step { stream: records[event].map(|_| stream), follows: Vec::from_iter(records[event]), ..step(text) }
        }
        11 => Step { awaits: Vec::from_iter(records[event]), ..step(format!("EventSynchronize(event: \"e{event}\")")) },
        12 => {
            let awaits = entries(&|other| other == stream || (stream == 0 && is_ordered(other, 0)));
            Step { awaits, ..step(format!("StreamSynchronize({on})")) }
        }
        _ => Step { awaits: entries(&|_| true), ..step("DeviceSynchronize".into()) },
    }
}

/// Pairs of steps, the earlier first, that touch one element with no order between them.
fn races(steps: &[Step]) -> BTreeSet<(usize, usize)> {
    // A bit for each step whose entry has ended: before each entry starts, and before each call returns.
    let (mut before_entry, mut before_return): (Vec<u64>, Vec<u64>) = (Vec::new(), Vec::new());
    let mut races = BTreeSet::new();
    for (later, step) in steps.iter().enumerate() {
        let known = before_return.last().copied().unwrap_or(0);
        let in_order = (0..later).filter(|&i| steps[i].stream.zip(step.stream).is_some_and(|(a, b)| is_ordered(a, b)));
        before_entry.push(in_order.chain(step.follows.clone()).fold(known, |bits, i| bits | 1 << i | before_entry[i]));
        before_return.push(step.awaits.iter().fold(known, |bits, &i| bits | 1 << i | before_entry[i]));
        for (earlier, other) in steps[..later].iter().enumerate() {
            for &(buffer, bits, writes, on_host) in &step.accesses {
                let ended = if on_host { before_return[later] } else { before_entry[later] };
                let conflicts =
                    other.accesses.iter().any(|&(other_buffer, other_bits, other_writes, other_on_host)| {
                        buffer == other_buffer && bits & other_bits != 0 && (writes || other_writes) && !other_on_host
                    });
                races.extend((conflicts && ended & 1 << earlier == 0).then_some((earlier, later)));
            }
        }
    }
    races
}

#[test]
fn races_agree_with_the_oracle() {
    let mut racing_steps = 0;
    for seed in 0..400 {
        let (mut random, mut steps, mut records) = (fastrand::Rng::with_seed(seed), Vec::new(), [None; 3]);
        // Many streams bring in the index. Where each step is asked about by name, no access may hide another.
        let (streams, asks_by_name) = ([5, STREAMS.len()][seed as usize % 2], seed % 3 == 0);
        for _ in 0..60 {
            steps.push(random_step(&mut random, streams, &steps, &mut records));
        }
        let named: String = (0..).zip(&steps).map(|(n, step)| format!("Named(\"{n}\", {}),\n", step.text)).collect();
        let asked: String = (0..steps.len()).filter(|_| asks_by_name).map(|n| format!("Hazard(\"{n}\"),")).collect();
        let text = format!(
            r#"(streams: {{"b": Stream(kind: Blocking, count: 3), "n": Stream(kind: NonBlocking, count: 10)}},
                buffers: {{"device": Device("48 B"), "pinned": Pinned("48 B"), "pageable": Pageable("48 B")}},
                steps: [{named}], expect: [{asked}])"#
        );
        let plan = Plan::new(SourceFile::new("random.ron", &text), &[]).unwrap();
        let mut found = BTreeSet::new();
        walk(&plan, &plan.lower(Profile::h100()).unwrap(), false, Order::Earliest, &mut |step, fault| {
            if let Fault::Race { earlier, .. } = fault {
                found.insert((earlier.step.index(), step.index()));
            }
        });
        let expected = races(&steps);
        let later_steps = |pairs: &BTreeSet<(usize, usize)>| pairs.iter().map(|pair| pair.1).collect::<BTreeSet<_>>();
        assert!(found.is_subset(&expected), "seed {seed}: {:?}\n{text}", found.difference(&expected));
        assert_eq!(later_steps(&found), later_steps(&expected), "seed {seed}\n{text}");
        let all_steps = |pairs: &BTreeSet<(usize, usize)>| BTreeSet::from_iter(pairs.iter().flat_map(|&(a, b)| [a, b]));
        assert!(!asks_by_name || all_steps(&found) == all_steps(&expected), "seed {seed}\n{text}");
        racing_steps += later_steps(&found).len();
    }
    assert!(racing_steps > 500, "the scenarios must have races to find");
}
