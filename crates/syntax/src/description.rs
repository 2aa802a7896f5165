//! One file of `syntaxes/`.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::{Context, Result, ensure};
use kerncast_embedded::SYNTAXES;
use serde::Deserialize;

use crate::pattern::{Pattern, Piece};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Thought {
    pub opening: String,
    pub closing: String,
    /// What the model writes after the closing mark, before it goes on.
    #[serde(default)]
    pub then: String,
    /// Whether it may also come after the start of an answer.
    #[serde(default)]
    pub anywhere: bool,
}

/// One way to spell a run of calls.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Form {
    #[serde(default)]
    pub opening: String,
    pub call: Pattern,
    #[serde(default)]
    pub separator: String,
    #[serde(default)]
    pub closing: String,
    /// The ways to spell one argument. With none, the arguments are an object in JSON or Python.
    #[serde(default)]
    pub argument: Vec<Pattern>,
    #[serde(default)]
    pub argument_separator: String,
    /// A mark on both sides of a string that has no escapes.
    pub quote: Option<String>,
    /// Whether it counts only as the start of the content.
    #[serde(default)]
    pub only_first: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Description {
    #[serde(skip)]
    pub name: String,
    /// It holds for a template that has one of these texts, or a vocabulary with one of these tokens.
    pub(crate) signs: Vec<String>,
    pub(crate) tokens: Vec<String>,
    pub(crate) for_every_model: bool,
    pub(crate) thought: Option<Thought>,
    /// Marks that are left out of the content.
    pub(crate) ignored: Vec<Pattern>,
    /// What a constrained answer writes before its content.
    pub(crate) content_opening: String,
    /// The first is what the template writes. Models write the others too.
    pub(crate) calls: Vec<Form>,
    /// The names of other descriptions, whose calls are also read.
    pub(crate) also: Vec<String>,
    /// More variables that the template needs.
    pub(crate) variables: BTreeMap<String, Variable>,
    /// Where the template looks for an earlier thought.
    pub(crate) thought_field: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Variable {
    Tools,
    ToolsAsText,
    Date,
}

impl Form {
    /// The word that starts it, unless a placeholder does.
    pub fn first_word(&self) -> Option<&str> {
        self.opening.split_whitespace().next().or(self.call.word(0))
    }

    fn check(&self) -> Result<()> {
        let is_call = matches!(self.call.placeholders()[..], [Piece::Object] | [Piece::Name, Piece::Arguments]);
        ensure!(is_call, "a call needs {{object}}, or {{name}} and then {{arguments}}");
        ensure!(self.only_first || self.first_word().is_some(), "a call that starts with no mark needs only_first");
        ensure!(self.quote.as_ref().is_none_or(|quote| !quote.is_empty()), "quote is empty");
        let is_closed = self.call.word(self.call.pieces.len() - 1).is_some();
        ensure!(
            is_closed || self.argument.is_empty(),
            "a call with patterns for its arguments needs a mark at its end"
        );
        for argument in &self.argument {
            let is_argument =
                matches!(argument.placeholders()[..], [Piece::Key, Piece::Value | Piece::Text | Piece::String]);
            ensure!(is_argument, "an argument needs {{key}}, and then {{value}}, {{text}} or {{string}}");
        }
        self.argument.iter().chain([&self.call]).try_for_each(check_ends)
    }
}

/// Only the mark after them ends some placeholders.
fn check_ends(pattern: &Pattern) -> Result<()> {
    for (index, piece) in pattern.pieces.iter().enumerate() {
        let needs_end = matches!(piece, Piece::Any(_) | Piece::Key | Piece::Text | Piece::String);
        let is_ended = !needs_end || pattern.word(index + 1).is_some();
        ensure!(is_ended, "a mark must follow each of {{any}}, {{key}}, {{text}} and {{string}}");
    }
    Ok(())
}

impl Description {
    /// From TOML.
    pub fn parse(name: &str, source: &str) -> Result<Self> {
        let read = || {
            let description = Self { name: name.into(), ..toml::from_str(source)? };
            description.check().map(|()| description)
        };
        read().with_context(|| format!("the chat syntax {name}"))
    }

    fn check(&self) -> Result<()> {
        if let Some(Thought { opening, closing, .. }) = &self.thought {
            let is_mark = |mark: &String| !mark.is_empty() && mark.trim() == mark;
            ensure!(is_mark(opening) && is_mark(closing), "a thought needs two marks, with no white space around them");
        }
        for ignored in &self.ignored {
            let is_mark = ignored.word(0).is_some() && ignored.placeholders().is_empty();
            ensure!(is_mark, "what is ignored must start with a mark, and can hold no placeholder but {{any}}");
            check_ends(ignored)?;
        }
        for name in &self.also {
            ensure!(SYNTAXES.contains(format!("{name}.toml")), "also names {name}, which is not built in");
        }
        self.calls.iter().try_for_each(Form::check)
    }

    /// In the order of their names.
    pub fn built_in() -> &'static [Self] {
        static ALL: LazyLock<Vec<Description>> = LazyLock::new(|| {
            let parse = |file: &include_dir::File| {
                let name = file.path().file_stem().unwrap_or_default().to_string_lossy();
                Description::parse(&name, &String::from_utf8_lossy(file.contents())).expect("it is well formed")
            };
            let mut all = Vec::from_iter(SYNTAXES.files().map(parse));
            all.sort_by(|left, right| left.name.cmp(&right.name));
            all
        });
        &ALL
    }
}
