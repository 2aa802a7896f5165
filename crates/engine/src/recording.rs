//! The tiles of some steps, with their times on one thread.

/// One loop of a kernel over its tiles.
#[derive(Clone, Debug, Default)]
pub struct TileLoop {
    pub plan: usize,
    /// Which of the plan's calls it belongs to.
    pub call: usize,
    pub tile_seconds: Vec<f64>,
    /// What each thread spends outside the tiles.
    pub entry_seconds: f64,
    /// What each thread's first tile takes more. A recording leaves it 0.
    pub setup_seconds: f64,
    /// What all its tiles read from memory. A recording leaves it 0.
    pub bytes: f64,
    pub ends_at_barrier: bool,
}

pub(crate) enum Event {
    Step { plan: usize },
    Call,
    Tile,
    NoTileLeft,
    Barrier,
}

#[derive(Default)]
pub(crate) struct Recorder {
    pub loops: Vec<TileLoop>,
    current: TileLoop,
    plan: usize,
    calls: usize,
}

impl Recorder {
    /// `seconds` have passed since the last event.
    pub fn note(&mut self, event: Event, seconds: f64) {
        match (self.current.tile_seconds.last_mut(), &event) {
            (_, Event::Step { .. }) => {}
            (Some(tile), _) => *tile += seconds,
            (None, _) => self.current.entry_seconds += seconds,
        }
        match event {
            Event::Step { plan } => {
                self.plan = plan;
                self.calls = 0;
            }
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
