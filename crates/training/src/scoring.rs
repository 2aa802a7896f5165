//! The tokens of a file of data that training would learn, for a caller that scores them.

use std::path::Path;

use anyhow::{Context, Result};
use kerncast_text::Text;

use crate::{
    chat::ChatEncoder,
    data_file,
    encoder::Encoder,
    examples::{Example, Fitted},
    rows::RowReader,
};

/// None of them is longer than `context` rows. Says on stderr which were cut.
pub fn examples_to_score(path: &Path, text: &Text, vocabulary: usize, context: usize) -> Result<Vec<Example>> {
    let rows = data_file::read(path, &RowReader { ignored: &[], is_raw: !text.has_chat_template() })?;
    let encoder = Encoder { text, chats: ChatEncoder { text, most_rows: context, remedy: None }, vocabulary };
    let encoded = encoder.encode(rows).with_context(|| path.display().to_string())?;
    let fitted = Fitted::new(encoded, context, &text.encode_prompt("")?);
    fitted.report_cuts(context);
    Ok(fitted.groups.concat())
}
