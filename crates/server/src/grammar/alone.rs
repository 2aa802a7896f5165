//! Holds answers to a schema outside the server, as `run --schema` does.

use std::{ffi::OsString, sync::Arc};

use anyhow::{Result, anyhow};
use kerncast_syntax::{Reading, Syntax};
use kerncast_text::Text;
use serde_json::Value;

use super::{Constraint, Format, Grammars, Matcher};

pub struct Schema {
    schema: Value,
    syntax: Arc<Syntax>,
    grammars: Grammars,
}

impl Schema {
    /// `worker` is as [`Settings::grammar_worker`](crate::Settings::grammar_worker). If the model `may_think`, a thought
    /// may come before the JSON.
    pub fn new(
        schema: Value,
        text: Arc<Text>,
        vocabulary: usize,
        may_think: bool,
        worker: Vec<OsString>,
    ) -> Result<Self> {
        let syntax = Syntax::pick(&text, None)?;
        let silent_tokens = Arc::new(syntax.silent_tokens(&text, vocabulary));
        let grammars = Grammars::new(worker, text, vocabulary, silent_tokens, 1);
        Ok(Self { schema, syntax: Arc::new(syntax.constrained(may_think)), grammars })
    }

    /// For one answer at a time.
    pub fn constraint(&self, prompt: &[u32]) -> Result<Box<dyn kerncast_engine::Constraint>> {
        let begun = self.syntax.left_open(&crate::tokens::spell(&self.grammars.text, prompt)?).to_owned();
        let reading = Reading { syntax: self.syntax.clone(), begun, ..Reading::default() };
        let grammar = Constraint { format: Some(Format::Json(self.schema.clone())) }.grammar(&reading)?;
        let turn = self.grammars.turns.clone().try_acquire_owned()?;
        Ok(Box::new(Matcher::start(&self.grammars, &grammar, turn).map_err(|error| anyhow!(error.message))?))
    }
}
