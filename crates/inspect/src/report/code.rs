//! The generated C, with an index of its parts, its functions and their sections.

use std::{collections::HashMap, fmt};

use kerncast_compiler::Program;

use super::html::Text;

/// A place in the index.
struct Entry<'a> {
    name: &'a str,
    line: usize,
    sections: Vec<Entry<'a>>,
}

fn comment(line: &str) -> Option<&str> {
    line.strip_prefix("/* ")?.strip_suffix(" */")
}

/// The name of the function that the line starts to define.
fn function(line: &str) -> Option<&str> {
    let (head, _) = line.strip_suffix(") {").filter(|_| !line.starts_with(' '))?.split_once('(')?;
    head.rsplit([' ', '*']).next()
}

fn index<'a>(lines: &[&'a str]) -> Vec<Entry<'a>> {
    let mut entries: Vec<Entry> = Vec::new();
    for (line, text) in (1..).zip(lines) {
        let entry = |name| Entry { name, line, sections: Vec::new() };
        // The comment over a part is a sentence, unlike those on a function's ports.
        let part = comment(text).and_then(|comment| comment.strip_suffix('.'));
        let section = text.strip_prefix("    ").and_then(comment).filter(|name| !name.is_empty());
        if let Some(name) = part.or(function(text)) {
            entries.push(entry(name));
        } else if let (Some(name), Some(function)) = (section, entries.last_mut()) {
            function.sections.push(entry(name));
        }
    }
    entries
}

fn link(out: &mut fmt::Formatter<'_>, Entry { name, line, .. }: &Entry) -> fmt::Result {
    write!(out, "<a href=\"#line-{line}\">{}</a> ", Text(name))
}

fn draw_index(out: &mut fmt::Formatter<'_>, entries: &[Entry]) -> fmt::Result {
    write!(out, "<nav aria-label=\"Index to the C\"><ul>")?;
    for entry in entries {
        write!(out, "<li>")?;
        link(out, entry)?;
        write!(out, "<span class=\"faint\">line {}</span>", entry.line)?;
        if entry.sections.len() > 1 {
            write!(out, "<details><summary>{} sections</summary>", entry.sections.len())?;
            entry.sections.iter().try_for_each(|section| link(out, section))?;
            write!(out, "</details>")?;
        }
        write!(out, "</li>")?;
    }
    write!(out, "</ul></nav>")
}

/// The first call of each provider has the id `call-SYMBOL`.
pub fn draw(out: &mut fmt::Formatter<'_>, source: &str, program: &Program) -> fmt::Result {
    let lines: Vec<&str> = source.lines().collect();
    let entries = index(&lines);
    let listed = entries.iter().flat_map(|entry| entry.sections.iter().chain([entry]));
    let mut ids: HashMap<usize, String> = listed.map(|entry| (entry.line, format!("line-{}", entry.line))).collect();
    for symbol in program.providers.iter().map(|provider| provider.symbol()) {
        let call = format!(" {symbol}(");
        let first = (1..).zip(&lines).find(|(_, text)| text.starts_with(' ') && text.contains(&call));
        ids.extend(first.map(|(line, _)| (line, format!("call-{symbol}"))));
    }

    write!(out, "<div class=\"listing\">")?;
    draw_index(out, &entries)?;
    write!(out, "<pre tabindex=\"0\">")?;
    for (line, text) in (1..).zip(&lines) {
        match ids.get(&line) {
            Some(id) => writeln!(out, "<span id=\"{}\">{}</span>", Text(id), Text(text))?,
            None => writeln!(out, "{}", Text(text))?,
        }
    }
    write!(out, "</pre></div>")
}
