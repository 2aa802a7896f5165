//! Signals and limits.

use std::{
    io,
    os::windows::process::CommandExt,
    process::{self, Command},
    ptr,
    sync::{
        Mutex, Once, PoisonError,
        mpsc::{self, Sender},
    },
    thread,
    time::Duration,
};

use windows_sys::{
    Win32::{
        Foundation::FILETIME,
        System::{
            Console::{CTRL_C_EVENT, SetConsoleCtrlHandler},
            JobObjects::{
                AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
                JOB_OBJECT_LIMIT_PROCESS_MEMORY, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
                JobObjectExtendedLimitInformation, SetInformationJobObject,
            },
            ProcessStatus::{GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS},
            Threading::{CREATE_NO_WINDOW, GetCurrentProcess, GetProcessTimes},
        },
    },
    core::BOOL,
};

use super::check;
use crate::Signal;

static LISTENERS: Mutex<Vec<(Signal, Sender<Signal>)>> = Mutex::new(Vec::new());

/// Unless it says that the event is handled, the process ends.
extern "system" fn tell_listeners(event: u32) -> BOOL {
    let signal = if event == CTRL_C_EVENT { Signal::Interrupt } else { Signal::Terminate };
    let listeners = LISTENERS.lock().unwrap_or_else(PoisonError::into_inner);
    let told = listeners.iter().filter(|(wanted, listener)| *wanted == signal && listener.send(signal).is_ok());
    (told.count() > 0).into()
}

pub fn on_signals(wanted: &[Signal], handle: impl FnMut(Signal) + Send + 'static) -> io::Result<()> {
    let mut listeners = LISTENERS.lock().unwrap_or_else(PoisonError::into_inner);
    if listeners.is_empty() {
        // SAFETY: the handler is a plain function.
        check(unsafe { SetConsoleCtrlHandler(Some(tell_listeners), 1) })?;
    }
    let (sender, signals) = mpsc::channel();
    listeners.extend(wanted.iter().map(|&signal| (signal, sender.clone())));
    thread::spawn(move || signals.into_iter().for_each(handle));
    Ok(())
}

pub fn die_of(signal: Signal) -> ! {
    process::exit(signal.exit_code())
}

pub fn kill_self() -> ! {
    process::exit(1)
}

/// It then has a console of its own, which nobody sees.
pub fn shield_from_interrupts(command: &mut Command) {
    command.creation_flags(CREATE_NO_WINDOW);
}

pub fn limit_memory(bytes: u64) -> io::Result<()> {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION { ProcessMemoryLimit: bytes as usize, ..Default::default() };
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_PROCESS_MEMORY | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    // SAFETY: the struct is that of the class. The job lasts as long as the process.
    unsafe {
        let job = CreateJobObjectW(ptr::null(), ptr::null());
        let class = JobObjectExtendedLimitInformation;
        check(SetInformationJobObject(job, class, (&raw const limits).cast(), size_of_val(&limits) as u32))?;
        check(AssignProcessToJobObject(job, GetCurrentProcess()))
    }
}

fn cpu_time() -> Duration {
    let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: it fills the structs that it is lent.
    unsafe { GetProcessTimes(GetCurrentProcess(), &mut created, &mut ended, &mut kernel, &mut user) };
    let ticks = |time: FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_nanos((ticks(kernel) + ticks(user)) * 100)
}

/// A job's own limit is checked only every few seconds, so a thread watches this one.
pub fn limit_cpu_time(more: Duration) {
    const PAUSE: Duration = Duration::from_millis(100);
    static LIMIT: Mutex<Duration> = Mutex::new(Duration::MAX);
    static WATCH: Once = Once::new();
    let limit = || LIMIT.lock().unwrap_or_else(PoisonError::into_inner);
    *limit() = cpu_time() + more;
    let watch = move || {
        while cpu_time() < *limit() {
            thread::sleep(PAUSE);
        }
        kill_self()
    };
    WATCH.call_once(|| drop(thread::spawn(watch)));
}

pub fn peak_memory() -> u64 {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    // SAFETY: it fills the struct that it is lent.
    unsafe { GetProcessMemoryInfo(GetCurrentProcess(), &mut counters, size_of::<PROCESS_MEMORY_COUNTERS>() as u32) };
    counters.PeakWorkingSetSize as u64
}
