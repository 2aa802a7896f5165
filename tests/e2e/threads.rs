//! The thread pool, through small C programs.

use std::path::PathBuf;

use crate::{
    export::program,
    support::{CC, Run, repository, scratch},
};

/// One of `tests/programs`, built with some files of the runtime.
pub struct Program(PathBuf);

impl Program {
    pub fn build(compiler: &str, name: &str, runtime: &[&str]) -> Self {
        let path = scratch().join(format!("{name}-{}", compiler.split(' ').next().unwrap()));
        let mut build = program(compiler).words("-std=c11 -D_DEFAULT_SOURCE -D_DARWIN_C_SOURCE -O2 -pthread");
        build.0.current_dir(repository()).args(runtime.iter().map(|file| format!("runtime/{file}")));
        build.words(&format!("-Icommon -Iruntime tests/programs/{name}.c -o")).arg(&path).arg("-lm").stdout();
        Self(path)
    }

    pub fn run(&self, runner: &str) -> Run {
        program(&format!("{runner} {}", self.0.display()))
    }
}

const POOL: [&str; 3] = ["pool.c", "pages.c", "system.c"];
/// The stress program's longest loop.
const LEAST_TILES: u64 = 140_000;

#[test]
fn each_tile_runs_once_and_after_the_barrier_before_it() {
    let stress = Program::build(CC, "pool_stress", &POOL);
    for threads in [1, 2, 7, 9, 23, 70] {
        assert!(stress.run("").words(&format!("{threads} 16")).json().as_u64().unwrap() > LEAST_TILES);
    }
}

#[test]
#[ignore = "needs clang and its sanitizers"]
fn the_pool_is_clean_of_races_with_64_threads() {
    let stress = Program::build("clang -Wall -Wextra -Werror -fsanitize=thread", "pool_stress", &POOL);
    assert!(stress.run("setarch -R").words("64 16").json().as_u64().unwrap() > LEAST_TILES);
}

/// A thread may look at the ranges of two groups and the marks of all; a line has the writers of one group, and one more.
#[test]
fn a_threads_share_of_the_traffic_grows_with_the_root_of_their_number() {
    let traffic = Program::build(CC, "pool_traffic", &[]);
    for root in [8, 16, 32] {
        let threads = root * root;
        for tiles in [1, threads / 2, threads, 4 * threads + threads / 3] {
            let counts = traffic.run("").words(&format!("{threads} {tiles}")).json();
            let [accesses, contenders] = serde_json::from_value::<[usize; 2]>(counts).unwrap();
            assert!(accesses <= 2 * tiles + 3 * root * threads, "{accesses} for {tiles} tiles on {threads} threads");
            assert!(contenders <= root + 1, "{contenders} on one line, for {tiles} tiles on {threads} threads");
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn workers_are_pinned_and_the_caller_keeps_its_affinity() {
    Program::build(CC, "pinning", &POOL).run("").stdout();
}
