//! The calls of an answer that a grammar holds. A schema describes JSON, so their arguments are always that.

use crate::{
    Syntax,
    description::Form,
    pattern::{self, Piece},
};

/// A JSON object with the name and the arguments, after the `opening`.
pub(crate) fn object_form(opening: &str) -> Form {
    Form {
        opening: opening.into(),
        call: String::from("{object}").into(),
        separator: String::new(),
        closing: String::new(),
        argument: Vec::new(),
        argument_separator: String::new(),
        quote: None,
        only_first: true,
    }
}

impl Form {
    /// Where its arguments are, if they are an object that follows the name.
    fn json_arguments(&self) -> Option<usize> {
        self.call.pieces.iter().position(|piece| *piece == Piece::Arguments).filter(|_| self.argument.is_empty())
    }
}

impl Syntax {
    /// The syntax of a constrained answer. It is one call or all content, after a thought if it `may_think`.
    pub fn constrained(&self, may_think: bool) -> Self {
        let mut forms = match self.forms.first() {
            Some(own) if own.json_arguments().is_some() => {
                self.forms.iter().filter(|form| form.json_arguments().is_some()).cloned().collect()
            }
            Some(own) if !own.opening.is_empty() => vec![object_form(own.opening.trim())],
            Some(own) => Vec::from_iter(own.first_word().map(object_form)),
            None => Vec::new(),
        };
        forms.push(object_form(""));
        forms.iter_mut().for_each(|form| form.only_first = true);
        let thoughts = if may_think { self.thoughts.clone() } else { Vec::new() };
        // The grammar writes no other marks, so any in the content are part of it.
        let ignored = if self.content_opening.is_empty() { Vec::new() } else { self.ignored.clone() };
        Self { forms, thoughts, ignored, ..self.clone() }
    }

    /// Of a constrained syntax: the mark by which a model shows that an object is a call.
    pub fn object_mark(&self) -> Option<&str> {
        self.forms
            .iter()
            .find(|form| form.json_arguments().is_none())
            .map(|form| &*form.opening)
            .filter(|mark| !mark.is_empty())
    }

    /// Of a constrained syntax: each text after which the arguments of this tool may come.
    pub fn call_heads(&self, name: &str) -> Vec<String> {
        let head = |form: &Form| {
            let pieces = &form.call.pieces[..form.json_arguments()?];
            Some(form.opening.clone() + &pattern::write(pieces, |_| name.into()))
        };
        self.forms.iter().filter_map(head).collect()
    }
}
