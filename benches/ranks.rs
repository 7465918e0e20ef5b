//! Times `cuwhy explain` on folders of PyTorch traces, from simulated jobs with 20,000 spans a rank. It needs GNU time,
//! and leaves 4 GB under target/tmp.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/ranks/job.rs"]
mod job;

use std::path::Path;
use std::process::{Command, Stdio};

use rayon::prelude::*;

use self::job::{Fault, Job};

fn main() {
    for [data, tensor, stages] in [[2, 2, 2], [8, 4, 4], [32, 8, 4]] {
        let job =
            Job { data, tensor, stages, micro_batches: 4, steps: 25, kernels: 47, ..Job::small(Fault::Gpu(5, 1.5)) };
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("ranks-{}", job.size()));
        if !folder.exists() {
            std::fs::create_dir_all(&folder).unwrap();
            let run = job.run();
            let files = (0..job.size()).into_par_iter().map(|rank| run.file(rank));
            files.for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes).unwrap());
        }
        let figures = format!("{} ranks: %e s, %M KiB", job.size());
        for _ in 0..3 {
            let mut time = Command::new("time");
            time.args(["-f", &figures, env!("CARGO_BIN_EXE_cuwhy"), "explain"]).arg(&folder).stdout(Stdio::null());
            assert!(time.status().expect("GNU time").success());
        }
    }
}
