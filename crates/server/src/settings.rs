//! What a server is started with.

use std::{ffi::OsString, path::PathBuf, time::Duration};

#[derive(Clone, Debug)]
pub struct Settings {
    /// What the API calls the model.
    pub name: String,
    pub threads: usize,
    /// The most tokens of one request.
    pub context: usize,
    /// How many requests share the model's steps.
    pub parallel: usize,
    /// How many more may wait.
    pub queue: usize,
    /// For the state of all requests. One with a full context must fit.
    pub memory_bytes: usize,
    /// The part of that for finished requests, which later ones may continue.
    pub prefix_cache_bytes: usize,
    /// A fixed number of draft tokens for each answer in a step.
    pub draft_tokens: Option<usize>,
    /// A description of how the model spells thoughts and calls, in place of one picked from its template.
    pub chat_syntax: Option<PathBuf>,
    pub api_key: Option<String>,
    /// Web origins that may call the API, besides the server's own.
    pub origins: Vec<String>,
    /// How long a client may take to send a request, or go without reading its answer.
    pub timeout: Duration,
    /// A program and its arguments, which calls [`run_grammar_worker`](crate::run_grammar_worker).
    pub grammar_worker: Vec<OsString>,
}
