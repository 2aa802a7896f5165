//! SentencePiece joins the neighbours whose union scores highest. That is BPE with a merge for every such union.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::pipeline::{Pipeline, replaces};
use crate::vocabulary::{Kind, Merge, SPACE_MARK, Token, Vocabulary};

/// Finding a token's halves takes time quadratic in its length. SentencePiece itself stops at 512 characters.
const MAX_PIECE_BYTES: usize = 2048;

/// Where the tokenizer adds a space of its own.
pub(crate) enum SpacePrefix {
    Never,
    /// At the start and after every added token.
    Always,
    /// Only where there is no space yet, and by the `first` or `always` scheme of the `Metaspace` step.
    Metaspace(String),
}

impl SpacePrefix {
    pub fn pipeline(&self, unknown_token: Option<&str>) -> Result<Pipeline> {
        let mark_spaces = json!({"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK});
        let prepend = json!({"type": "Prepend", "prepend": SPACE_MARK});
        let mut description = match self {
            SpacePrefix::Never => json!({"normalizer": mark_spaces}),
            SpacePrefix::Always => json!({"normalizer": {"type": "Sequence", "normalizers": [prepend, mark_spaces]}}),
            SpacePrefix::Metaspace(scheme) => json!({
                "pre_tokenizer": {
                    "type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": scheme, "split": false
                }
            }),
        };
        description["model"] =
            json!({"type": "BPE", "byte_fallback": true, "fuse_unk": true, "unk_token": unknown_token});
        Pipeline::new(&description)
    }

    pub fn recognise(pipeline: &Pipeline) -> Result<SpacePrefix> {
        ensure!(pipeline.flag("byte_fallback"), "SentencePiece in GGUF needs byte_fallback");
        ensure!(!pipeline.flag("ignore_merges"), "SentencePiece in GGUF has no ignore_merges");
        let mut steps = pipeline.steps_before_words();
        // By then no space is left to split at.
        steps.pop_if(|step| step["type"] == "Split" && step["pattern"]["String"] == " " && step["invert"] != true);
        let marks_spaces = |step: &Value| replaces(step, " ", SPACE_MARK);
        Ok(match steps[..] {
            [step] if marks_spaces(step) => SpacePrefix::Never,
            [first, step] if first["type"] == "Prepend" && first["prepend"] == SPACE_MARK && marks_spaces(step) => {
                SpacePrefix::Always
            }
            [step] if step["replacement"] == SPACE_MARK && step["whitespace_match"] == "only_space" => {
                match step["prepend"].as_str() {
                    Some("never") | None => SpacePrefix::Never,
                    Some(scheme) => SpacePrefix::Metaspace(scheme.to_owned()),
                }
            }
            _ => bail!("GGUF has no known name for the pre-tokenizer {}", json!(steps)),
        })
    }
}

/// A merge for every way to cut a token into two tokens.
fn unions(vocabulary: &Vocabulary, rank: impl Fn(u32) -> u32) -> Vec<Merge> {
    let joins = |token: &Token| {
        matches!(token.kind, Kind::Ordinary | Kind::Added)
            && token.fallback_byte().is_none()
            && token.text.len() <= MAX_PIECE_BYTES
    };
    let half = |text| vocabulary.id_of(text).filter(|&id| joins(&vocabulary.tokens[id as usize]));
    let mut unions = Vec::new();
    for (joined, token) in (0..).zip(&vocabulary.tokens).filter(|(_, token)| joins(token)) {
        let rank = rank(joined);
        let cuts = token.text.char_indices().skip(1).map(|(at, _)| token.text.split_at(at));
        unions.extend(cuts.filter_map(|(left, right)| Some(Merge { pair: [half(left)?, half(right)?], joined, rank })));
    }
    unions
}

/// Equal scores share a rank, so that the leftmost of them goes first.
pub(super) fn merges(vocabulary: &Vocabulary, scores: &[f64]) -> Vec<Merge> {
    let mut descending = scores.to_vec();
    descending.sort_by(|a, b| b.total_cmp(a));
    unions(vocabulary, |id| descending.partition_point(|&score| score > scores[id as usize]) as u32)
}

/// The inverse of [`merges`], for `rows` tokens: each scores by its earliest merge.
pub(super) fn scores(vocabulary: &Vocabulary, merges: &[Merge], rows: usize) -> Result<Vec<f32>> {
    let listed: HashSet<[u32; 2]> = merges.iter().map(|merge| merge.pair).collect();
    let ordinary = |id: u32| vocabulary.tokens[id as usize].kind == Kind::Ordinary;
    let unlisted =
        |merge: &Merge| ordinary(merge.joined) && merge.pair.into_iter().all(ordinary) && !listed.contains(&merge.pair);
    if let Some(merge) = unions(vocabulary, |_| 0).into_iter().find(unlisted) {
        let [left, right] = merge.pair.map(|id| &vocabulary.tokens[id as usize].text);
        bail!("SentencePiece would merge {left:?} and {right:?}, and this tokenizer does not");
    }
    let mut scores = vec![-(merges.len() as f32); rows];
    for merge in merges.iter().rev() {
        scores[merge.joined as usize] = -(merge.rank as f32);
    }
    Ok(scores)
}
