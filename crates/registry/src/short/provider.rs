//! A provider in the short form.

use std::{collections::BTreeMap, num::NonZeroUsize, sync::Arc};

use anyhow::{Result, ensure};
use kerncast_ir::Threading;
use kerncast_quant::Format;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::interface::{call, dtypes};
use crate::{
    Document, Formula, Provider, Target, formats,
    partition::WordsOrPartition,
    schema::{self, Execution, Implementation, Interface, Lifecycle, Map, Numerics, Provides, Selection},
};

const FORMAT: &str = "{format}";
const BLOCK: &str = "{block}";

/// What one C function offers.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ShortProvider {
    /// By default the provider's id with `.v1`.
    interface: Option<String>,
    /// Weight formats, or all that are `quantized` or `float`. An entry of `contracts`, `dtypes` or `evidence` with
    /// `{format}` or `{block}` in it is repeated for each, with its name and the length of its blocks.
    #[serde(default)]
    formats: Vec<String>,
    /// At least one for each operation. By default the one that has the interface's id.
    contracts: Option<Vec<String>>,
    /// Where one function has several contracts for an operation, the C constant that selects each.
    #[serde(default)]
    selectors: BTreeMap<String, String>,
    /// The C type of those constants.
    selector_type: Option<String>,
    /// `rows` by default.
    batching: Option<Vec<String>>,
    /// Narrows the interface's dtypes, by port.
    #[serde(default)]
    dtypes: BTreeMap<String, Vec<String>>,
    /// By symbol.
    #[serde(default)]
    multiple_of: BTreeMap<String, NonZeroUsize>,
    /// By symbol; a run-time dimension counts at its phase's bound.
    #[serde(default)]
    at_most: BTreeMap<String, usize>,
    /// Whether it honours the window and the ring of a cache.
    #[serde(default)]
    windows: bool,
    /// Whether it takes a draft of rows in a tree, as `kc_segment` describes. Otherwise it is given none.
    #[serde(default)]
    trees: bool,
    /// `production` by default.
    lifecycle: Option<Lifecycle>,
    /// Providers that may stand in for each other; `portable` by default. Priority counts only inside one group.
    group: Option<String>,
    /// 100 by default.
    priority: Option<i32>,
    /// What it needs of the CPU, such as `avx2`. It is built for every target that has them all.
    #[serde(default)]
    features: Vec<String>,
    /// By default `parallel`: it gets a last parameter `kc_work *` and takes tiles from it. `serial` runs on one thread.
    #[schemars(with = "Option<String>", extend("enum" = ["serial", "parallel"]))]
    threading: Option<Threading>,
    /// What a tile is. Without a table here, a call keeps the barriers before and after it.
    partition: Option<WordsOrPartition>,
    /// How many times the function is called, with a barrier between; 1 by default.
    stages: Option<usize>,
    /// Where the id has `{format}`, the C names it `KC_FOR_FORMAT(symbol)`, and is compiled with each `FORMAT`.
    symbol: String,
    /// C files beside the map. By default the one of the map's name.
    sources: Option<Vec<String>>,
    /// What the declaration needs, by include path.
    #[serde(default)]
    headers: Vec<String>,
    /// Parameters after the interface's. Also `scratch`, `shared_scratch`, `stage` and `selector`.
    #[serde(default)]
    call: Vec<String>,
    /// Bytes for each thread, as a formula of symbols, size attributes and `max_length` with `+`, `*`, brackets and `/`
    /// rounding up.
    #[schemars(with = "Option<String>")]
    scratch: Option<Formula>,
    /// Bytes that the threads share, kept from stage to stage.
    #[schemars(with = "Option<String>")]
    shared_scratch: Option<Formula>,
    /// Its phases, each with the trials that run it there.
    #[schemars(with = "BTreeMap<String, Vec<String>>")]
    evidence: BTreeMap<Spanned<String>, Vec<String>>,
}

/// Repeats each entry that has a placeholder for each format.
fn for_formats(entries: &[String], formats: &[Format]) -> Vec<String> {
    let mut filled = Vec::new();
    for entry in entries {
        let fill = |format: &Format| {
            entry.replace(FORMAT, format.name()).replace(BLOCK, &format.activation_block_len().to_string())
        };
        let texts = if formats.is_empty() { vec![entry.clone()] } else { formats.iter().map(fill).collect() };
        for text in texts {
            if !filled.contains(&text) {
                filled.push(text);
            }
        }
    }
    filled
}

