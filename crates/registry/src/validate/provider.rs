//! A map against its interface, its contracts, its C files and its trials.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{
    names::{has_symbol, identity, is_size, is_word},
    parameter::parameter,
    partition::partition,
};
use crate::{Document, Provider, schema::Source};

pub fn provider(provider: &Provider, documents: &[Document]) -> Result<()> {
    let Provider { map, interface, document, .. } = provider;
    identity(&map.id, document)?;
    require!(
        !map.provides.phases.is_empty(),
        document,
        "provides.phases",
        "a provider needs a phase, with evidence for it"
    );
    require!(!map.provides.batching.is_empty(), document, "provides.batching", "a provider needs a batching");
    for (name, dtypes) in &map.provides.dtypes {
        let narrows =
            interface.ports.get(name).is_some_and(|port| dtypes.iter().all(|dtype| port.dtypes.contains(dtype)));
        require!(
            narrows && !dtypes.is_empty(),
            document,
            "provides.dtypes",
            "{} has no port {name} with these dtypes",
            interface.id
        );
    }
    let gates = map.provides.multiple_of.keys().map(|symbol| ("multiple_of", symbol));
    for (gate, symbol) in gates.chain(map.provides.at_most.keys().map(|symbol| ("at_most", symbol))) {
        require!(
            has_symbol(interface, symbol),
            document,
            format!("provides.{gate}"),
            "no port has a dimension {symbol:?}"
        );
    }
    contracts(provider)?;
    require!(!map.execution.targets.is_empty(), document, "execution.targets", "a provider needs a target");
    require!((1..=8).contains(&map.execution.stages), document, "execution.stages", "a call has 1 to 8 stages");
    implementation(provider, documents)?;
    partition(provider)?;
    selectors(provider, documents)?;
    evidence(provider, documents)
}

fn contracts(Provider { map, interface, document, .. }: &Provider) -> Result<()> {
    let key = "numerics.contracts";
    let mut unclaimed: BTreeSet<&String> = map.numerics.contracts.iter().collect();
    for step in &interface.computes {
        let operation = kerncast_ops::operation(&step.operation)?;
        let own: Vec<&String> = map.numerics.contracts.iter().filter(|name| operation.contract(name).is_ok()).collect();
        let known: Vec<&str> = operation.contracts.iter().map(|contract| contract.name).collect();
        require!(
            !own.is_empty(),
            document,
            key,
            "none is a contract of {}, which has {}",
            step.operation,
            known.join(", ")
        );
        unclaimed.retain(|name| !own.contains(name));
    }
    require!(
        unclaimed.is_empty(),
        document,
        key,
        "{unclaimed:?}: no operation of {} has such a contract",
        interface.id
    );
    require!(
        !map.execution.reorders_reductions,
        document,
        "execution.reorders_reductions",
        "{} fixes the order of its sums, so threads must not change it",
        map.numerics.contracts[0]
    );
    Ok(())
}

fn implementation(provider: &Provider, documents: &[Document]) -> Result<()> {
    let Provider { map, interface, document, .. } = provider;
    let code = &map.implementation;
    let exists = |path: &str| is_word(path, "./-") && documents.iter().any(|file| file.path == path);
    require!(is_word(&code.symbol, ""), document, "impl.symbol", "{:?} is not a C identifier", code.symbol);
    require!(!code.sources.is_empty(), document, "impl.sources", "a provider needs a source");
    for source in provider.written_sources() {
        require!(
            exists(&source) && source.ends_with(".c"),
            document,
            "impl.sources",
            "there is no C file {source:?} (names are letters, digits, _ and -)"
        );
    }
    // A function of several formats may well stand in a header that their C files share.
    let sources: Vec<String> = provider.written_sources().collect();
    let defined = provider.instance.is_some() || mentions(documents, &sources, &code.symbol);
    require!(defined, document, "impl.symbol", "{} is not defined in {}", code.symbol, code.sources.join(" or "));
    for header in &code.headers {
        require!(exists(header), document, "impl.headers", "there is no header {header:?}");
    }
    for (at, extra) in code.call.iter().enumerate() {
        let key = format!("impl.call.{at}");
        require!(!matches!(extra.from, Source::Port(_)), document, key, "the interface already passes every port");
        parameter(interface, extra, document, &key)?;
    }
    let passes = |source: Source| provider.parameters().any(|parameter| parameter.from == source);
    require!(
        passes(Source::Stage) == (map.execution.stages > 1),
        document,
        "execution.stages",
        "the call takes `stage` exactly if there are several"
    );
    for (name, source, size) in
        [("scratch", Source::Scratch, &code.scratch), ("shared_scratch", Source::SharedScratch, &code.shared_scratch)]
    {
        let key = format!("impl.{name}");
        require!(
            passes(source) == size.is_some(),
            document,
            key,
            "the call takes `{name}` exactly if its size is given; it is never null"
        );
        if let Some(size) = size {
            let symbol = |name: &str| (name == "max_length" || is_size(interface, name)).then_some(1);
            size.evaluate(&symbol).map_err(|error| document.error(&key, error))?;
        }
    }
    Ok(())
}

/// Whether a C file has an identifier. The compiler and the linker have the last word; this names the map's line.
fn mentions(documents: &[Document], paths: &[String], identifier: &str) -> bool {
    let mut files = documents.iter().filter(|file| paths.contains(&file.path));
    files.any(|file| file.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word == identifier))
}

fn selectors(provider: &Provider, documents: &[Document]) -> Result<()> {
    let (Provider { map, interface, document, .. }, key) = (provider, "numerics.selectors");
    let (contracts, selectors) = (&map.numerics.contracts, &map.numerics.selectors);
    let mut rivals = Vec::new();
    for step in &interface.computes {
        let operation = kerncast_ops::operation(&step.operation)?;
        let own: BTreeSet<&String> = contracts.iter().filter(|name| operation.contract(name).is_ok()).collect();
        rivals.extend((own.len() > 1).then_some(own));
    }
    require!(rivals.len() <= 1, document, key, "only one of a fusion's operations may have several contracts");
    let rivals = rivals.pop().unwrap_or_default();
    let distinct = selectors.values().collect::<BTreeSet<_>>().len() == selectors.len();
    require!(
        distinct && selectors.keys().eq(rivals.iter().copied()),
        document,
        key,
        "each of an operation's several contracts needs a selector of its own, and no other contract has one"
    );
    let passed = provider.parameters().any(|parameter| parameter.from == Source::Selector);
    require!(passed != selectors.is_empty(), document, key, "the call takes `selector` exactly if there are selectors");
    for selector in selectors.values() {
        let declared = is_word(selector, "") && mentions(documents, &map.implementation.headers, selector);
        require!(
            declared,
            document,
            key,
            "no header of {} declares the selector {selector}",
            map.implementation.symbol
        );
    }
    Ok(())
}

fn evidence(Provider { map, document, .. }: &Provider, documents: &[Document]) -> Result<()> {
    for (phase, trials) in &map.evidence {
        let key = format!("evidence.{phase}");
        require!(map.provides.phases.contains(phase), document, key, "{phase:?} is not one of this provider's phases");
        for trial in trials {
            let exists = documents.iter().any(|file| file.trial_name() == Some(trial));
            require!(exists, document, key, "there is no trial {trial:?}; `kerncast registry list` names them");
        }
    }
    Ok(())
}
