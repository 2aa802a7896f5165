//! Compiles the patterns that split words, for `kc_match` in `runtime/standalone/unicode.c`.

use anyhow::{Context, Result, bail, ensure};
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look};

const RUN: u32 = 0;
const EITHER: u32 = 1;
const JUMP: u32 = 2;
const NOT_BEFORE: u32 = 3;
const MATCH: u32 = 4;
const MAX_ROWS: usize = 4096;

/// The parser has no look-ahead, so each is first respelled as a group whose name starts with this.
const LOOK_AHEAD: &str = "not_before_";

pub(super) struct Patterns {
    sets: Vec<ClassUnicode>,
    pub starts: Vec<u32>,
    pub rows: Vec<[u32; 4]>,
}

fn set_of(characters: impl IntoIterator<Item = char>) -> ClassUnicode {
    ClassUnicode::new(characters.into_iter().map(|character| ClassUnicodeRange::new(character, character)))
}

impl Patterns {
    pub fn compile(sources: &[String], trimmed: &[char]) -> Result<Self> {
        let matching = |test: fn(char) -> bool| set_of((char::MIN..=char::MAX).filter(|&character| test(character)));
        let words = matching(|character| character.is_alphanumeric() || character == '_');
        let sets = vec![matching(char::is_whitespace), words, set_of(trimmed.iter().copied())];
        let mut patterns = Self { sets, starts: Vec::new(), rows: Vec::new() };
        for source in sources {
            patterns.add(source).with_context(|| format!("the pattern {source:?} is not supported"))?;
        }
        ensure!(patterns.sets.len() <= 64 && patterns.rows.len() <= MAX_ROWS, "the patterns are too large");
        Ok(patterns)
    }

    fn add(&mut self, source: &str) -> Result<()> {
        let pieces = source.split("(?!").enumerate();
        let opening = |index| if index == 0 { String::new() } else { format!("(?P<{LOOK_AHEAD}{index}>") };
        let tree = regex_syntax::parse(&pieces.map(|(index, piece)| opening(index) + piece).collect::<String>())?;
        self.starts.push(self.rows.len() as u32);
        ensure!(self.emit(&tree)? > 0, "it matches the empty text");
        self.rows.push([MATCH, 0, 0, 0]);
        Ok(())
    }

    fn index(&mut self, set: ClassUnicode) -> u32 {
        let known = self.sets.iter().position(|other| *other == set);
        known.unwrap_or_else(|| {
            self.sets.push(set);
            self.sets.len() - 1
        }) as u32
    }

    /// The set, if the tree matches exactly one character.
    fn single(&mut self, tree: &Hir) -> Option<u32> {
        Some(self.index(match tree.kind() {
            HirKind::Class(Class::Unicode(set)) => set.clone(),
            HirKind::Literal(text) => set_of([str::from_utf8(&text.0).ok()?.parse().ok()?]),
            _ => return None,
        }))
    }

    /// Emits a row whose target is filled in by [`Self::land`].
    fn leap(&mut self, opcode: u32) -> usize {
        self.rows.push([opcode, 0, 0, 0]);
        self.rows.len() - 1
    }

    fn land(&mut self, leap: usize) {
        self.rows[leap][1] = self.rows.len() as u32;
    }

    /// Gives the fewest characters that the tree matches.
    fn emit(&mut self, tree: &Hir) -> Result<usize> {
        if let Some(set) = self.single(tree) {
            self.rows.push([RUN, set, 1, 1]);
            return Ok(1);
        }
        match tree.kind() {
            HirKind::Empty => Ok(0),
            HirKind::Literal(text) => {
                str::from_utf8(&text.0)?.chars().map(|one| self.emit(&Hir::literal(one.to_string().into_bytes()))).sum()
            }
            HirKind::Concat(parts) => parts.iter().map(|part| self.emit(part)).sum(),
            HirKind::Capture(group) if group.name.as_ref().is_some_and(|name| name.starts_with(LOOK_AHEAD)) => {
                let set = self.single(&group.sub).context("it looks ahead by more than a character")?;
                self.rows.push([NOT_BEFORE, set, 0, 0]);
                Ok(0)
            }
            HirKind::Capture(group) => self.emit(&group.sub),
            HirKind::Look(Look::End) => {
                let anything = self.index(ClassUnicode::new([ClassUnicodeRange::new(char::MIN, char::MAX)]));
                self.rows.push([NOT_BEFORE, anything, 0, 0]);
                Ok(0)
            }
            HirKind::Alternation(choices) => self.emit_choices(choices),
            HirKind::Repetition(repeat) if repeat.greedy => match (self.single(&repeat.sub), repeat.min, repeat.max) {
                (Some(set), least, most) => {
                    self.rows.push([RUN, set, least, most.unwrap_or(u32::MAX)]);
                    Ok(least as usize)
                }
                (None, 0, Some(1)) => self.emit_choices(&[(*repeat.sub).clone(), Hir::empty()]),
                _ => bail!("it repeats a group"),
            },
            _ => bail!("it has {tree}"),
        }
    }

    fn emit_choices(&mut self, choices: &[Hir]) -> Result<usize> {
        let [first, others @ ..] = choices else { bail!("it has no choice") };
        if others.is_empty() {
            return self.emit(first);
        }
        let either = self.leap(EITHER);
        let (shortest, jump) = (self.emit(first)?, self.leap(JUMP));
        self.land(either);
        let shortest = shortest.min(self.emit_choices(others)?);
        self.land(jump);
        Ok(shortest)
    }

    /// Each character at which some set starts or ends, with a bit for each set that it is in.
    pub fn classes(&self) -> Vec<[u32; 3]> {
        let mut flips = std::collections::BTreeMap::from([(0, 0u64)]);
        for (bit, set) in self.sets.iter().enumerate() {
            for edge in set.iter().flat_map(|range| [range.start().into(), u32::from(range.end()) + 1]) {
                *flips.entry(edge).or_default() ^= 1 << bit;
            }
        }
        let mut bits = 0;
        let rows = flips.into_iter().map(|(first, flipped)| {
            bits ^= flipped;
            [first, bits as u32, (bits >> 32) as u32]
        });
        rows.collect()
    }
}
