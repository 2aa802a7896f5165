//! Holds an answer to a JSON schema.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};
use kerncast_text::Text;
use llguidance::{
    Matcher, ParserFactory,
    api::TopLevelGrammar,
    toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie},
};
use serde_json::{Value, json};

/// Built by the first request that needs it.
#[derive(Default)]
pub struct Grammars(OnceLock<Result<ParserFactory>>);

fn factory(text: &Text, vocabulary: usize) -> Result<ParserFactory> {
    let end = text.end_tokens().iter().find(|&&token| (token as usize) < vocabulary);
    let info = TokRxInfo::new(vocabulary as u32, *end.context("this model has no end token, so it cannot end JSON")?);
    let spelling = |token: u32| match text.bytes_of(token) {
        bytes if bytes.is_empty() => [&[TokTrie::SPECIAL_TOKEN_MARKER], format!("<[{token}]>").as_bytes()].concat(),
        bytes => bytes,
    };
    let spellings: Vec<Vec<u8>> = (0..vocabulary as u32).map(spelling).collect();
    let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(TokTrie::from(&info, &spellings)));
    let mut factory = ParserFactory::new_simple(&tokens)?;
    factory.quiet();
    Ok(factory)
}

impl Grammars {
    /// A `$ref` to another document is an error: nothing is fetched.
    pub fn matcher(&self, text: &Text, vocabulary: usize, mut schema: Value) -> Result<Matcher> {
        let factory = self.0.get_or_init(|| factory(text, vocabulary)).as_ref().map_err(|error| anyhow!("{error}"))?;
        // A model that may write any amount of white space sometimes writes nothing else.
        let spacing = json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "});
        schema.as_object_mut().context("a schema must be an object")?.insert("x-guidance".into(), spacing);
        let parser = factory.create_parser(TopLevelGrammar::from_json_schema(schema));
        Ok(Matcher::new(Ok(parser.map_err(|error| anyhow!("the schema is not supported: {error:#}"))?)))
    }
}
