//! Chooses the parts of a grammar that become lexemes.
//!
//! GBNF speaks of characters. llguidance is many times faster within a lexeme than between them, but its lexer is greedy,
//! and would lose the texts in which a lexeme ends where it could go on. So a part is a lexeme only if that cannot
//! happen. A single character always can be one.

use regex_syntax::hir::ClassUnicode;

use super::{Grammar, Node};

/// How many ranges of characters the search may handle. After that, each character is a lexeme.
const FUEL: usize = 4_000_000;

/// What is known of the texts that a node matches.
#[derive(Clone, PartialEq)]
struct Summary {
    /// Whether it leads to no cycle.
    is_regular: bool,
    may_be_empty: bool,
    first: ClassUnicode,
    /// At least the characters with which a whole match can go on.
    further: ClassUnicode,
    all: ClassUnicode,
}

fn overlap(left: &ClassUnicode, right: &ClassUnicode) -> ClassUnicode {
    let mut both = left.clone();
    both.intersect(right);
    both
}

fn overlaps(left: &ClassUnicode, right: &ClassUnicode) -> bool {
    !overlap(left, right).ranges().is_empty()
}

impl Summary {
    fn blank(is_regular: bool, may_be_empty: bool) -> Self {
        let none = ClassUnicode::empty;
        Self { is_regular, may_be_empty, first: none(), further: none(), all: none() }
    }

    /// If it is not known where the one ends and the other begins, any character may go on.
    fn merge(&mut self, other: &Self, is_ambiguous: bool) {
        self.is_regular &= other.is_regular;
        self.all.union(&other.all);
        self.further.union(if is_ambiguous { &self.all } else { &other.further });
    }

    fn then(&mut self, next: &Self) {
        let is_ambiguous = overlaps(&self.further, &next.first);
        if self.may_be_empty {
            self.first.union(&next.first);
        }
        if !next.may_be_empty {
            self.may_be_empty = false;
            self.further = ClassUnicode::empty();
        }
        self.merge(next, is_ambiguous);
    }

    fn or(&mut self, other: &Self) {
        self.merge(other, overlaps(&self.first, &other.first));
        self.first.union(&other.first);
        self.may_be_empty |= other.may_be_empty;
        if self.may_be_empty {
            self.further.union(&self.first);
        }
    }
}

struct Search<'a> {
    grammar: &'a Grammar,
    summaries: Vec<Summary>,
    is_rule: Vec<bool>,
    fuel: usize,
}

/// For each node, whether it is parsed as a rule. Any other that a rule names is a lexeme.
pub fn choose_rules(grammar: &Grammar) -> Vec<bool> {
    let summaries = vec![Summary::blank(false, false); grammar.nodes.len()];
    let mut search = Search { grammar, summaries, is_rule: Vec::new(), fuel: FUEL };
    search.run().map_or_else(|| vec![true; grammar.nodes.len()], |()| search.is_rule)
}

/// Its functions give `None` once the fuel is spent.
impl Search<'_> {
    fn spend(&mut self, class: &ClassUnicode) -> Option<()> {
        self.fuel = self.fuel.checked_sub(1 + class.ranges().len())?;
        Some(())
    }

    fn run(&mut self) -> Option<()> {
        while self.summarize()? {}
        self.is_rule = self.summaries.iter().map(|summary| !summary.is_regular).collect();
        while self.split_unsafe_lexemes()? {}
        Some(())
    }

    /// One pass over the nodes. Gives whether it has learned anything.
    fn summarize(&mut self) -> Option<bool> {
        let mut has_changed = false;
        for (index, node) in self.grammar.nodes.iter().enumerate() {
            let mut summary = Summary::blank(true, matches!(node, Node::Sequence(_)));
            if let Node::Class(class) = node {
                summary.first = class.clone();
                summary.all = class.clone();
            }
            for &child in node.children() {
                match node {
                    Node::Sequence(_) => summary.then(&self.summaries[child]),
                    _ => summary.or(&self.summaries[child]),
                }
                self.spend(&summary.all)?;
                self.spend(&summary.first)?;
            }
            if let Node::Repeat { least, most, .. } = *node {
                summary.may_be_empty |= least == 0;
                if most != Some(1) && overlaps(&summary.further, &summary.first) {
                    summary.further = summary.all.clone();
                } else if most != Some(least) {
                    summary.further.union(&summary.first);
                }
            }
            // Only a lexeme needs it, and in a cycle it might never settle.
            if !summary.is_regular {
                summary.further = ClassUnicode::empty();
            }
            self.spend(&summary.all)?;
            has_changed |= summary != self.summaries[index];
            self.summaries[index] = summary;
        }
        Some(has_changed)
    }

    /// For the root and each node that a rule names, the characters that may come after it.
    fn followers(&mut self) -> Option<Vec<Option<ClassUnicode>>> {
        let mut followers = vec![None; self.grammar.nodes.len()];
        self.fuel = self.fuel.checked_sub(followers.len())?;
        let mut pending = vec![(self.grammar.root, ClassUnicode::empty())];
        while let Some((index, mut after)) = pending.pop() {
            followers[index].iter().for_each(|known| after.union(known));
            self.spend(&after)?;
            if followers[index].replace(after.clone()).as_ref() == Some(&after) || !self.is_rule[index] {
                continue;
            }
            let node = &self.grammar.nodes[index];
            if matches!(node, Node::Repeat { most, .. } if *most != Some(1)) {
                after.union(&self.summaries[index].first);
            }
            for &child in node.children().iter().rev() {
                self.spend(&after)?;
                pending.push((child, after.clone()));
                if let Node::Sequence(_) = node {
                    let Summary { may_be_empty, first, .. } = &self.summaries[child];
                    if *may_be_empty { after.union(first) } else { after = first.clone() }
                }
            }
        }
        Some(followers)
    }

    /// Makes a rule of each lexeme that could take what follows it, or that starts as another may. Gives whether there was one.
    fn split_unsafe_lexemes(&mut self) -> Option<bool> {
        let followers = self.followers()?.into_iter().enumerate();
        let lexemes = followers.filter_map(|(index, after)| Some((index, after?)));
        let lexemes = Vec::from_iter(lexemes.filter(|(index, _)| !self.is_rule[*index]));
        let mut starts = ClassUnicode::empty();
        let mut shared_starts = ClassUnicode::empty();
        for (index, _) in &lexemes {
            shared_starts.union(&overlap(&starts, &self.summaries[*index].first));
            starts.union(&self.summaries[*index].first);
            self.spend(&starts)?;
            self.spend(&shared_starts)?;
        }
        let mut has_split = false;
        for (index, after) in lexemes {
            let Summary { first, further, .. } = &self.summaries[index];
            let is_safe = !overlaps(first, &shared_starts) && !overlaps(further, &after);
            if !is_safe && !matches!(self.grammar.nodes[index], Node::Class(_)) {
                self.is_rule[index] = true;
                has_split = true;
            }
        }
        Some(has_split)
    }
}
