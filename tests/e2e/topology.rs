//! Threads and ranks on machines that are described by the files that Linux would have for them.

use std::{fmt::Display, fs, ops::Range, sync::LazyLock};

use serde::Deserialize;
use tempfile::TempDir;

use crate::{
    mpi::{Job, mpirun},
    support::CC,
    threads::Program,
    training::Lab,
};

static SEATS: LazyLock<Program> =
    LazyLock::new(|| Program::build(CC, "seats", &["topology.c", "seating.c", "system.c"]));

#[derive(Debug, Deserialize)]
struct Seat {
    node: i32,
    group: usize,
    /// Of 10,000.
    tiles: usize,
    /// Empty if it is not pinned.
    cpus: Vec<usize>,
    steals_from: Vec<usize>,
}

#[derive(Debug, Deserialize)]
struct Seating {
    /// Sockets, nodes, caches, cores, slow cores and logical CPUs.
    census: [usize; 6],
    seats: Vec<Seat>,
    shares: Vec<Option<Vec<usize>>>,
}

struct Machine(TempDir);

fn list(cpus: &[usize]) -> String {
    Vec::from_iter(cpus.iter().map(usize::to_string)).join(",")
}

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, path: &str, text: impl Display) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    fn describe(&self, cpus: impl IntoIterator<Item = usize>, file: &str, text: impl Display) {
        cpus.into_iter().for_each(|cpu| self.write(&format!("sys/devices/system/cpu/cpu{cpu}/{file}"), &text));
    }

    /// Two sockets, each a node, with two logical CPUs to a core. `cpus_of` gives those of a range of cores.
    fn server(cores: usize, cores_a_cache: usize, cpus_of: impl Fn(Range<usize>) -> Vec<usize>) -> Self {
        let machine = Self::new();
        let parts = |size: usize| (0..cores).step_by(size).map(move |first| first..first + size).map(&cpus_of);
        for core in parts(1) {
            machine.describe(core.clone(), "topology/thread_siblings_list", list(&core));
            machine.describe(core.clone(), "cache/index2/level", 2);
            machine.describe(core, "cache/index3/level", 3);
        }
        for cache in parts(cores_a_cache) {
            machine.describe(cache.clone(), "cache/index3/shared_cpu_list", list(&cache));
        }
        machine.write("sys/devices/system/node/online", "0-1");
        for (node, cpus) in parts(cores / 2).enumerate() {
            machine.write(&format!("sys/devices/system/node/node{node}/cpulist"), list(&cpus));
            machine.describe(cpus, "topology/physical_package_id", node);
        }
        machine
    }

    fn seat(&self, allowed: &str, threads: usize, ranks: usize) -> Seating {
        let seating = SEATS.run("").arg(self.0.path()).words(&format!("{allowed} {threads} {ranks}")).json();
        serde_json::from_value(seating).unwrap()
    }

    fn default_threads(&self, allowed: &str) -> usize {
        self.seat(allowed, 0, 1).seats.len()
    }
}

/// 36 cores, with their second CPUs after all the first.
fn epyc_cpus(cores: Range<usize>) -> Vec<usize> {
    cores.clone().chain(cores.map(|core| core + 36)).collect()
}

fn epyc() -> Machine {
    Machine::server(36, 6, epyc_cpus)
}

#[test]
fn two_sockets_get_a_thread_on_each_core_and_groups_by_cache() {
    let Seating { census, seats, .. } = epyc().seat("0-71", 0, 1);
    assert_eq!(census, [2, 2, 6, 36, 0, 72]);
    assert_eq!(seats.len(), 36);
    for (thread, seat) in seats.iter().enumerate() {
        assert_eq!(seat.cpus, [thread, thread + 36]);
        assert_eq!((seat.node as usize, seat.group), (thread / 18, thread / 6));
        let nodes_robbed = Vec::from_iter(seat.steals_from.iter().map(|group| group / 3 == thread / 18));
        assert_eq!((seat.steals_from[0], nodes_robbed), (seat.group, vec![true, true, true, false, false, false]));
    }
}

#[test]
fn neighbouring_threads_share_a_socket_where_cpus_alternate_between_them() {
    let cpus_of = |cores: Range<usize>| {
        let first_cpus = cores.map(|core| core % 4 * 2 + core / 4);
        first_cpus.clone().chain(first_cpus.map(|cpu| cpu + 8)).collect()
    };
    let seats = Machine::server(8, 4, cpus_of).seat("0-15", 0, 1).seats;
    assert_eq!(Vec::from_iter(seats.iter().map(|seat| seat.cpus[0])), [0, 2, 4, 6, 1, 3, 5, 7]);
}

/// So two processes that each use a part of the machine cannot end up on the same part.
#[test]
fn other_counts_are_pinned_only_as_closely_as_they_spread_evenly() {
    let machine = epyc();
    for (threads, cores_a_seat) in [(72, 1), (12, 6), (25, 6), (144, 6), (2, 18), (9, 18)] {
        let seats = machine.seat("0-71", threads, 1).seats;
        let firsts = (0..36).step_by(cores_a_seat);
        let domains = Vec::from_iter(firsts.map(|first| epyc_cpus(first..first + cores_a_seat)));
        let loads = Vec::from_iter(domains.iter().map(|cpus| seats.iter().filter(|seat| seat.cpus == *cpus).count()));
        assert_eq!(loads.iter().sum::<usize>(), threads);
        assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "{loads:?}");
    }
    assert!(machine.seat("0-5", 6, 1).seats.iter().all(|seat| seat.cpus.is_empty() && seat.node == 0));
    for threads in [1, 3] {
        assert!(machine.seat("0-71", threads, 1).seats.iter().all(|seat| seat.cpus.is_empty() && seat.node == -1));
    }
}

