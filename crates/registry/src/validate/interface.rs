//! An interface against the operations that it stands for.

use std::collections::BTreeSet;

use anyhow::Result;
use kerncast_ir::{DType, Layout};

use super::{names::identity, parameter::parameter};
use crate::{
    Document,
    schema::{Access, Interface, Parameter, Port, Source, StorageClass},
};

pub fn interface(interface: &Interface, document: &Document) -> Result<()> {
    identity(&interface.id, document)?;
    pattern(interface, document)?;
    for (at, each) in interface.call.iter().enumerate() {
        parameter(interface, each, document, &format!("call.{at}"))?;
    }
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
        let counted = signature.check_operand_count(step.inputs.len());
        counted.map_err(|error| document.error(&key, format!("{} {error}", signature.name)))?;
        let required = &step.inputs[..signature.inputs.len() - signature.optional];
        for name in required.iter().chain([&step.output]) {
            let is_optional = interface.ports.get(name).is_some_and(|port| port.optional);
            require!(!is_optional, document, format!("ports.{name}"), "{} always has {name}", signature.name);
        }
        for (at, input) in step.inputs.iter().enumerate() {
            let wanted = Access::of_operand(signature, at);
            let known = computed.contains(input) || access(input) == Some(wanted);
            let wanted = format!("{wanted:?}").to_lowercase();
            require!(known, document, key, "{input:?} is neither a port with {wanted} access nor an earlier output");
            read.insert(input);
        }
        let output = &step.output;
        let is_writable = match signature.updates {
            0 => access(output).is_none_or(|access| access == Access::Write),
            _ => *output == step.inputs[0] && interface.computes.len() == 1,
        };
        require!(is_writable && computed.insert(output), document, key, "{output:?} cannot be written here");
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
        (StorageClass::Variable, layout, _) => layout == Layout::Rows && dtype == DType::F32,
        (StorageClass::State, layout, _) if port.access == Access::Update => {
            layout == Layout::Rows && dtype == DType::F32
        }
        (StorageClass::State, layout, _) => dtype.cache_layout() == Some(layout),
        (StorageClass::Weight, Layout::Rows, DType::Stored(_)) => true,
        (StorageClass::Weight, layout, DType::Stored(format)) if layout.is_quantized_weights() => {
            format.scheme().is_some()
        }
        (StorageClass::Weight, Layout::FloatPanels, DType::Stored(format)) => format.scheme().is_none(),
        (StorageClass::Weight, ..) => false,
    }
}

/// Nothing else may depend on a port that can be absent.
fn optional_port(interface: &Interface, name: &str, port: &Port, document: &Document) -> Result<()> {
    let key = format!("ports.{name}");
    let is_aliased = interface.ports.values().any(|other| other.alias_of.as_deref() == Some(name));
    require!(
        port.storage != StorageClass::State && !is_aliased,
        document,
        key,
        "an optional port is no state, and has no alias"
    );
    Ok(())
}

fn port(interface: &Interface, name: &str, port: &Port, document: &Document) -> Result<()> {
    let key = format!("ports.{name}");
    require!(!port.dtypes.is_empty() && !port.shape.is_empty(), document, key, "port {name} needs a dtype and a shape");
    for &dtype in &port.dtypes {
        require!(fits_layout(port, dtype), document, key, "{dtype} in {} is not possible for port {name}", port.layout);
    }
    if port.optional {
        optional_port(interface, name, port, document)?;
    }
    let written = port.access == Access::Write;
    require!(!written || port.storage != StorageClass::Weight, document, key, "weights are read-only");
    require!(!written || port.storage != StorageClass::Variable, document, key, "a variable is read or updated");
    let Some(alias) = &port.alias_of else {
        require!(!written || port.storage != StorageClass::State, document, key, "written state needs alias_of");
        return Ok(());
    };
    let same = interface.ports.get(alias).is_some_and(|input| {
        let alike = (&input.dtypes, &input.shape, input.layout, input.storage)
            == (&port.dtypes, &port.shape, port.layout, port.storage);
        // A state keeps its dtype, whichever that is.
        alike && input.access == Access::Read && (port.dtypes.len() == 1 || port.storage == StorageClass::State)
    });
    require!(written && same, document, key, "alias_of must go from a written port to a read port of the same type");
    let sharers = interface.ports.values().filter(|other| other.alias_of == port.alias_of).count();
    require!(sharers == 1, document, key, "two ports alias {alias}");
    Ok(())
}
