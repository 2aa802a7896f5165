//! The state of a server that generates text.

use std::sync::{Arc, mpsc};

use kerncast_engine::Model;
use kerncast_syntax::Syntax;
use kerncast_text::Text;

use crate::{
    answer_stream::SilentTokens, gate::Gate, grammar::Grammars, job::Submission, lanes::Lanes, transcriptions,
};

/// What the handlers share.
pub struct Server {
    pub gate: Arc<Gate>,
    pub text: Arc<Text>,
    pub model: Model,
    pub syntax: Arc<Syntax>,
    pub silent_tokens: SilentTokens,
    pub grammars: Arc<Grammars>,
    /// For images.
    pub decoding: Lanes,
    /// Jobs that are sent together start in the same step, as far as there is room.
    pub jobs: mpsc::Sender<Vec<Submission>>,
    pub recordings: mpsc::Sender<transcriptions::Job>,
}
