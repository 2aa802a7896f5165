//! How much memory this process may use.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The machine's, or the limit of this process's cgroup if that is less.
pub fn memory_bytes() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    let own = sysinfo::Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    // A container may see its own cgroup as the root.
    let cgroups = [system.process(own).and_then(|process| process.cgroup_limits()), system.cgroup_limits()];
    cgroups.into_iter().flatten().map(|limits| limits.total_memory).fold(system.total_memory(), u64::min) as usize
}