fn targets_with(features: &[String]) -> Result<Vec<Target>> {
    let has_all = |target: &Target| features.iter().all(|feature| target.features().contains(&feature.as_str()));
    let is_implied = |target: &Target| target.base() != *target && has_all(&target.base());
    let targets: Vec<Target> = Target::ALL.into_iter().filter(|each| has_all(each) && !is_implied(each)).collect();
    let offers = Target::ALL.map(|target| format!("{target} has [{}]", target.features().join(", ")));
    ensure!(!targets.is_empty(), "no target has {}: {}", features.join(" and "), offers.join("; "));
    Ok(targets)
}

impl ShortProvider {
    pub fn interface(&self, id: &str) -> String {
        self.interface.clone().unwrap_or_else(|| format!("{id}.v1"))
    }

    /// One provider, or one for each format.
    pub fn expand(&self, id: &str, interface: &Arc<Interface>, document: &Document) -> Result<Vec<Provider>> {
        let formats: Result<Vec<_>> = self.formats.iter().map(|name| formats::named(name)).collect();
        let formats = formats.map_err(|error| document.error("formats", error))?.concat();
        let provider = |id: &str, formats: &[Format], instance: Option<Format>| {
            let map = self.map(id, formats, interface, document)?;
            Ok(Provider { map, interface: interface.clone(), document: document.clone(), instance })
        };
        if !id.contains(FORMAT) {
            return Ok(vec![provider(id, &formats, None)?]);
        }
        ensure!(!formats.is_empty(), document.error("formats", format!("an id with {FORMAT} needs `formats`")));
        formats.iter().map(|&format| provider(&id.replace(FORMAT, format.name()), &[format], Some(format))).collect()
    }

    fn map(&self, id: &str, formats: &[Format], interface: &Interface, document: &Document) -> Result<Map> {
        let contracts = self.contracts.clone().unwrap_or_else(|| vec![interface.id.clone()]);
        let own_source = || vec![format!("{}.c", document.file_name().trim_end_matches(".toml"))];
        let evidence = self.evidence.iter();
        let (partition, declared_partition) = match &self.partition {
            Some(WordsOrPartition::Words(words)) => (words.clone(), None),
            Some(WordsOrPartition::Partition(declared)) => (String::new(), Some(declared.clone())),
            None => (String::new(), None),
        };
        Ok(Map {
            schema: schema::VERSION,
            id: id.to_owned(),
            interface: interface.id.clone(),
            provides: self.provides(formats).map_err(|error| document.error("dtypes", error))?,
            numerics: Numerics { contracts: for_formats(&contracts, formats), selectors: self.selectors.clone() },
            selection: Selection {
                lifecycle: self.lifecycle.unwrap_or(Lifecycle::Production),
                group: self.group.as_deref().unwrap_or("portable").to_owned(),
                priority: self.priority.unwrap_or(100),
            },
            execution: Execution {
                targets: targets_with(&self.features).map_err(|error| document.error("features", error))?,
                threading: self.threading.unwrap_or(Threading::Parallel),
                partition,
                declared_partition,
                reorders_reductions: false,
                stages: self.stages.unwrap_or(1),
            },
            implementation: Implementation {
                symbol: self.symbol.clone(),
                sources: self.sources.clone().unwrap_or_else(own_source),
                headers: self.headers.clone(),
                call: call(&self.call, interface, self.selector_type.as_deref(), document)?,
                scratch: self.scratch.clone(),
                shared_scratch: self.shared_scratch.clone(),
            },
            evidence: evidence.map(|(phase, trials)| (phase.get_ref().clone(), for_formats(trials, formats))).collect(),
        })
    }

    fn provides(&self, formats: &[Format]) -> Result<Provides> {
        let mut phases: Vec<&Spanned<String>> = self.evidence.keys().collect();
        phases.sort_by_key(|phase| phase.span().start);
        let narrowed =
            self.dtypes.iter().map(|(port, names)| Ok((port.clone(), dtypes(&for_formats(names, formats))?)));
        Ok(Provides {
            phases: phases.into_iter().map(|phase| phase.get_ref().clone()).collect(),
            batching: self.batching.clone().unwrap_or_else(|| vec!["rows".to_owned()]),
            dtypes: narrowed.collect::<Result<_>>()?,
            multiple_of: self.multiple_of.clone(),
            at_most: self.at_most.clone(),
            windows: self.windows,
            trees: self.trees,
        })
    }
}
