//! This process as one rank of a job.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    process,
    sync::{
        Mutex, OnceLock, PoisonError,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use anyhow::{Result, bail, ensure};

use super::{
    Sending, Tag,
    heartbeat::Heartbeat,
    shim::{Part, Shim},
};
use crate::Cache;

/// Where the launchers of MPICH and of Open MPI say how many ranks they started.
const SIZE_VARIABLES: [&str; 2] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"];
/// A longer buffer goes as several messages.
const LONGEST_MESSAGE: usize = 1 << 30;
/// Most errors are met by every rank. Rank 0 gets this long to end the job, so that they are printed once.
const HEAD_START: Duration = Duration::from_secs(1);
/// MPI would wait for ever for a rank that never joins, and there is no heartbeat yet.
const TIME_TO_JOIN: Duration = Duration::from_secs(60);

/// Over TCP, MPICH 4.0 hangs at its end if one rank has begun to leave while another is still in an earlier call.
const SILENCE_BEFORE_LEAVING: Duration = Duration::from_millis(250);

static WORLD: OnceLock<World> = OnceLock::new();

/// Ends the process unless what it returns is dropped in time.
fn deadline_to_join() -> impl Sized {
    let (guard, dropped) = mpsc::channel::<()>();
    thread::spawn(move || {
        if dropped.recv_timeout(TIME_TO_JOIN) == Err(RecvTimeoutError::Timeout) {
            writeln!(io::stderr(), "error: not all ranks have joined after {} seconds", TIME_TO_JOIN.as_secs()).ok();
            process::exit(1);
        }
    });
    guard
}

/// Any thread may call it. After an error, the job must [end](World::fail).
pub struct World {
    shim: &'static Shim,
    rank: usize,
    size: usize,
    local_rank: usize,
    local_size: usize,
    heartbeat: Mutex<Option<Heartbeat>>,
}

impl World {
    /// A launcher drops the output that it has not passed on when a job is aborted.
    pub const TIME_TO_PRINT: Duration = Duration::from_millis(200);

    /// How many ranks a launcher has started, if this process is one of several.
    pub fn launched_size() -> Option<usize> {
        let size = SIZE_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
        size.filter(|&size| size > 1)
    }

    /// Joins the other ranks, if there are any. A process calls it once, before it starts a thread.
    pub fn join() -> Result<Option<&'static Self>> {
        let Some(launched) = Self::launched_size() else { return Ok(None) };
        let _deadline = deadline_to_join();
        let (shim, place) = Shim::join(&Cache::standard()?)?;
        ensure!(
            place.size as usize == launched,
            "mpirun started {launched} ranks, but MPI sees {}: mpirun and mpicc must be of the same MPI",
            place.size
        );
        ensure!(place.has_threads != 0, "this MPI does not offer MPI_THREAD_MULTIPLE");
        let world = WORLD.get_or_init(|| Self {
            shim,
            rank: place.rank as usize,
            size: launched,
            local_rank: place.local_rank as usize,
            local_size: place.local_size as usize,
            heartbeat: Mutex::new(None),
        });
        *world.heartbeat.lock().unwrap_or_else(PoisonError::into_inner) = Some(Heartbeat::start(world));
        Ok(Some(world))
    }

    /// The one that this process has joined.
    pub fn joined() -> Option<&'static Self> {
        WORLD.get()
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Which of the ranks on this machine it is, and how many those are.
    pub fn place_on_machine(&self) -> (usize, usize) {
        (self.local_rank, self.local_size)
    }

    /// It may wait for the receiver, which must take as many bytes.
    pub fn send(&self, to: usize, tag: Tag, bytes: &[u8]) -> Result<()> {
        bytes.chunks(LONGEST_MESSAGE).try_for_each(|piece| self.shim.send(to, tag, piece))
    }

    pub fn receive(&self, from: usize, tag: Tag, bytes: &mut [u8]) -> Result<()> {
        bytes.chunks_mut(LONGEST_MESSAGE).try_for_each(|piece| {
            let size = self.shim.await_message(from, tag)?;
            ensure!(size == piece.len(), "rank {from} sent {size} bytes where {} were due", piece.len());
            self.shim.receive(from, tag, piece)
        })
    }

    /// Gives every rank the bytes of rank 0.
    pub fn broadcast(&self, tag: Tag, bytes: &mut [u8]) -> Result<()> {
        match self.rank {
            0 => (1..self.size).try_for_each(|rank| self.send(rank, tag, bytes)),
            _ => self.receive(0, tag, bytes),
        }
    }

    /// All at once, each to or from its rank. A message is 2 GiB at most.
    pub fn send_and_receive(&self, tag: Tag, sent: &[(usize, &[u8])], due: &mut [(usize, &mut [u8])]) -> Result<()> {
        self.shim.send_and_receive(tag, sent, due)
    }

    /// One message, for [`World::receive_message`].
    pub fn start_send(&self, to: usize, tag: Tag, bytes: Vec<u8>) -> Result<Sending> {
        self.shim.start_send(to, tag, bytes)
    }

    pub fn has_message(&self, from: usize, tag: Tag) -> Result<bool> {
        Ok(self.shim.probe(from, tag)?.is_some())
    }

    /// One of any size. A long wait for it costs no CPU.
    pub fn receive_message(&self, from: usize, tag: Tag) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.shim.await_message(from, tag)?];
        self.shim.receive(from, tag, &mut bytes)?;
        Ok(bytes)
    }

    /// Each rank brings the bytes of `all` from its bound to the next, and gets the others'. They are 2 GiB at most.
    pub fn all_gather(&self, all: &mut [u8], bounds: &[usize]) -> Result<()> {
        assert_eq!(bounds.len(), self.size + 1);
        self.shim.all_gather(all, bounds)
    }

    /// Sends some parts of a buffer and receives others, all at once. Each is 2 GiB at most.
    pub fn trade(&self, tag: Tag, bytes: &mut [u8], sends: &[Part], receives: &[Part]) -> Result<()> {
        self.shim.trade(tag, bytes, sends, receives)
    }

    /// Gives every rank's `own`, in the order of the ranks. It may wait long, and then costs no CPU.
    pub fn exchange(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let ranks = 0..self.size;
        let sendings = ranks.clone().map(|rank| self.start_send(rank, Tag::Facts, own.to_vec()));
        let mut sendings: Vec<Sending> = sendings.collect::<Result<_>>()?;
        let all = ranks.map(|rank| self.receive_message(rank, Tag::Facts)).collect::<Result<_>>()?;
        sendings.iter_mut().try_for_each(Sending::wait)?;
        Ok(all)
    }

    /// Fails on every rank unless all run the same version, and have the same value for each fact, such as `weights`.
    pub fn agree(&self, facts: &[(&str, String)]) -> Result<()> {
        let version =
            ("version of kerncast", format!("{} {}", env!("CARGO_PKG_VERSION"), crate::Sources::built_in_hash()));
        let facts = Vec::from_iter([&version].into_iter().chain(facts));
        let own: BTreeMap<&str, &String> = facts.iter().map(|(name, value)| (*name, value)).collect();
        let all = self.exchange(&serde_json::to_vec(&own)?)?;
        let all: Vec<BTreeMap<String, String>> =
            all.iter().map(|bytes| serde_json::from_slice(bytes)).collect::<Result<_, _>>()?;
        let of_any_rank = all.iter().flat_map(BTreeMap::keys).map(String::as_str);
        for name in facts.iter().map(|(name, _)| *name).chain(of_any_rank) {
            let value_on = |rank: usize| all[rank].get(name).map_or("none", String::as_str);
            if let Some(other) = (1..self.size).find(|&rank| value_on(rank) != value_on(0)) {
                bail!(
                    "the ranks differ in their {name}: rank 0 has {}, and rank {other} has {}",
                    value_on(0),
                    value_on(other)
                );
            }
        }
        Ok(())
    }

    /// Every rank calls it last.
    pub fn leave(&self) -> Result<()> {
        let heartbeat = self.heartbeat.lock().unwrap_or_else(PoisonError::into_inner).take();
        heartbeat.map_or(Ok(()), |heartbeat| {
            heartbeat.stop();
            if self.local_size < self.size {
                self.exchange(&[])?;
                thread::sleep(SILENCE_BEFORE_LEAVING);
            }
            self.shim.leave()
        })
    }

    /// Prints the error, and ends every rank.
    pub fn fail(&self, error: &anyhow::Error) -> ! {
        if self.rank != 0 {
            thread::sleep(HEAD_START);
        }
        writeln!(io::stderr(), "error: on rank {} of {}: {error:#}", self.rank, self.size).ok();
        self.abort()
    }

    pub fn abort(&self) -> ! {
        io::stdout().flush().ok();
        thread::sleep(Self::TIME_TO_PRINT);
        self.shim.abort(1)
    }
}
