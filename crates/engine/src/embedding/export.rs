//! What `runtime/standalone/embedding.c` needs to know of a model. Texts are written as numbers, so they stay texts.

use anyhow::Result;
use kerncast_ir::Embedding;
use kerncast_text::{Frame, Text};

use super::{EmbedOptions, Framing};
use crate::Compilation;

/// With one more, since an array of C cannot be empty.
fn array<T: ToString>(ty: &str, items: &[T]) -> String {
    let items: String = items.iter().map(|item| item.to_string() + ", ").collect();
    format!("(const {ty}[]){{{items}0}}")
}

fn string(text: &str) -> String {
    format!("(const char *){}", array("uint8_t", text.as_bytes()))
}

fn initialiser(name: Option<&str>, frame: &Frame) -> String {
    let tokens = |ids: &[u32]| format!("{{{}, {}}}", array("uint32_t", ids), ids.len());
    let optional = |text: Option<&str>| text.map_or("NULL".into(), string);
    let Frame { before, lead, between, middle, after, has_types, prompt_tokens } = frame;
    let texts = [optional(name), string(lead), optional(middle.as_deref())].join(", ");
    let runs = [before, between, after].map(|ids| tokens(ids)).join(", ");
    format!("{{{texts}, {runs}, {has_types}, {prompt_tokens}}}, ")
}

/// Nothing, for another kind of model. The first frame is that of the default prompt.
pub(crate) fn frames_in_c(compilation: &Compilation, text: &Text) -> Result<String> {
    let model = &compilation.lowered.model;
    let Some(embedding) = &model.embedding else { return Ok(String::new()) };
    let mut frames = String::new();
    for prompt_name in [None].into_iter().chain(embedding.prompts.keys().map(Some)) {
        let options = EmbedOptions { prompt_name: prompt_name.cloned(), ..EmbedOptions::default() };
        frames += &initialiser(options.prompt_name.as_deref(), &Framing::new(compilation, text, &options)?.frame);
    }
    let dimensions = embedding.dimensions.unwrap_or(Embedding::sizes(model)?.width);
    let Embedding { scores_pairs, normalizes, .. } = embedding;
    Ok(format!(
        "#include <stdbool.h>\n#define KC_FRAMES {frames}\n\
         enum {{ KC_DIMENSIONS = {dimensions}, KC_SCORES_PAIRS = {scores_pairs}, KC_NORMALIZES = {normalizes} }};\n"
    ))
}
