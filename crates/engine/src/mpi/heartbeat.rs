//! Finds a rank that has fallen silent. `mpirun` sees a process end, but not a frozen one, a lost machine or a cut cable.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{Sending, Tag, World};

const PERIOD: Duration = Duration::from_millis(500);
/// Counted in a rank's own periods, so that a job that was suspended as a whole can go on.
const MOST_SILENT_PERIODS: u32 = 40;
/// How often a rank that is leaving listens for its neighbour's last beat.
const WHILE_LEAVING: Duration = Duration::from_millis(1);

const ALIVE: u8 = 1;
const LEAVING: u8 = 0;

/// A thread that beats to the next rank, and listens to the one before.
pub(super) struct Heartbeat {
    is_leaving: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Heartbeat {
    pub fn start(world: &'static World) -> Self {
        let is_leaving = Arc::new(AtomicBool::new(false));
        let flag = is_leaving.clone();
        let thread = thread::spawn(move || beat(world, &flag).unwrap_or_else(|error| world.fail(&error)));
        Self { is_leaving, thread }
    }

    /// Returns once the rank before is leaving too.
    pub fn stop(self) {
        self.is_leaving.store(true, Ordering::SeqCst);
        self.thread.thread().unpark();
        self.thread.join().expect("it does not panic");
    }
}

fn beat(world: &World, is_leaving: &AtomicBool) -> Result<()> {
    let next = (world.rank() + 1) % world.size();
    let before = (world.rank() + world.size() - 1) % world.size();
    let mut sending: Option<Sending> = None;
    let mut sent = ALIVE;
    let mut heard = ALIVE;
    let mut silent_periods = 0;
    let mut period_began = Instant::now();
    loop {
        while world.has_message(before, Tag::Heartbeat)? {
            world.receive(before, Tag::Heartbeat, std::slice::from_mut(&mut heard))?;
            silent_periods = 0;
        }
        let is_due = period_began.elapsed() >= PERIOD;
        if is_due {
            period_began = Instant::now();
            silent_periods += u32::from(heard == ALIVE);
        }
        let seconds = (PERIOD * MOST_SILENT_PERIODS).as_secs();
        ensure!(silent_periods < MOST_SILENT_PERIODS, "rank {before} has not answered for {seconds} seconds");

        let leaves = is_leaving.load(Ordering::SeqCst);
        if sending.as_mut().map_or(Ok(true), Sending::is_done)? {
            if sent == LEAVING && heard == LEAVING {
                return Ok(());
            }
            if sent == ALIVE && (is_due || leaves) {
                sent = if leaves { LEAVING } else { ALIVE };
                sending = Some(world.start_send(next, Tag::Heartbeat, vec![sent])?);
            }
        }
        thread::park_timeout(if leaves { WHILE_LEAVING } else { PERIOD });
    }
}
