//! Reads a request for embeddings or for a ranking.

use anyhow::{Context, Result, anyhow, bail, ensure};
use kerncast_engine::{EmbedOptions, EmbeddingInput, EmbeddingModel, Framing};
use kerncast_error::ErrorKind;
use serde_json::Value;

use crate::request::{Fields, JsonReader};

/// As at OpenAI.
const MAX_INPUTS: usize = 2048;
const MAX_TOKENS: usize = 1 << 20;

/// How to answer.
pub enum Form {
    Vectors {
        in_base64: bool,
    },
    /// With the `documents` if they are to be returned.
    Ranking {
        top: usize,
        documents: Option<Vec<String>>,
    },
}

pub struct Request {
    pub inputs: Vec<EmbeddingInput>,
    pub form: Form,
}

/// Stops at the first input that fails, or that takes the request over its limit.
fn inputs<T>(
    name: &str,
    items: &[T],
    make: impl Fn(&T) -> kerncast_error::Result<EmbeddingInput>,
) -> Result<Vec<EmbeddingInput>> {
    let count = items.len();
    ensure!((1..=MAX_INPUTS).contains(&count), "{name} has {count} items, and must have 1 to {MAX_INPUTS}");
    let mut tokens = 0;
    let each = |(index, item): (usize, &T)| {
        let input = make(item).map_err(|error| {
            let advice = if error.kind() == ErrorKind::ContextFull { "; \"truncate\": true cuts it" } else { "" };
            anyhow!("{name}[{index}]: {}{advice}", anyhow::Error::from(error).root_cause())
        })?;
        tokens += input.tokens.len();
        ensure!(tokens <= MAX_TOKENS, "the request has over {MAX_TOKENS} tokens, which is the limit");
        Ok(input)
    };
    items.iter().enumerate().map(each).collect()
}

fn text_or_tokens(framing: &Framing, item: &Value) -> kerncast_error::Result<EmbeddingInput> {
    if let Some(text) = item.as_str() {
        return framing.text(text);
    }
    let token = |id: &Value| u32::try_from(id.as_u64()?).ok();
    let tokens = item.as_array().and_then(|ids| ids.iter().map(token).collect());
    framing.tokens(tokens.context("it is neither a string nor a list of token ids")?)
}

fn embeddings(model: &EmbeddingModel, mut fields: Fields, options: EmbedOptions) -> Result<Request> {
    let options =
        EmbedOptions { dimensions: fields.get("dimensions")?, normalizes: fields.get("normalize")?, ..options };
    let in_base64 = match fields.get::<String>("encoding_format")?.as_deref() {
        None | Some("float") => false,
        Some("base64") => true,
        Some(_) => bail!("encoding_format must be float or base64"),
    };
    let items = match fields.required("input")? {
        Value::Array(items) if !items.first().is_some_and(Value::is_number) => items,
        one => vec![one],
    };
    let has_own_tokens = fields.get("own_tokens")?.unwrap_or(false);
    fields.finish("embeddings")?;
    ensure!(
        has_own_tokens || !items.iter().any(Value::is_array),
        "input has token ids, which may be another tokenizer's. Send text: in LangChain, give OpenAIEmbeddings \
         check_embedding_ctx_length=False. If they are this model's ids, add \"own_tokens\": true"
    );
    let has_prompt = options.prompt.is_some() || options.prompt_name.is_some();
    ensure!(!has_prompt || items.iter().all(Value::is_string), "a prompt cannot go before token ids");
    let framing = model.framing(&options)?;
    let inputs = inputs("input", &items, |item| text_or_tokens(&framing, item))?;
    Ok(Request { inputs, form: Form::Vectors { in_base64 } })
}

fn ranking(model: &EmbeddingModel, mut fields: Fields, options: EmbedOptions) -> Result<Request> {
    let query: String = fields.required("query")?;
    let text_of = |(path, document): (String, Value)| match document.as_str().or(document["text"].as_str()) {
        Some(text) => Ok(text.to_owned()),
        None => bail!("{path} must be a string, or an object with a string text"),
    };
    let documents: Vec<String> = fields.list("documents")?.into_iter().map(text_of).collect::<Result<_>>()?;
    let top = fields.get("top_n")?.unwrap_or(usize::MAX);
    ensure!(top > 0, "top_n must be at least 1");
    let returns_documents = fields.get("return_documents")?.unwrap_or(false);
    fields.finish("rerank")?;
    let framing = model.framing(&options)?;
    let inputs = inputs("documents", &documents, |document| framing.pair(&query, document))?;
    Ok(Request { inputs, form: Form::Ranking { top, documents: returns_documents.then_some(documents) } })
}

pub fn read(model: &EmbeddingModel, context: usize, body: Vec<u8>) -> Result<Request> {
    let body = JsonReader::new(MAX_TOKENS).parse(body)?.map_err(|error| anyhow!("the body is not JSON: {error}"))?;
    let mut fields = Fields::of_request(body)?;
    let options = EmbedOptions {
        prompt_name: fields.get("prompt_name")?,
        prompt: fields.get("prompt")?,
        truncates: fields.get("truncate")?.unwrap_or(false),
        max_tokens: Some(context),
        ..EmbedOptions::default()
    };
    if model.scores_pairs() { ranking(model, fields, options) } else { embeddings(model, fields, options) }
}
