//! Chat syntax: how a model spells thoughts and tool calls in an answer.
//!
//! Each spelling is a description in `syntaxes/`. A model's [`Syntax`] is picked from its chat template, and a
//! [`Reader`] splits an answer by it as the text arrives.

mod answer;
mod calls;
mod constrained;
mod cursor;
mod description;
mod history;
mod literal;
mod parts;
mod pattern;
mod picking;
mod reader;
mod syntax;
mod typing;

pub use crate::{
    description::{Description, Thought},
    history::append_paragraph,
    parts::Part,
    reader::{Reader, Reading},
    syntax::Syntax,
};
