//! A command as one of the ranks that `mpirun` has started.

use std::{
    panic, process,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow};
use kerncast_engine::{World, share_cores};
use kerncast_system::{Signal, kill_self, on_signals};

/// How long another rank gives rank 0 to end the job after a SIGTERM.
const GRACE: Duration = Duration::from_secs(25);

static HAS_OWN_ENDING: AtomicBool = AtomicBool::new(false);

/// For a command that ends by itself after a SIGTERM to any rank, and may need longer than [`GRACE`] for that.
pub fn wait_however_long() {
    HAS_OWN_ENDING.store(true, Ordering::SeqCst);
}

/// Runs the command. If there are other ranks, it joins them first, and an error or a panic ends them all.
pub fn together(command: impl FnOnce() -> Result<()>) -> Result<()> {
    let joined = World::join().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        end_before_joining()
    });
    let Some(world) = joined else { return command() };
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        world.abort();
    }));
    let ready = leave_signals_to_rank_0(world).and_then(|()| share_cores(world));
    let result = ready.and_then(|()| command()).and_then(|()| world.leave());
    result.map_err(|error| world.fail(&error))
}

/// Ends the process for a command line that asks for help, or is wrong.
pub fn exit_with_usage(error: &clap::Error) -> ! {
    if World::launched_size().is_none() || !error.use_stderr() {
        error.exit();
    }
    error.print().ok();
    end_before_joining()
}

/// MPICH's launcher ends the other ranks if this one dies of a signal, but leaves them waiting if it exits.
fn end_before_joining() -> ! {
    thread::sleep(World::TIME_TO_PRINT);
    kill_self()
}

/// Ends the process. Any other ranks must be ending too.
pub fn exit(code: i32) -> ! {
    if let Some(world) = World::joined() {
        world.leave().unwrap_or_else(|error| world.fail(&error));
    }
    process::exit(code)
}

/// `mpirun` passes a signal on to every rank, and rank 0 needs the others to finish its step.
fn leave_signals_to_rank_0(world: &'static World) -> Result<()> {
    if world.rank() == 0 {
        return Ok(());
    }
    on_signals(&Signal::BOTH, move |signal| {
        if signal == Signal::Terminate && !HAS_OWN_ENDING.load(Ordering::SeqCst) {
            thread::sleep(GRACE);
            world.fail(&anyhow!("it was terminated"))
        }
    })?;
    Ok(())
}
