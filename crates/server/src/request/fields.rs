//! Each field of a request is read, known to have no effect, or refused by name.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::LazyLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

/// What `fields.json` says of the fields that nothing reads, in one kind of object.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Unread {
    /// Labels, hints for caches, and the parameters of samplers that cannot be turned on.
    no_effect: Vec<String>,
    /// Fields that are not implemented, with the values that ask for nothing.
    only: BTreeMap<String, Vec<Value>>,
    /// What a refusal suggests.
    instead: BTreeMap<String, String>,
}

static UNREAD: LazyLock<BTreeMap<String, Unread>> =
    LazyLock::new(|| serde_json::from_str(include_str!("fields.json")).expect("the table is well formed"));

/// The fields of an object that have not been read yet. Null is as good as absent.
pub struct Fields {
    /// Such as `messages[2].`
    prefix: String,
    unread: Map<String, Value>,
}

fn is_same(left: &Value, right: &Value) -> bool {
    left == right || (left.is_number() && left.as_f64() == right.as_f64())
}

impl Fields {
    pub fn of_request(body: Value) -> Result<Self> {
        let Value::Object(unread) = body else { bail!("the body is not a JSON object") };
        Ok(Self { prefix: String::new(), unread })
    }

    pub fn at(path: &str, value: Value) -> Result<Self> {
        let Value::Object(unread) = value else { bail!("{path} must be an object") };
        Ok(Self { prefix: format!("{path}."), unread })
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn value(&mut self, name: &str) -> Option<Value> {
        self.unread.shift_remove(name).filter(|value| !value.is_null())
    }

    pub fn get<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let read = self.value(name).map(serde_json::from_value).transpose();
        read.map_err(|error| anyhow!("{}: {error}", self.path(name)))
    }

    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.get(name)?.with_context(|| format!("{} is missing", self.path(name)))
    }

    pub fn number(&mut self, name: &str, range: RangeInclusive<f32>) -> Result<Option<f32>> {
        let number = self.get(name)?;
        let fits = number.is_none_or(|number| range.contains(&number));
        ensure!(fits, "{} must be from {} to {}", self.path(name), range.start(), range.end());
        Ok(number)
    }

    pub fn object(&mut self, name: &str) -> Result<Option<Fields>> {
        self.value(name).map(|value| Fields::at(&self.path(name), value)).transpose()
    }

    pub fn required_object(&mut self, name: &str) -> Result<Fields> {
        self.object(name)?.with_context(|| format!("{} is missing", self.path(name)))
    }

    /// The items of a list, each with its path.
    pub fn list(&mut self, name: &str) -> Result<Vec<(String, Value)>> {
        let path = self.path(name);
        match self.value(name) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => Ok(with_paths(&path, items)),
            Some(_) => bail!("{path} must be a list"),
        }
    }

    /// A list of objects. A string stands for one object, of this type and with that `text`.
    pub fn parts(&mut self, name: &str, text_type: &str) -> Result<Vec<Fields>> {
        if let Some(given @ Value::String(_)) = self.unread.get_mut(name) {
            *given = json!([{"type": text_type, "text": given.take()}]);
        }
        self.objects(name)
    }

    pub fn objects(&mut self, name: &str) -> Result<Vec<Fields>> {
        self.list(name)?.into_iter().map(|(path, item)| Fields::at(&path, item)).collect()
    }

    /// Looks at a field without reading it.
    pub fn peek(&self, name: &str) -> &Value {
        self.unread.get(name).unwrap_or(&Value::Null)
    }

    /// Refuses what is left, unless `fields.json` lets it pass in this kind of object.
    pub fn finish(self, kind: &str) -> Result<()> {
        let nothing = Unread::default();
        let known = UNREAD.get(kind).unwrap_or(&nothing);
        for (name, value) in &self.unread {
            let neutral = known.only.get(name);
            let is_neutral = neutral.is_some_and(|neutral| neutral.iter().any(|each| is_same(each, value)));
            if value.is_null() || is_neutral || known.no_effect.contains(name) {
                continue;
            }
            let path = self.path(name);
            match (known.instead.get(name), neutral) {
                (Some(instead), _) => bail!("{path} is not supported: use {instead}"),
                (None, Some(neutral)) => {
                    bail!("{path} can only be {}", Vec::from_iter(neutral.iter().map(Value::to_string)).join(" or "))
                }
                (None, None) => bail!("{path} is not supported, and might change the answer: leave it out"),
            }
        }
        Ok(())
    }
}

fn with_paths(path: &str, items: Vec<Value>) -> Vec<(String, Value)> {
    items.into_iter().enumerate().map(|(index, item)| (format!("{path}[{index}]"), item)).collect()
}
