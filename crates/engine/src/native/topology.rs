//! The cores that this process may use: `runtime/topology.h`, which is linked into the engine.

use std::{
    ffi::{c_int, c_void},
    fmt, ptr,
    sync::OnceLock,
};

use anyhow::Result;
use serde::Serialize;

use crate::World;

/// `kc_cpu_mask`
type CpuMask = [u64; 64];

#[repr(C)]
#[derive(Clone, Copy, Debug, Serialize)]
struct Census {
    sockets: usize,
    nodes: usize,
    caches: usize,
    cores: usize,
    slow_cores: usize,
    cpus: usize,
    /// In whole CPUs; 0 for none.
    quota: usize,
}

unsafe extern "C" {
    safe fn kc_allowed_cpus(mask: &mut CpuMask);
    safe fn kc_keep_to(mask: &CpuMask);
    safe fn kc_own_topology() -> *mut c_void;
    fn kc_default_threads(topology: *const c_void, sharers: usize) -> usize;
    fn kc_seat_threads(topology: *const c_void, threads: usize, seats: *mut c_void) -> c_int;
    fn kc_share_of_cores(topology: *const c_void, index: usize, count: usize, share: &mut CpuMask) -> bool;
    fn kc_take_census(topology: *const c_void) -> Census;
}

/// The calling thread's.
struct Cores(*mut c_void);

impl Cores {
    fn read() -> Self {
        let topology = kc_own_topology();
        assert!(!topology.is_null(), "out of memory");
        Self(topology)
    }

    fn default_threads(&self, sharers: usize) -> usize {
        // SAFETY: it only reads the topology.
        unsafe { kc_default_threads(self.0, sharers.max(1)) }
    }

    fn share(&self, index: usize, count: usize) -> Option<CpuMask> {
        assert!(index < count);
        let mut share = [0; _];
        // SAFETY: it only reads the topology.
        unsafe { kc_share_of_cores(self.0, index, count, &mut share) }.then_some(share)
    }
}

impl Drop for Cores {
    fn drop(&mut self) {
        // SAFETY: the C has allocated it.
        unsafe { libc::free(self.0) }
    }
}

/// What a rank has of a machine that it shares.
struct Share {
    threads: usize,
    cpus: usize,
    /// What the launcher gave it.
    all_cpus: CpuMask,
}

static SHARE: OnceLock<Share> = OnceLock::new();

/// One for each physical core that this process may use, within its CPU quota. Slow cores count only if they help.
pub fn default_threads() -> usize {
    SHARE.get().map_or_else(|| Cores::read().default_threads(1), |share| share.threads)
}

/// Ranks that may use the same CPUs divide them. Every rank calls it, on the thread that starts its others.
pub fn share_cores(world: &World) -> Result<()> {
    let mut all_cpus = [0; _];
    kc_allowed_cpus(&mut all_cpus);
    let host = sysinfo::System::host_name().unwrap_or_default();
    let own = [bytemuck::cast_slice(&all_cpus), host.as_bytes()].concat();
    let everyones = world.exchange(&own)?;
    let (_, on_machine) = world.place_on_machine();
    if on_machine == 1 {
        return Ok(());
    }
    let rivals_among = |ranks: &[Vec<u8>]| ranks.iter().filter(|other| **other == own).count();
    let share = Cores::read().share(rivals_among(&everyones[..world.rank()]), rivals_among(&everyones));
    share.iter().for_each(|cpus| kc_keep_to(cpus));
    SHARE.get_or_init(|| Share {
        threads: if share.is_some() { Cores::read().default_threads(on_machine) } else { 1 },
        cpus: share.unwrap_or(all_cpus).iter().map(|word| word.count_ones() as usize).sum(),
        all_cpus,
    });
    Ok(())
}

/// A rank that is told to use more threads than its share has CPUs gives up the share.
pub(super) fn make_room_for(threads: usize) {
    if let Some(share) = SHARE.get().filter(|share| threads > share.cpus) {
        kc_keep_to(&share.all_cpus);
    }
}

/// The cores that this process may use, and how a session's threads are pinned among them.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Topology {
    #[serde(flatten)]
    census: Census,
    pinned_to: Option<&'static str>,
}

impl Topology {
    pub fn for_threads(threads: usize) -> Self {
        let cores = Cores::read();
        // SAFETY: both only read the topology.
        let (census, domain) = unsafe { (kc_take_census(cores.0), kc_seat_threads(cores.0, threads, ptr::null_mut())) };
        // In the order of `kc_domain`.
        let pinned_to = ["cores", "L3 caches", "NUMA nodes"].get(domain as usize).copied();
        Self { census, pinned_to }
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Census { sockets, nodes, caches, cores, slow_cores, cpus, quota } = self.census;
        let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let parts = [(sockets, "socket"), (nodes, "NUMA node"), (caches, "L3 cache"), (cores, "core")];
        write!(out, "{}", parts.map(|(count, noun)| counted(count, noun)).join(", "))?;
        if slow_cores > 0 {
            write!(out, " ({slow_cores} slow)")?;
        }
        write!(out, ", {}", counted(cpus, "logical CPU"))?;
        if quota > 0 {
            write!(out, ", a quota of {quota}")?;
        }
        match self.pinned_to {
            Some(domains) => write!(out, "; threads pinned to {domains}"),
            None => write!(out, "; threads not pinned"),
        }
    }
}
