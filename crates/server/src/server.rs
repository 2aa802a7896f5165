//! The state of a server that generates text.

use std::sync::{Arc, mpsc};

use kerncast_engine::Model;
use kerncast_text::Text;

use crate::{gate::Gate, grammar::Grammars, job::Submission, lanes::Lanes, transcriptions};

/// What the handlers share.
pub struct Server {
    pub gate: Arc<Gate>,
    pub text: Arc<Text>,
    pub model: Model,
    pub silent_marks: Vec<(u32, &'static str)>,
    pub grammars: Arc<Grammars>,
    /// For images.
    pub decoding: Lanes,
    pub jobs: mpsc::Sender<Submission>,
    pub recordings: mpsc::Sender<transcriptions::Job>,
}
