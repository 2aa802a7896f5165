//! The tiles of some steps, with their times on one thread.

/// One loop of a kernel over its tiles.
#[derive(Clone, Debug, Default)]
pub struct TileLoop {
    pub plan: usize,
    /// Which of the plan's calls it belongs to, not counting epilogues.
    pub call: usize,
    pub tile_seconds: Vec<f64>,
    /// What each thread spends outside the tiles.
    pub entry_seconds: f64,
    /// What each thread's first tile takes more. A recording leaves it 0.
    pub setup_seconds: f64,
    /// What all its tiles read from memory. A recording leaves it 0.
    pub bytes: f64,
    pub ends_at_barrier: bool,
    /// The loop whose weights threads fetch while they wait at that barrier. A recording leaves it `None`.
    pub read_ahead: Option<usize>,
    /// The epilogues whose last operands it wrote, each with its index in the plan and its seconds.
    pub epilogues: Vec<(usize, f64)>,
    /// Their parts. A recording leaves this empty, and the next too.
    pub parts: Vec<Part>,
    /// For each tile, the parts that wait for it. Those of all loops are numbered as one list.
    pub feeds: Vec<Vec<usize>>,
}

/// Some columns of an epilogue.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub seconds: f64,
    /// The operands that it waits for.
    pub bytes: f64,
    /// The parts that wait for it.
    pub feeds: Vec<usize>,
}

pub(crate) enum Event {
    Step { plan: usize },
    Call,
    Tile,
    NoTileLeft,
    Epilogue { step: usize },
    EpilogueEnd,
    Barrier,
}

#[derive(Default)]
pub(crate) struct Recorder {
    pub loops: Vec<TileLoop>,
    current: TileLoop,
    plan: usize,
    calls: usize,
    epilogue: usize,
}

impl Recorder {
    /// An epilogue runs between the tiles of a loop, or after the last.
    fn add_epilogue(&mut self, seconds: f64) {
        let ended = self.loops.last_mut().filter(|_| self.current.tile_seconds.is_empty());
        ended.unwrap_or(&mut self.current).epilogues.push((self.epilogue, seconds));
    }

    /// `seconds` have passed since the last event.
    pub fn note(&mut self, event: Event, seconds: f64) {
        match (self.current.tile_seconds.last_mut(), &event) {
            (_, Event::Step { .. }) => {}
            (_, Event::EpilogueEnd) => self.add_epilogue(seconds),
            (Some(tile), _) => *tile += seconds,
            (None, _) => self.current.entry_seconds += seconds,
        }
        match event {
            Event::Step { plan } => {
                self.plan = plan;
                self.calls = 0;
            }
            Event::Epilogue { step } => self.epilogue = step,
            Event::EpilogueEnd => {}
            Event::Call => self.calls += 1,
            Event::Tile => self.current.tile_seconds.push(0.0),
            Event::NoTileLeft => {
                let finished = std::mem::take(&mut self.current);
                self.loops.push(TileLoop { plan: self.plan, call: self.calls.saturating_sub(1), ..finished });
            }
            Event::Barrier => {
                if let Some(last) = self.loops.last_mut() {
                    last.ends_at_barrier = true;
                }
            }
        }
    }
}
