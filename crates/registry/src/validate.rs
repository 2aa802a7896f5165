//! What the schemas cannot say: that a map, its interface and the operations agree.

use std::collections::BTreeSet;

use anyhow::Result;
use kerncast_ir::{DType, Layout};

use crate::{
    Document, Provider,
    schema::{Access, Interface, Parameter, Port, Source, StorageClass, VERSION},
};

/// Fails with the file and line of `key` unless the condition holds.
macro_rules! require {
    ($condition:expr, $document:expr, $key:expr, $($message:tt)+) => {
        if !$condition {
            return Err($document.error(&$key, format!($($message)+)));
        }
    };
}

fn is_word(text: &str, punctuation: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || punctuation.contains(c);
    text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.chars().all(allowed)
}

fn identity(schema: u32, id: &str, document: &Document) -> Result<()> {
    require!(schema == VERSION, document, "schema", "schema {schema} is unknown; this kerncast reads {VERSION}");
    require!(is_word(id, "."), document, "id", "an id is made of letters, digits, _ and dots");
    Ok(())
}

fn has_symbol(interface: &Interface, symbol: &str) -> bool {
    interface.ports.values().any(|port| port.shape.iter().any(|known| known == symbol))
}

pub fn interface(interface: &Interface, document: &Document) -> Result<()> {
    identity(interface.schema, &interface.id, document)?;
    pattern(interface, document)?;
    for (name, port) in &interface.ports {
        self::port(interface, name, port, document)?;
        let holds = |parameter: &&Parameter| parameter.from == Source::Port(name.clone());
        let owners: Vec<usize> = (0..interface.call.len()).filter(|&at| holds(&&interface.call[at])).collect();
        if port.storage == StorageClass::State && port.access == Access::Write {
            require!(
                owners.is_empty(),
                document,
                format!("call.{}", owners[0]),
                "{name} is written in place, so it must not be passed apart from the state it aliases"
            );
        } else {
            require!(!owners.is_empty(), document, format!("ports.{name}"), "port {name} is missing from the call");
            require!(owners.len() == 1, document, format!("call.{}", owners[1]), "port {name} is passed twice");
        }
    }
    for (at, parameter) in interface.call.iter().enumerate() {
        self::parameter(interface, parameter, document, &format!("call.{at}"))?;
    }
    require!(!interface.cases.is_empty(), document, "cases", "an interface needs cases to test its providers on");
    Ok(())
}

fn pattern(interface: &Interface, document: &Document) -> Result<()> {
    let access = |name: &str| interface.ports.get(name).map(|port| port.access);
    let (mut computed, mut read, mut attributes) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    require!(!interface.computes.is_empty(), document, "computes", "an interface computes at least one operation");
    for (at, step) in interface.computes.iter().enumerate() {
        let key = format!("computes.{at}");
        let signature =
            &kerncast_ops::operation(&step.operation).map_err(|error| document.error(&key, error))?.signature;
        let operands = signature.inputs.len();
        require!(step.inputs.len() == operands, document, key, "{} takes {operands} operands", signature.name);
        for input in &step.inputs {
            let known = computed.contains(input) || access(input) == Some(Access::Read);
            require!(known, document, key, "{input:?} is neither a read port nor an earlier output");
            read.insert(input);
        }
        let output = &step.output;
        require!(
            access(output) != Some(Access::Read) && computed.insert(output),
            document,
            key,
            "{output:?} cannot be written here"
        );
        let last = at + 1 == interface.computes.len();
        let used = if last {
            access(output).is_some()
        } else {
            interface.computes[at + 1..].iter().any(|later| later.inputs.contains(output))
        };
        require!(used, document, key, "{output:?} must be {}", if last { "a port" } else { "read by a later step" });
        require!(last || signature.state.is_none(), document, key, "only a fusion's last operation may touch state");
        for (name, _) in signature.attributes {
            require!(attributes.insert(name), document, key, "two operations have an attribute {name}");
        }
    }
    for name in interface.ports.keys() {
        require!(
            read.contains(name) || computed.contains(name),
            document,
            format!("ports.{name}"),
            "no operation uses port {name}"
        );
    }
    Ok(())
}

