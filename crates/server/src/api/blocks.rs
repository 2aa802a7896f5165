//! An answer as a list of blocks, each of which is opened, grows and is closed.

use kerncast_syntax::Part;

use crate::{job::Finish, reply::Progress};

#[derive(PartialEq)]
pub enum Kind {
    Thought,
    Text,
    /// With the tool's name.
    Call(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Open,
    Whole,
    /// A limit cut it short, or it is a call that could not be read.
    Unfinished,
}

pub struct Block {
    pub kind: Kind,
    /// For a call, its arguments.
    pub text: String,
    pub state: State,
}

/// Each has the index of its block.
pub enum Change {
    Opened(usize),
    Grew(usize, String),
    Closed(usize),
}

#[derive(Default)]
pub struct Blocks {
    pub all: Vec<Block>,
    pub finish: Option<Finish>,
}

impl Blocks {
    pub fn add(&mut self, progress: Progress) -> Vec<Change> {
        let mut changes = Vec::new();
        for part in progress.parts {
            match part {
                Part::Reasoning(text) => self.grow(Some(Kind::Thought), text, &mut changes),
                Part::Content(text) => self.grow(Some(Kind::Text), text, &mut changes),
                Part::CallStart(name) => self.open(Kind::Call(name), &mut changes),
                Part::Arguments(text) => self.grow(None, text, &mut changes),
                Part::CallEnd => self.close(State::Whole, &mut changes),
            }
        }
        match progress.finish {
            Some(Finish::Length) => self.close(State::Unfinished, &mut changes),
            Some(_) => self.leave(&mut changes),
            None => {}
        }
        self.finish = progress.finish;
        changes
    }

    fn current(&mut self) -> Option<&mut Block> {
        self.all.last_mut().filter(|block| block.state == State::Open)
    }

    fn close(&mut self, state: State, changes: &mut Vec<Change>) {
        if let Some(block) = self.current() {
            block.state = state;
            changes.push(Change::Closed(self.all.len() - 1));
        }
    }

    /// A call is whole only if it has said so.
    fn leave(&mut self, changes: &mut Vec<Change>) {
        let is_call = self.current().is_some_and(|block| matches!(block.kind, Kind::Call(_)));
        self.close(if is_call { State::Unfinished } else { State::Whole }, changes);
    }

    fn open(&mut self, kind: Kind, changes: &mut Vec<Change>) {
        self.leave(changes);
        changes.push(Change::Opened(self.all.len()));
        self.all.push(Block { kind, text: String::new(), state: State::Open });
    }

    fn grow(&mut self, kind: Option<Kind>, text: String, changes: &mut Vec<Change>) {
        if let Some(kind) = kind.filter(|kind| self.current().is_none_or(|block| block.kind != *kind)) {
            self.open(kind, changes);
        }
        if let Some(block) = self.current() {
            block.text.push_str(&text);
            changes.push(Change::Grew(self.all.len() - 1, text));
        }
    }
}
