//! Tokens with a mark on those that are learned, and how they are cut to fit a context.

use crate::data_file::Place;

#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    pub tokens: Vec<u32>,
    pub is_trained: Vec<bool>,
}

impl Example {
    /// What `tokens` has beyond the prompt is learned.
    pub fn continuing(prompt: &[u32], tokens: Vec<u32>) -> Self {
        let shared = prompt.iter().zip(&tokens).take_while(|(left, right)| left == right).count();
        let first = shared.max(1);
        Self { is_trained: (0..tokens.len()).map(|at| at >= first).collect(), tokens }
    }

    pub fn rows(&self) -> usize {
        self.tokens.len() - 1
    }

    pub fn trained_tokens(&self) -> usize {
        self.is_trained.iter().filter(|&&is_trained| is_trained).count()
    }

    /// Whether all of `earlier` is in this one's prompt.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.tokens.starts_with(&earlier.tokens) && !self.is_trained[..earlier.tokens.len()].contains(&true)
    }

    pub fn truncate(&mut self, length: usize) {
        self.tokens.truncate(length);
        self.is_trained.truncate(length);
    }
}

/// A row's tokens, before the context is known.
#[derive(Debug, PartialEq)]
pub enum Encoded {
    Document(Vec<u32>),
    /// One for the whole chat, unless its template rewrites earlier turns.
    Turns {
        examples: Vec<Example>,
        is_whole: bool,
    },
}

impl Encoded {
    /// The context that would cut nothing off, if more than any will do.
    pub fn rows_needed(&self) -> usize {
        let Self::Turns { examples, .. } = self else { return 0 };
        examples.iter().map(Example::rows).max().unwrap_or(0)
    }
}

/// Examples of at most a context of rows each.
#[derive(Default)]
pub struct Fitted {
    /// Those of one chat stay together.
    pub groups: Vec<Vec<Example>>,
    /// Rows that lost some of their trained tokens, and rows that lost all.
    pub shortened: Vec<Place>,
    pub dropped: Vec<Place>,
}

impl Fitted {
    /// A document goes on in further examples. Each starts with the `opening` of a prompt, or else the token before it.
    pub fn new(rows: Vec<(Place, Encoded)>, context: usize, opening: &[u32]) -> Self {
        let mut fitted = Self::default();
        for (place, encoded) in rows {
            match encoded {
                Encoded::Document(tokens) => {
                    let lead = opening.len().max(1);
                    for start in (lead..tokens.len()).step_by((context + 1).saturating_sub(lead).max(1)) {
                        let before = if opening.is_empty() { &tokens[start - 1..start] } else { opening };
                        let own = before.iter().chain(&tokens[start..]).take(context + 1).copied().collect();
                        fitted.groups.push(vec![Example::continuing(before, own)]);
                    }
                }
                Encoded::Turns { examples, is_whole } => {
                    let is_whole = is_whole && examples.iter().all(|example| example.tokens.len() <= context + 1);
                    let kept = examples.into_iter().filter_map(|mut example| {
                        example.truncate(context + 1);
                        let last = example.is_trained.iter().rposition(|&is_trained| is_trained)?;
                        example.truncate(last + 1);
                        Some(example)
                    });
                    let kept: Vec<Example> = kept.collect();
                    if kept.is_empty() {
                        fitted.dropped.push(place);
                        continue;
                    }
                    fitted.shortened.extend((!is_whole).then_some(place));
                    fitted.groups.push(kept);
                }
            }
        }
        fitted
    }

    pub fn report_cuts(&self, context: usize) {
        for (places, what) in
            [(&self.dropped, "left out, with all trained tokens cut off"), (&self.shortened, "cut short")]
        {
            let Some(first) = places.first() else { continue };
            let count = if places.len() == 1 { "1 example".into() } else { format!("{} examples", places.len()) };
            eprintln!("{count} {what} at {context} tokens, the first at {first}. --context sets that limit.");
        }
    }

    pub fn hash(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for group in &self.groups {
            for Example { tokens, is_trained } in group {
                hasher.update(bytemuck::cast_slice(&[group.len() as u64, tokens.len() as u64]));
                hasher.update(bytemuck::cast_slice(tokens)).update(bytemuck::cast_slice(is_trained));
            }
        }
        hasher.finalize().to_string()
    }
}