#[test]
fn the_default_keeps_within_the_mask_and_the_quota() {
    let machine = epyc();
    let masked = machine.seat("18-19,54,56", 0, 1).seats;
    assert_eq!(Vec::from_iter(masked.iter().map(|seat| seat.cpus.clone())), [vec![18, 54], vec![19], vec![56]]);
    assert_eq!(machine.seat("18-35", 1, 1).seats[0].node, 1);

    machine.write("proc/self/cgroup", "0::/pods/one");
    machine.write("sys/fs/cgroup/pods/one/cpu.max", "max 100000");
    assert_eq!(machine.default_threads("0-71"), 36);
    machine.write("sys/fs/cgroup/pods/cpu.max", "850000 100000");
    assert_eq!([machine.default_threads("0-71"), machine.default_threads("0-2")], [8, 3]);
    assert_eq!(machine.seat("0-71", 0, 2).seats.len(), 4);
    machine.write("sys/fs/cgroup/cpu.max", "20000 100000");
    assert_eq!(machine.default_threads("0-71"), 1);

    machine.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/hidden");
    machine.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", 50000);
    machine.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", -1);
    assert_eq!(machine.default_threads("0-71"), 36);
    machine.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", 250000);
    assert_eq!(machine.default_threads("0-71"), 5);

    assert_eq!(Machine::new().default_threads("0-5"), 6);
}

#[test]
fn slow_cores_get_shorter_ranges_and_the_slowest_none() {
    // 6 performance cores with two CPUs each, 8 efficiency cores, and 2 of low power.
    let laptop = Machine::new();
    for first in (0..12).step_by(2) {
        laptop.describe(first..first + 2, "topology/thread_siblings_list", format!("{first}-{}", first + 1));
    }
    laptop.describe(0..22, "cpu_capacity", 1024);
    laptop.write("sys/devices/cpu_atom/cpus", "12-21");
    for (cpus, kilohertz) in [(0..4, 4_800_000), (4..12, 4_500_000), (12..20, 3_800_000), (20..22, 2_500_000)] {
        laptop.describe(cpus, "cpufreq/cpuinfo_max_freq", kilohertz);
    }
    let Seating { census, seats, .. } = laptop.seat("0-21", 0, 1);
    assert_eq!((census, seats.len()), ([1, 1, 1, 16, 10, 22], 14));
    assert_eq!(seats[13].cpus, [19]);
    assert!(seats[0].tiles.abs_diff(seats[5].tiles) <= 1 && seats[13].tiles * 2 < seats[0].tiles, "{seats:?}");
    assert_eq!(laptop.seat("0-21", 16, 1).seats[15].cpus, [21]);

    let board = Machine::new();
    board.describe(0..2, "cpu_capacity", 250);
    board.describe(2..10, "cpu_capacity", 1024);
    let seats = board.seat("0-9", 0, 1).seats;
    assert_eq!(Vec::from_iter(seats.iter().map(|seat| seat.cpus[0])), Vec::from_iter(2..10));
    assert_eq!(board.default_threads("0-1"), 2);
}

#[test]
fn ranks_get_whole_cores_and_whole_nodes_where_those_divide() {
    let machine = epyc();
    let cut_at = |ends: &[usize]| Vec::from_iter(ends.windows(2).map(|ends| Some(epyc_cpus(ends[0]..ends[1]))));
    assert_eq!(machine.seat("0-71", 1, 2).shares, cut_at(&[0, 18, 36]));
    assert_eq!(machine.seat("0-71", 1, 3).shares, cut_at(&[0, 12, 24, 36]));
    assert_eq!(machine.seat("8-35,44-71", 1, 2).shares, cut_at(&[8, 18, 36]));
    assert_eq!(machine.seat("8-35,44-71", 1, 4).shares, cut_at(&[8, 13, 18, 27, 36]));
    assert_eq!(machine.seat("0-1,36-37", 1, 3).shares, [None, None, None]);
}

fn allowed_cpus(process: impl Display) -> Vec<usize> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let ranges = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().split(',');
    let bounds = ranges.map(|range| range.split_once('-').unwrap_or((range, range)));
    bounds.flat_map(|(first, last)| first.parse::<usize>().unwrap()..=last.parse().unwrap()).collect()
}

#[test]
#[ignore = "needs MPI"]
fn ranks_keep_to_their_shares_of_this_machine_unless_they_need_more() {
    let all = allowed_cpus("self");
    let shares: Seating = serde_json::from_value(SEATS.run("").arg("").arg(list(&all)).words("1 2").json()).unwrap();
    let [first, second] = [0, 1].map(|rank| shares.shares[rank].clone().unwrap_or(all.clone()));
    let lab = Lab::new("qwen2");
    let everything = format!("--threads {}", all.len());
    for (run, options, expected) in [("default", "", &second), ("greedy", everything.as_str(), &all)] {
        let rank = |options: &str| lab.train(run, "--steps 1000000 --context 40 --accumulate 2").words(options);
        let mut job = Job::start(mpirun([rank(""), rank(options)]));
        job.wait_until(|| !lab.losses(run).is_empty());
        assert_eq!([0, 1].map(|rank| allowed_cpus(job.process_of(rank))), [first.clone(), expected.clone()]);
    }
}
