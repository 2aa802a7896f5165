//! What the operating system says about this machine and this process.

/// The most resident memory so far, in bytes.
#[allow(unsafe_code, reason = "a C call")]
pub fn peak_memory() -> u64 {
    // SAFETY: all-zero bytes are a valid `rusage`, which the call fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
        usage
    };
    usage.ru_maxrss as u64 * if cfg!(target_os = "macos") { 1 } else { 1024 }
}

pub fn cpu_name() -> String {
    let name = if cfg!(target_os = "macos") {
        let output = std::process::Command::new("sysctl").args(["-n", "machdep.cpu.brand_string"]).output();
        output.ok().map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
    } else {
        let facts = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        facts.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.to_owned()))
    };
    name.as_deref().unwrap_or(std::env::consts::ARCH).trim().to_owned()
}
