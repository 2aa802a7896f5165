//! Translates a grammar in GBNF to llguidance's dialect of Lark.

mod lexemes;
mod parser;

use anyhow::{Result, anyhow, ensure};
use regex_syntax::hir::ClassUnicode;

/// The rule that the translation starts at.
pub const START: &str = "gbnf";
const MAX_BYTES: usize = 256 << 10;

/// Others are named by their index in the grammar. A rule is a node, and so they may form cycles.
enum Node {
    /// One character.
    Class(ClassUnicode),
    Sequence(Vec<usize>),
    Choice(Vec<usize>),
    Repeat {
        inner: usize,
        least: usize,
        most: Option<usize>,
    },
}

impl Node {
    fn children(&self) -> &[usize] {
        match self {
            Self::Class(_) => &[],
            Self::Sequence(children) | Self::Choice(children) => children,
            Self::Repeat { inner, .. } => std::slice::from_ref(inner),
        }
    }
}

struct Grammar {
    nodes: Vec<Node>,
    root: usize,
}

fn class_regex(class: &ClassUnicode) -> String {
    let ranges = class.iter().map(|range| format!(r"\x{{{:x}}}-\x{{{:x}}}", range.start() as u32, range.end() as u32));
    format!("/[{}]/", String::from_iter(ranges))
}

/// The lines of a grammar that defines [`START`].
pub fn to_lark(source: &str) -> Result<Vec<String>> {
    ensure!(source.len() <= MAX_BYTES, "the grammar has {} bytes; the limit is {MAX_BYTES}", source.len());
    let grammar = parser::parse(source).map_err(|error| anyhow!("the grammar is not valid GBNF: {error}"))?;
    let is_rule = lexemes::choose_rules(&grammar);
    // A name in capitals is a lexeme's, and so are those of all its parts.
    let name = |(index, as_rule): (usize, bool)| match &grammar.nodes[index] {
        Node::Class(class) => class_regex(class),
        _ if as_rule => format!("g{index}"),
        _ => format!("G{index}"),
    };
    let root = (grammar.root, is_rule[grammar.root]);
    let mut lines = vec![format!("{START}: {}", name(root))];
    let mut pending = vec![root];
    let mut defined = std::collections::BTreeSet::new();
    while let Some((index, as_rule)) = pending.pop() {
        let node = &grammar.nodes[index];
        if matches!(node, Node::Class(_)) || !defined.insert((index, as_rule)) {
            continue;
        }
        let children = node.children().iter().map(|&child| (child, as_rule && is_rule[child]));
        pending.extend(children.clone());
        let names = Vec::from_iter(children.map(name));
        let body = match node {
            _ if names.is_empty() => "\"\"".into(),
            Node::Choice(_) => names.join(" | "),
            Node::Repeat { least, most: Some(most), .. } => format!("{}{{{least},{most}}}", names[0]),
            Node::Repeat { least, most: None, .. } => format!("{}{{{least},}}", names[0]),
            _ => names.join(" "),
        };
        lines.push(format!("{}: {body}", name((index, as_rule))));
    }
    Ok(lines)
}
