//! Loads kernel maps into the registry.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use anyhow::{Error, Result, anyhow, bail};
use kerncast_ir::{DType, Threading};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::{
    schema::{Interface, Lifecycle, Map, Parameter},
    validate,
};

/// A file of a kernel folder.
#[derive(Clone, Debug)]
pub struct Document {
    /// Within the folder, with `/` between its parts.
    pub path: String,
    /// The name that messages use.
    pub origin: String,
    pub text: Arc<str>,
}

impl Document {
    pub const TRIAL_ENDING: &str = ".trial.json";

    /// What maps call this file, if it is a trial.
    pub fn trial_name(&self) -> Option<&str> {
        self.path.rsplit('/').next()?.strip_suffix(Self::TRIAL_ENDING)
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            anyhow!("{}:{}: {}", self.origin, self.line_at(error.span().map_or(0, |span| span.start)), error.message())
        })
    }

    /// `file:line` of a dotted TOML key, in which numbers index arrays, or of as much of it as exists.
    pub fn locate(&self, key: &str) -> String {
        format!("{}:{}", self.origin, self.line_of(key))
    }

    pub fn line_of(&self, key: &str) -> usize {
        let root = DeValue::Table(DeTable::parse(&self.text).map(|table| table.into_inner()).unwrap_or_default());
        let (mut value, mut offset) = (&root, 0);
        for part in key.split('.') {
            let Some(inner) = part.parse::<usize>().map_or_else(|_| value.get(part), |index| value.get(index)) else {
                break;
            };
            (value, offset) = (inner.get_ref(), inner.span().start);
        }
        self.line_at(offset)
    }

    pub fn error(&self, key: &str, message: impl Display) -> Error {
        anyhow!("{}: {message}", self.locate(key))
    }
}

/// A validated map with its interface.
#[derive(Clone, Debug)]
pub struct Provider {
    pub map: Map,
    pub interface: Arc<Interface>,
    pub document: Document,
}

impl Provider {
    pub fn id(&self) -> &str {
        &self.map.id
    }

    pub fn is_fusion(&self) -> bool {
        self.interface.computes.len() > 1
    }

    /// The trials that show it working in a phase.
    pub fn evidence(&self, phase: &str) -> &[String] {
        self.map.evidence.get(phase).map_or(&[], Vec::as_slice)
    }

    pub fn dtypes(&self, port: &str) -> &[DType] {
        self.map.provides.dtypes.get(port).unwrap_or(&self.interface.ports[port].dtypes)
    }

    /// The call ABI, but for the `kc_work *` that ends a parallel provider's.
    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.interface.call.iter().chain(&self.map.implementation.call)
    }

    /// The C declaration. It is compiled with the definition, so the two cannot disagree.
    pub fn declaration(&self) -> String {
        let work = (self.map.execution.threading == Threading::Parallel).then_some("kc_work *");
        let types: Vec<&str> = self.parameters().map(|parameter| parameter.ty.as_str()).chain(work).collect();
        format!("void {}({});", self.map.implementation.symbol, types.join(", "))
    }

    /// The C files, by their paths in the kernel folder.
    pub fn sources(&self) -> impl Iterator<Item = String> {
        let folder = &self.document.path[..self.document.path.rfind('/').map_or(0, |slash| slash + 1)];
        self.map.implementation.sources.iter().map(move |source| format!("{folder}{source}"))
    }
}

/// The catalog of providers, in the order of their ids.
#[derive(Clone, Debug)]
pub struct Registry {
    providers: Vec<Arc<Provider>>,
    trials: BTreeMap<String, Document>,
}

impl Registry {
    pub fn load(documents: &[Document]) -> Result<Self> {
        let (interface_files, map_files): (Vec<_>, Vec<_>) = (documents.iter())
            .filter(|document| document.path.ends_with(".toml"))
            .partition(|document| document.path.ends_with(".interface.toml"));
        let mut interfaces = BTreeMap::new();
        for document in interface_files {
            let interface: Interface = document.parse()?;
            validate::interface(&interface, document)?;
            if let Some((_, other)) = interfaces.insert(interface.id.clone(), (Arc::new(interface), document)) {
                return Err(document.error("id", format!("this id is taken by {}", other.locate("id"))));
            }
        }
        let mut providers = BTreeMap::<String, Arc<Provider>>::new();
        for document in map_files {
            let map: Map = document.parse()?;
            let Some((interface, _)) = interfaces.get(&map.interface) else {
                return Err(document.error("interface", format!("there is no interface {:?}", map.interface)));
            };
            let provider = Provider { interface: interface.clone(), map, document: document.clone() };
            validate::provider(&provider, documents)?;
            let symbol = &provider.map.implementation.symbol;
            if let Some(other) = providers.values().find(|other| other.map.implementation.symbol == *symbol) {
                return Err(document.error("impl.symbol", format!("{symbol} is taken by {}", other.document.origin)));
            }
            if let Some(other) = providers.insert(provider.map.id.clone(), Arc::new(provider)) {
                return Err(document.error("id", format!("this id is taken by {}", other.document.locate("id"))));
            }
        }
        let mut trials = BTreeMap::new();
        for (name, document) in documents.iter().filter_map(|document| Some((document.trial_name()?, document))) {
            if let Some(other) = trials.insert(name.to_owned(), document.clone()) {
                bail!("{}: this trial's name is taken by {}", document.origin, other.origin);
            }
        }
        Ok(Self { providers: providers.into_values().collect(), trials })
    }

    /// The registry as it would be with one provider promoted above all others, and no fusion to hide it. An audit
    /// tries a provider that way when it is not the one that a model would get.
    pub fn favouring(&self, favoured: &Provider) -> Self {
        let computes =
            |provider: &Provider, name: &String| provider.interface.computes.iter().any(|step| step.operation == *name);
        let hides = |other: &Provider| {
            other.is_fusion() && favoured.interface.computes.iter().any(|step| computes(other, &step.operation))
        };
        let mut promoted = favoured.clone();
        (promoted.map.selection.lifecycle, promoted.map.selection.priority) = (Lifecycle::Production, i32::MAX);
        let providers = self.providers.iter().filter_map(|other| match other.id() == favoured.id() {
            true => Some(Arc::new(promoted.clone())),
            false => (!hides(other)).then(|| other.clone()),
        });
        Self { providers: providers.collect(), trials: self.trials.clone() }
    }

    pub fn trials(&self) -> &BTreeMap<String, Document> {
        &self.trials
    }

    pub fn providers(&self) -> &[Arc<Provider>] {
        &self.providers
    }

    pub fn provider(&self, id: &str) -> Option<&Arc<Provider>> {
        self.providers.iter().find(|provider| provider.id() == id)
    }
}
