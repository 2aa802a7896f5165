//! One self-contained HTML page about a compiled model. Text from checkpoints and circuits enters only as [`Text`].

mod arena;
mod circuit;
mod code;
mod facts;
mod html;
mod layout;
mod providers;
mod speed;

use std::fmt::{self, Display};

use kerncast_compiler::emit;
use kerncast_engine::{Compilation, Options};
pub use speed::{BatchSpeed, PhaseSpeed, Speed};

use self::html::Text;
use crate::explain::Explanation;

pub struct Report<'a> {
    /// What the model is called.
    pub title: &'a str,
    pub options: &'a Options,
    pub compilation: &'a Compilation,
    pub speed: &'a Speed,
}

const SECTIONS: [(&str, &str); 5] = [
    ("circuit", "Circuit"),
    ("speed", "Speed"),
    ("providers", "Providers"),
    ("arena", "Arena"),
    ("code", "Generated C"),
];

impl Report<'_> {
    fn header(&self, out: &mut fmt::Formatter<'_>, explanation: &Explanation) -> fmt::Result {
        write!(out, "<header><h1>{}</h1><nav aria-label=\"Sections\">", Text(self.title))?;
        SECTIONS.iter().try_for_each(|(id, title)| write!(out, "<a href=\"#{id}\">{title}</a>"))?;
        write!(out, "</nav>")?;
        facts::draw(out, &self.compilation.lowered, self.options, explanation)?;
        writeln!(out, "</header>")
    }
}

impl Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Compilation { lowered, program, .. } = self.compilation;
        let explanation = Explanation::of(lowered);
        writeln!(out, "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">")?;
        writeln!(out, "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">")?;
        writeln!(out, "<title>{} - kerncast</title>\n<style>{}</style>", Text(self.title), include_str!("page.css"))?;
        self.header(out, &explanation)?;
        write!(out, "<main>")?;
        let bodies: [&dyn Fn(&mut fmt::Formatter<'_>) -> fmt::Result; 5] = [
            &|out| circuit::draw(out, lowered),
            &|out| speed::draw(out, self.speed, program),
            &|out| providers::draw(out, lowered),
            &|out| arena::draw(out, &explanation),
            &|out| code::draw(out, &emit(lowered, program), program),
        ];
        for ((id, title), body) in SECTIONS.iter().zip(bodies) {
            write!(out, "<section id=\"{id}\"><h2>{title}</h2>")?;
            body(out)?;
            writeln!(out, "</section>")?;
        }
        writeln!(out, "</main></html>")
    }
}
