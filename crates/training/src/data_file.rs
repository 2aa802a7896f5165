//! The layout of a file of training data: plain text, JSON Lines, or one JSON array.

use std::{fmt, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use kerncast_checkpoint::read_text;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::rows::{Row, RowReader};

pub const JSON_ENDINGS: [&str; 3] = ["jsonl", "ndjson", "json"];
const AS_PLAIN_TEXT: &str = r#"the file looks like JSON (to learn it as plain text, put it in a row {"text": "..."})"#;

/// Where a row is in its file, counted from 1.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Line(usize),
    Item(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(out, "line {number}"),
            Self::Item(number) => write!(out, "item {number}"),
        }
    }
}

pub fn read(path: &Path, reader: &RowReader) -> Result<Vec<(Place, Row)>> {
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    ensure!(
        !["csv", "tsv", "parquet", "arrow", "gz", "zst", "zip"].contains(&&*ending),
        "{}: training data is plain text or JSON Lines, not {ending}",
        path.display()
    );
    parse(read_text(path)?, &ending, reader).with_context(|| path.display().to_string())
}

fn parse(mut content: String, ending: &str, reader: &RowReader) -> Result<Vec<(Place, Row)>> {
    if content.contains('\r') {
        content = content.replace("\r\n", "\n").replace('\r', "\n");
    }
    ensure!(!content.trim().is_empty(), "the file holds no text");
    let is_named_json = JSON_ENDINGS.contains(&ending);
    if !is_named_json && !looks_like_json(&content) {
        return Ok(vec![(Place::Line(1), Row::Text(content.trim_matches('\n').to_owned()))]);
    }
    let rows = if content.trim_start().starts_with('[') { array(&content, reader) } else { lines(&content, reader) };
    match rows {
        Err(error) if !is_named_json => Err(anyhow!("{error:#}; {AS_PLAIN_TEXT}")),
        rows => rows,
    }
}

/// Damaged JSON counts, such as rows under a title or in Python's quotes: it is to be refused, not learned as prose.
fn looks_like_json(content: &str) -> bool {
    let opens_object = |text: &str| {
        let text = text.trim_start_matches(|symbol: char| symbol == '[' || symbol.is_whitespace());
        text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '\'']))
    };
    let is_field = |line: &str| line.trim_start().starts_with('"') && line.contains("\":");
    let is_punctuation = |line: &str| line.trim().chars().all(|symbol| "[]{},".contains(symbol));
    let lines = || filled_lines(content).map(|(_, line)| line).filter(|line| !is_punctuation(line));
    opens_object(content)
        || 2 * lines().filter(|line| opens_object(line) || is_field(line)).count() >= lines().count()
        || serde_json::from_str::<Vec<IgnoredAny>>(content).is_ok()
}

fn filled_lines(content: &str) -> impl Iterator<Item = (Place, &str)> {
    // Files that were joined have a byte-order mark at each seam.
    let lines = content.lines().map(|line| line.trim_start_matches('\u{feff}'));
    (1..).map(Place::Line).zip(lines).filter(|(_, line)| !line.trim().is_empty())
}

fn array(content: &str, reader: &RowReader) -> Result<Vec<(Place, Row)>> {
    let items: Vec<Value> = serde_json::from_str(content).context("this is not one valid JSON array")?;
    let placed = (1..).map(Place::Item).zip(items);
    placed.map(|(place, item)| Ok((place, reader.row(item).context(place)?))).collect()
}

fn lines(content: &str, reader: &RowReader) -> Result<Vec<(Place, Row)>> {
    let row = |line| match serde_json::from_str(line) {
        Ok(json) => reader.row(json),
        Err(error) => Err(anyhow!("this is not valid JSON: {}", error.to_string().replace("line 1 column", "column"))),
    };
    filled_lines(content).map(|(place, line)| Ok((place, row(line).context(place)?))).collect()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const READER: RowReader = RowReader { ignored: &[], is_raw: false };
    const CHAT: &str = r#"{"messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]}"#;

    fn rows(content: &str, ending: &str) -> Vec<Row> {
        parse(content.into(), ending, &READER).unwrap().into_iter().map(|(_, row)| row).collect()
    }

    #[test]
    fn json_is_read_as_rows_under_any_name_and_prose_as_prose() {
        for content in [format!("[\n{CHAT}\n]"), format!("\r\n  \r\n\u{feff}{CHAT}\r\n\r\n")] {
            for ending in ["json", "txt", ""] {
                assert_eq!(rows(&content, ending), rows(CHAT, "jsonl"), "{content}");
            }
        }
        for prose in ["{braces}\nand more", "[1] A note", "[[Link]]\nand more", "It takes\n{\"a\": 1}\nas its body."] {
            assert_eq!(rows(&prose.replace('\n', "\r\n"), "txt"), [Row::Text(prose.into())]);
        }
    }

    #[test]
    fn damaged_json_is_never_prose() {
        for (content, place) in [
            (format!("My chats\n{CHAT}\n{CHAT}"), "line 1"),
            (format!("```json\n{:#}\n```", serde_json::from_str::<Value>(CHAT).unwrap()), "line 1"),
            (CHAT.replace('"', "'"), "line 1"),
            (format!("[\n{CHAT},\n]"), "line 3"),
            (r#"["one", "two"]"#.into(), "item 1"),
        ] {
            let error = parse(content, "txt", &READER).unwrap_err().to_string();
            assert!(error.contains(place) && error.contains(AS_PLAIN_TEXT), "{error}");
        }
    }

    #[test]
    fn a_damaged_row_is_read_or_named_by_its_line() {
        let mut random = StdRng::seed_from_u64(8);
        let refused = (0..2000).filter_map(|_| {
            let (mut damaged, start) = (CHAT.to_owned(), random.random_range(0..CHAT.len() - 8));
            let patch = ["", "null", "\"", "[", "{}", "7", ","][random.random_range(0..7)];
            damaged.replace_range(start..start + random.random_range(0..8), patch);
            parse(format!("{CHAT}\n\n{damaged}\n{CHAT}"), "jsonl", &READER).err()
        });
        assert!(refused.inspect(|error| assert_eq!(error.to_string(), "line 3")).count() > 1000);
    }
}
