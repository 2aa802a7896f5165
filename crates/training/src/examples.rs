//! Turns rows of data into tokens, and says which of them are learned.

use anyhow::{Context, Result, ensure};
use kerncast_text::{ChatOptions, Message, Text};
use rayon::prelude::*;

use crate::rows::{Chat, Place, Row};

/// What a chat template is told the date is, so that a run does not depend on its day.
const DATE: jiff::civil::DateTime = jiff::civil::datetime(2025, 1, 1, 12, 0, 0, 0);

#[derive(Clone, Debug)]
pub struct Example {
    pub tokens: Vec<u32>,
    pub is_trained: Vec<bool>,
}

impl Example {
    pub fn rows(&self) -> usize {
        self.tokens.len() - 1
    }
}

/// A row's tokens, before the context is known.
pub enum Encoded {
    Document(Vec<u32>),
    /// One for the whole chat, unless its template rewrites earlier turns.
    Turns {
        examples: Vec<Example>,
        is_whole: bool,
    },
}

pub struct Encoder<'a> {
    pub text: &'a Text,
    pub raw: bool,
    pub vocabulary: usize,
    /// Turns that start past this many tokens are not looked at.
    pub most_rows: usize,
}

fn shared_length(left: &[u32], right: &[u32]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}

/// What `tokens` has beyond the prompt is learned.
fn continuing(prompt: &[u32], tokens: Vec<u32>) -> Example {
    let first = shared_length(prompt, &tokens).max(1);
    Example { is_trained: (0..tokens.len()).map(|at| at >= first).collect(), tokens }
}

impl Encoder<'_> {
    pub fn encode(&self, rows: &[(Place, Row)]) -> Result<Vec<(Place, Encoded)>> {
        let all = rows.par_iter().map(|(place, row)| Ok((*place, self.row(row).context(*place)?)));
        // In order, so that the first bad row is the one that is named.
        all.collect::<Vec<Result<_>>>().into_iter().collect()
    }

    fn checked(&self, tokens: Vec<u32>) -> Result<Vec<u32>> {
        let outside = tokens.iter().find(|&&token| token as usize >= self.vocabulary);
        ensure!(outside.is_none(), "the token {} is outside the model's vocabulary", outside.unwrap_or(&0));
        Ok(tokens)
    }

    fn ended(&self, text: &str) -> Result<Vec<u32>> {
        let mut tokens = self.text.encode_prompt(text)?;
        let end = self.text.end_of_text().filter(|end| tokens.last() != Some(end));
        tokens.extend(end);
        self.checked(tokens)
    }

    fn row(&self, row: &Row) -> Result<Encoded> {
        match row {
            Row::Text(text) if text.trim().is_empty() => Ok(Encoded::Document(Vec::new())),
            Row::Text(text) => self.ended(text).map(Encoded::Document),
            Row::Completion { prompt, completion } if self.raw || !self.text.has_chat_template() => {
                let example =
                    continuing(&self.text.encode_prompt(prompt)?, self.ended(&format!("{prompt}{completion}"))?);
                Ok(Encoded::Turns { examples: vec![example], is_whole: true })
            }
            Row::Completion { prompt, completion } => {
                let messages = vec![Message::new("user", prompt), Message::new("assistant", completion)];
                self.chat(&Chat { messages, trained: vec![1], variables: Default::default() })
            }
            Row::Chat(chat) => self.chat(chat),
        }
    }

    /// Each answer is learned after the very tokens that would prompt it, up to the token that ends it.
    fn chat(&self, Chat { messages, trained, variables }: &Chat) -> Result<Encoded> {
        let prompting = ChatOptions { date: Some(DATE), variables: variables.clone() };
        let mut finished = prompting.clone();
        finished.variables.insert("add_generation_prompt".into(), false.into());
        let mut examples: Vec<Example> = Vec::new();
        for &turn in trained {
            let prompt = self.text.encode_chat(&messages[..turn], &prompting)?;
            if prompt.len() > self.most_rows {
                return Ok(Encoded::Turns { examples, is_whole: false });
            }
            let mut example = continuing(&prompt, self.checked(self.text.encode_chat(&messages[..=turn], &finished)?)?);
            let ends = |at: &usize| example.is_trained[*at] && self.text.end_tokens().contains(&example.tokens[*at]);
            let length = (0..example.tokens.len()).rfind(ends).map_or(example.tokens.len(), |last| last + 1);
            example.tokens.truncate(length);
            example.is_trained.truncate(length);
            ensure!(example.is_trained.contains(&true), "the chat template leaves out message {}", turn + 1);
            if let Some(earlier) = examples.pop_if(|earlier| example.tokens.starts_with(&earlier.tokens)) {
                example.is_trained.iter_mut().zip(earlier.is_trained).for_each(|(own, earlier)| *own |= earlier);
            }
            examples.push(example);
        }
        Ok(Encoded::Turns { examples, is_whole: true })
    }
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
                        fitted.groups.push(vec![continuing(before, own)]);
                    }
                }
                Encoded::Turns { examples, is_whole } => {
                    let is_whole = is_whole && examples.iter().all(|example| example.tokens.len() <= context + 1);
                    let kept = examples.into_iter().filter_map(|Example { mut tokens, mut is_trained }| {
                        let length = 1 + is_trained[..tokens.len().min(context + 1)].iter().rposition(|&is| is)?;
                        tokens.truncate(length);
                        is_trained.truncate(length);
                        Some(Example { tokens, is_trained })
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
