//! Tokens that take in the white space beside them. GGUF has no key for that, so its readers go by the model's name,
//! as `stripping.json` says. Other models get keys of our own.

use anyhow::{Context, Result};
use kerncast_checkpoint::gguf::{Metadata, Value};
use serde::Deserialize;

use crate::vocabulary::{Kind, Token};

pub(super) const LEFT: &str = "tokenizer.kerncast.lstrip_token_ids";
pub(super) const RIGHT: &str = "tokenizer.kerncast.rstrip_token_ids";
const NAME: &str = "general.name";

/// In a model with one of the names in its own, the special tokens strip on their right.
#[derive(Deserialize)]
struct ByName {
    names: Vec<String>,
    except: Vec<String>,
}

impl ByName {
    fn load() -> Result<Self> {
        Ok(serde_json::from_str(include_str!("stripping.json"))?)
    }

    fn strips(&self, token: &Token) -> bool {
        matches!(token.kind, Kind::Control | Kind::Added) && self.except.iter().all(|text| **text != *token.text)
    }
}

fn listed(metadata: &Metadata, key: &str, tokens: usize) -> Result<Vec<usize>> {
    let Some(list) = metadata.get(key) else { return Ok(Vec::new()) };
    let token_id = |id: &Value| usize::try_from(id.as_u64()?).ok().filter(|&id| id < tokens);
    let ids = list.as_array().and_then(|ids| ids.iter().map(token_id).collect());
    ids.with_context(|| format!("{key} is no list of token ids"))
}

pub(super) fn read(metadata: &Metadata, tokens: &mut [Token]) -> Result<()> {
    let rule = ByName::load()?;
    let name = metadata.get(NAME).and_then(Value::as_str).unwrap_or_default().to_lowercase();
    if rule.names.iter().any(|listed| name.contains(listed)) {
        tokens.iter_mut().for_each(|token| token.matching.rstrip = rule.strips(token));
    }
    listed(metadata, LEFT, tokens.len())?.into_iter().for_each(|id| tokens[id].matching.lstrip = true);
    listed(metadata, RIGHT, tokens.len())?.into_iter().for_each(|id| tokens[id].matching.rstrip = true);
    Ok(())
}

pub(super) fn write(tokens: &[Token]) -> Result<Vec<(&'static str, Value)>> {
    let ids_where = |holds: &dyn Fn(&Token) -> bool| -> Vec<Value> {
        (0..).zip(tokens).filter(|(_, token)| holds(token)).map(|(id, _)| Value::U32(id)).collect()
    };
    let left = ids_where(&|token| token.matching.lstrip);
    let right = ids_where(&|token| token.matching.rstrip);

    let rule = ByName::load()?;
    let has_exceptions = rule.except.iter().all(|text| tokens.iter().any(|token| *token.text == **text));
    if has_exceptions && left.is_empty() && !right.is_empty() && right == ids_where(&|token| rule.strips(token)) {
        return Ok(vec![(NAME, Value::String(rule.names[0].clone()))]);
    }
    let lists = [(LEFT, left), (RIGHT, right)].into_iter().filter(|(_, ids)| !ids.is_empty());
    Ok(lists.map(|(key, ids)| (key, Value::Array(ids))).collect())
}
