//! Signals and limits.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{self, Command},
    thread,
    time::Duration,
};

use signal_hook::{
    iterator::Signals,
    low_level::{emulate_default_handler, raise},
};

use crate::Signal;

/// From now on these no longer end the process. `handle` gets each, on a thread of its own.
pub fn on_signals(wanted: &[Signal], mut handle: impl FnMut(Signal) + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new(wanted.iter().map(|&signal| signal as i32))?;
    thread::spawn(move || {
        for number in &mut signals {
            handle(if number == libc::SIGINT { Signal::Interrupt } else { Signal::Terminate });
        }
    });
    Ok(())
}

/// Ends the process as the signal would have.
pub fn die_of(signal: Signal) -> ! {
    emulate_default_handler(signal as i32).ok();
    process::exit(signal.exit_code())
}

/// Ends the process as if another had killed it.
pub fn kill_self() -> ! {
    raise(libc::SIGKILL).ok();
    process::exit(1)
}

/// Keeps the terminal's Ctrl-C from a child.
pub fn shield_from_interrupts(command: &mut Command) {
    command.process_group(0);
}

/// For a worker: past this much its allocations fail, and it leaves no core dump. macOS does not enforce it.
pub fn limit_memory(bytes: u64) -> io::Result<()> {
    // So that a machine that runs short takes this process before its parent.
    #[cfg(target_os = "linux")]
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
    for (resource, most) in [(libc::RLIMIT_DATA, bytes), (libc::RLIMIT_CORE, 0)] {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: both calls only use the struct that they are lent.
        let failed = unsafe {
            libc::getrlimit(resource, &mut limit) != 0
                || libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit.rlim_cur.min(most), ..limit }) != 0
        };
        if failed && cfg!(target_os = "linux") {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Ends the process once it has used this much more CPU time. It replaces any earlier limit.
pub fn limit_cpu_time(more: Duration) {
    let it_value = libc::timeval { tv_sec: more.as_secs() as _, tv_usec: more.subsec_micros() as _ };
    let timer = libc::itimerval { it_interval: libc::timeval { tv_sec: 0, tv_usec: 0 }, it_value };
    // SAFETY: it only reads the struct that it is lent.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
}

/// The most resident memory so far, in bytes.
pub fn peak_memory() -> u64 {
    // SAFETY: all-zero bytes are a valid `rusage`, which the call fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
        usage
    };
    usage.ru_maxrss as u64 * if cfg!(target_os = "macos") { 1 } else { 1024 }
}
