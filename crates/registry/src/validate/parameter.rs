//! One parameter of a call against what it is bound to.

use anyhow::Result;
use kerncast_ir::{AttributeKind, DType};

use super::{attribute_kind, has_symbol, is_word};
use crate::{
    Document,
    schema::{Access, Interface, Parameter, Port, Source, StorageClass},
};

/// The C types that can carry a port.
fn port_types(port: &Port) -> Vec<String> {
    if port.storage == StorageClass::State {
        return vec!["kc_state".into()];
    }
    let element = match port.dtypes[..] {
        [DType::F32] => Some("float"),
        [DType::Index] => Some("uint32_t"),
        _ => None,
    };
    let qualifier = if port.access == Access::Read { "const " } else { "" };
    element.into_iter().chain(["void"]).map(|element| format!("{qualifier}{element} *")).collect()
}

pub fn parameter(
    interface: &Interface,
    Parameter { ty, from }: &Parameter,
    document: &Document,
    key: &str,
) -> Result<()> {
    require!(is_word(ty, " *"), document, key, "{ty:?} is not a plain C type");
    let port =
        |name: &str| interface.ports.get(name).ok_or_else(|| document.error(key, format!("there is no port {name:?}")));
    let only = |ty: &str| vec![ty.to_owned()];
    let allowed = match from {
        Source::Port(name) => port_types(port(name)?),
        Source::Dim(symbol) => {
            require!(has_symbol(interface, symbol), document, key, "no port has a dimension {symbol:?}");
            only("size_t")
        }
        Source::Attribute(name) => match attribute_kind(interface, name) {
            Some(AttributeKind::Size | AttributeKind::Offset) => only("size_t"),
            Some(AttributeKind::Float) => only("float"),
            Some(AttributeKind::Flag) => only("bool"),
            None => return Err(document.error(key, format!("no operation here has an attribute {name:?}"))),
        },
        Source::Segments => only("kc_segments"),
        Source::Scratch | Source::SharedScratch => only("void *"),
        Source::Stage => only("int"),
        // These take the type of their constants, which the C compiler checks.
        Source::DType(name) => return port(name).map(drop),
        Source::Selector => return Ok(()),
    };
    require!(allowed.contains(ty), document, key, "this parameter is `{}`, not `{ty}`", allowed.join("` or `"));
    Ok(())
}