fn fits_layout(port: &Port, dtype: DType) -> bool {
    match (port.storage, port.layout, dtype) {
        (StorageClass::Activation, layout, _) => layout == dtype.activation_layout(),
        (StorageClass::State, layout, _) => layout == Layout::KvChunks && dtype == DType::F16,
        (StorageClass::Weight, Layout::Rows, DType::Stored(_)) => true,
        (StorageClass::Weight, Layout::QuantizedPanels, DType::Stored(format)) => format.scheme().is_some(),
        (StorageClass::Weight, Layout::FloatPanels, DType::Stored(format)) => format.scheme().is_none(),
        (StorageClass::Weight, ..) => false,
    }
}

fn port(interface: &Interface, name: &str, port: &Port, document: &Document) -> Result<()> {
    let key = format!("ports.{name}");
    require!(!port.dtypes.is_empty() && !port.shape.is_empty(), document, key, "port {name} needs a dtype and a shape");
    for &dtype in &port.dtypes {
        require!(fits_layout(port, dtype), document, key, "{dtype} in {} is not possible for port {name}", port.layout);
    }
    let written = port.access == Access::Write;
    require!(!written || port.storage != StorageClass::Weight, document, key, "weights are read-only");
    let Some(alias) = &port.alias_of else {
        require!(!written || port.storage != StorageClass::State, document, key, "written state needs alias_of");
        return Ok(());
    };
    let same = interface.ports.get(alias).is_some_and(|input| {
        let alike = (&input.dtypes, &input.shape, input.layout, input.storage)
            == (&port.dtypes, &port.shape, port.layout, port.storage);
        alike && input.access == Access::Read && port.dtypes.len() == 1
    });
    require!(written && same, document, key, "alias_of must go from a written port to a read port of the same type");
    let sharers = interface.ports.values().filter(|other| other.alias_of == port.alias_of).count();
    require!(sharers == 1, document, key, "two ports alias {alias}");
    Ok(())
}

fn parameter(interface: &Interface, parameter: &Parameter, document: &Document, key: &str) -> Result<()> {
    require!(is_word(&parameter.ty, " *"), document, key, "{:?} is not a plain C type", parameter.ty);
    match &parameter.from {
        Source::Port(name) | Source::DType(name) => {
            require!(interface.ports.contains_key(name), document, key, "there is no port {name:?}");
            let port = &interface.ports[name];
            let pointer = matches!(parameter.from, Source::Port(_)) && port.storage != StorageClass::State;
            let right =
                parameter.ty.ends_with('*') && parameter.ty.starts_with("const ") == (port.access == Access::Read);
            require!(!pointer || right, document, key, "port {name} needs a pointer, to const exactly if it is read");
        }
        Source::Dim(symbol) => {
            require!(has_symbol(interface, symbol), document, key, "no port has a dimension {symbol:?}")
        }
        Source::Attribute(name) => {
            let operations = interface.computes.iter().filter_map(|step| kerncast_ops::operation(&step.operation).ok());
            let known = operations.flat_map(|operation| operation.signature.attributes).any(|(known, _)| known == name);
            require!(known, document, key, "no operation here has an attribute {name:?}");
        }
        Source::Segments | Source::Scratch | Source::SharedScratch | Source::Stage => {}
    }
    Ok(())
}

pub fn provider(provider: &Provider, documents: &[Document]) -> Result<()> {
    let Provider { map, interface, document } = provider;
    identity(map.schema, &map.id, document)?;
    require!(!map.provides.phases.is_empty(), document, "provides.phases", "a provider needs a phase");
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
    implementation(provider, documents)
}

fn contracts(Provider { map, interface, document }: &Provider) -> Result<()> {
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
    let Provider { map, interface, document } = provider;
    let code = &map.implementation;
    let exists = |path: &str| is_word(path, "./-") && documents.iter().any(|file| file.path == path);
    require!(is_word(&code.symbol, ""), document, "impl.symbol", "{:?} is not a C identifier", code.symbol);
    require!(!code.sources.is_empty(), document, "impl.sources", "a provider needs a source");
    for source in provider.sources() {
        require!(
            exists(&source) && source.ends_with(".c"),
            document,
            "impl.sources",
            "there is no C file {source:?} (names are letters, digits, _ and -)"
        );
    }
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
            let symbol = |name: &str| (name == "max_length" || has_symbol(interface, name)).then_some(1);
            size.evaluate(&symbol).map_err(|error| document.error(&key, error))?;
        }
    }
    Ok(())
}
