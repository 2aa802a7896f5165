//! SentencePiece joins the neighbours whose union scores highest. That is BPE with a merge for every such union.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::pipeline::{Pipeline, replaces};
use crate::vocabulary::{Index, Kind, Merge, SPACE_MARK, Token};

/// Finding a token's halves takes time quadratic in its length. SentencePiece itself stops at 512 characters.
const MAX_PIECE_BYTES: usize = 2048;

/// Where the tokenizer adds a space of its own.
pub(super) enum SpacePrefix {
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
                "pre_tokenizer": {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": scheme, "split": false}
            }),
        };
        description["model"] =
            json!({"type": "BPE", "byte_fallback": true, "fuse_unk": true, "unk_token": unknown_token});
        Pipeline::new(&description)
    }

    pub fn recognise(pipeline: &Pipeline) -> Result<SpacePrefix> {
        ensure!(pipeline.flag("byte_fallback"), "SentencePiece in GGUF needs byte_fallback");
        ensure!(!pipeline.flag("ignore_merges"), "SentencePiece in GGUF has no ignore_merges");
        let mut steps = ["normalizer", "piece_normalizer", "pre_tokenizer"].map(|stage| pipeline.stage(stage)).concat();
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

/// Every way to cut a token into two tokens, with the token that they make.
fn unions(tokens: &[Token], index: &Index) -> Vec<(Merge, usize)> {
    let joins = |token: &Token| matches!(token.kind, Kind::Ordinary | Kind::Added) && token.fallback_byte().is_none();
    let half = |text| index.get(text).filter(|&id| joins(&tokens[id as usize]));
    let mut unions = Vec::new();
    for (id, token) in
        tokens.iter().enumerate().filter(|(_, token)| joins(token) && token.text.len() <= MAX_PIECE_BYTES)
    {
        let cuts = token.text.char_indices().skip(1).map(|(at, _)| token.text.split_at(at));
        unions.extend(cuts.filter_map(|(left, right)| Some(([half(left)?, half(right)?], id))));
    }
    unions
}

pub(super) fn merges(tokens: &[Token], index: &Index, scores: &[f32]) -> Vec<Merge> {
    let mut unions = unions(tokens, index);
    // SentencePiece breaks ties leftmost first, so a run grows from the left: prefer the longer left half.
    let lengths = |merge: Merge| merge.map(|id| tokens[id as usize].text.len());
    unions.sort_by(|a, b| scores[b.1].total_cmp(&scores[a.1]).then_with(|| lengths(b.0).cmp(&lengths(a.0))));
    unions.into_iter().map(|(merge, _)| merge).collect()
}

/// The inverse of [`merges`]: a token scores by its earliest merge.
pub(super) fn scores(tokens: &[Token], merges: &[Merge]) -> Result<Vec<f32>> {
    let index = Index::new(tokens)?;
    let listed: HashSet<&Merge> = merges.iter().collect();
    let ordinary = |id: usize| tokens[id].kind == Kind::Ordinary;
    let unlisted = |(merge, id): &(Merge, usize)| {
        ordinary(*id) && merge.iter().all(|&half| ordinary(half as usize)) && !listed.contains(merge)
    };
    if let Some((merge, _)) = unions(tokens, &index).into_iter().find(unlisted) {
        let [left, right] = merge.map(|id| &tokens[id as usize].text);
        bail!("SentencePiece would merge {left:?} and {right:?}, and this tokenizer does not");
    }
    let mut scores = vec![-(merges.len() as f32); tokens.len()];
    for (rank, merge) in merges.iter().enumerate().rev() {
        if let Some(id) = index.get(&merge.map(|id| &*tokens[id as usize].text).concat()) {
            scores[id as usize] = -(rank as f32);
        }
    }
    Ok(scores)
}
