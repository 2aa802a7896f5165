//! Reads the text of a grammar.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::{Grammar, Node};

const MAX_DEPTH: usize = 100;
const MAX_REPEATS: usize = 100_000;

struct Parser<'a> {
    rest: &'a str,
    nodes: Vec<Node>,
    /// Each rule's node, which is a choice of nothing until the rule is defined.
    rules: BTreeMap<&'a str, usize>,
    /// How many parentheses are open. Inside them, a line break does not end a rule.
    depth: usize,
}

pub fn parse(source: &str) -> Result<Grammar> {
    let mut parser = Parser { rest: source, nodes: Vec::new(), rules: BTreeMap::new(), depth: 0 };
    if let Err(error) = parser.rules() {
        let line = 1 + source[..source.len() - parser.rest.len()].matches('\n').count();
        bail!("line {line}: {error}");
    }
    let root = parser.rule("root");
    if let Some((name, _)) = parser.rules.iter().find(|(_, node)| parser.nodes[**node].children().is_empty()) {
        bail!("the rule {name} is not defined");
    }
    Ok(Grammar { nodes: parser.nodes, root })
}

fn class_of(first: char, last: char) -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new(first, last)])
}

impl<'a> Parser<'a> {
    fn add(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn rule(&mut self, name: &'a str) -> usize {
        if !self.rules.contains_key(name) {
            let node = self.add(Node::Choice(Vec::new()));
            self.rules.insert(name, node);
        }
        self.rules[name]
    }

    fn eat(&mut self, mark: &str) -> bool {
        self.rest.strip_prefix(mark).inspect(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, mark: &str) -> Result<()> {
        ensure!(self.eat(mark), "expected {mark}");
        Ok(())
    }

    fn take_while(&mut self, accepts: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|symbol| !accepts(symbol)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Comments too.
    fn skip_space(&mut self, across_lines: bool) {
        loop {
            self.take_while(|symbol| symbol.is_whitespace() && (across_lines || symbol != '\n'));
            if !self.eat("#") {
                return;
            }
            self.take_while(|symbol| symbol != '\n');
        }
    }

    fn name(&mut self) -> &'a str {
        self.take_while(|symbol| symbol.is_ascii_alphanumeric() || matches!(symbol, '-' | '_'))
    }

    fn rules(&mut self) -> Result<()> {
        self.skip_space(true);
        while !self.rest.is_empty() {
            let name = self.name();
            ensure!(!name.is_empty(), "expected the name of a rule");
            self.skip_space(false);
            self.expect("::=")?;
            let rule = self.rule(name);
            self.nodes[rule] = self.choice()?;
            ensure!(self.rest.is_empty() || self.eat("\n"), "expected the end of the rule {name}");
            self.skip_space(true);
        }
        Ok(())
    }

    fn choice(&mut self) -> Result<Node> {
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.eat("|") {
            self.skip_space(true);
            let mut items = Vec::new();
            while let Some(item) = self.item()? {
                items.push(self.repeats(item)?);
            }
            alternatives.push(if let [only] = items[..] { only } else { self.add(Node::Sequence(items)) });
        }
        Ok(Node::Choice(alternatives))
    }

    fn item(&mut self) -> Result<Option<usize>> {
        let node = if self.eat("\"") {
            let mut characters = Vec::new();
            while !self.eat("\"") {
                let symbol = self.character()?;
                characters.push(self.add(Node::Class(class_of(symbol, symbol))));
            }
            Node::Sequence(characters)
        } else if self.eat("[") {
            Node::Class(self.class()?)
        } else if self.eat(".") {
            Node::Class(class_of('\0', char::MAX))
        } else if self.eat("(") {
            self.depth += 1;
            ensure!(self.depth <= MAX_DEPTH, "parentheses nest at most {MAX_DEPTH} deep");
            let inner = self.choice()?;
            self.depth -= 1;
            self.expect(")")?;
            inner
        } else {
            ensure!(!self.rest.starts_with(['<', '!']), "a token cannot be named: write its text in quotes");
            let name = self.name();
            return Ok((!name.is_empty()).then(|| self.rule(name)));
        };
        Ok(Some(self.add(node)))
    }

    /// Also takes the space after them.
    fn repeats(&mut self, mut inner: usize) -> Result<usize> {
        loop {
            self.skip_space(self.depth > 0);
            let (least, most) = match self.rest.chars().next() {
                Some('*') if self.eat("*") => (0, None),
                Some('+') if self.eat("+") => (1, None),
                Some('?') if self.eat("?") => (0, Some(1)),
                Some('{') if self.eat("{") => self.bounds()?,
                _ => return Ok(inner),
            };
            let node = if most == Some(0) { Node::Sequence(Vec::new()) } else { Node::Repeat { inner, least, most } };
            inner = self.add(node);
        }
    }

    fn bounds(&mut self) -> Result<(usize, Option<usize>)> {
        let least = self.count()?.context("expected a count")?;
        let most = if self.eat(",") { self.count()? } else { Some(least) };
        ensure!(most.is_none_or(|most| least <= most), "the counts are out of order");
        self.expect("}")?;
        Ok((least, most))
    }

    fn count(&mut self) -> Result<Option<usize>> {
        self.skip_space(self.depth > 0);
        let digits = self.take_while(|symbol| symbol.is_ascii_digit());
        self.skip_space(self.depth > 0);
        let count = digits.parse().ok().filter(|&count| count <= MAX_REPEATS);
        ensure!(digits.is_empty() || count.is_some(), "a count can be at most {MAX_REPEATS}");
        Ok(count)
    }

    fn class(&mut self) -> Result<ClassUnicode> {
        let is_negated = self.eat("^");
        let mut ranges = Vec::new();
        while !self.eat("]") {
            let first = self.character()?;
            let last = if !self.rest.starts_with("-]") && self.eat("-") { self.character()? } else { first };
            ensure!(first <= last, "the range {first}-{last} is out of order");
            ranges.push(ClassUnicodeRange::new(first, last));
        }
        let mut class = ClassUnicode::new(ranges);
        if is_negated {
            class.negate();
        }
        ensure!(!class.ranges().is_empty(), "no character is in this class");
        Ok(class)
    }

    fn next(&mut self) -> Result<char> {
        let mut symbols = self.rest.chars();
        let symbol = symbols.next().context("a string or a class is not closed")?;
        self.rest = symbols.as_str();
        Ok(symbol)
    }

    fn character(&mut self) -> Result<char> {
        if !self.eat("\\") {
            return self.next();
        }
        let digits = match self.next()? {
            'n' => return Ok('\n'),
            'r' => return Ok('\r'),
            't' => return Ok('\t'),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            symbol if symbol.is_ascii_punctuation() => return Ok(symbol),
            symbol => bail!("\\{symbol} is no escape"),
        };
        let number = self.rest.get(..digits).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let symbol =
            number.and_then(char::from_u32).ok_or_else(|| anyhow!("expected a character in {digits} digits"))?;
        self.rest = &self.rest[digits..];
        Ok(symbol)
    }
}
