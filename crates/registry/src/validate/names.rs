//! Checks and looks up the names in maps and interfaces.

use anyhow::Result;
use kerncast_ir::AttributeKind;

use crate::{Document, schema::Interface};

pub fn is_word(text: &str, punctuation: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || punctuation.contains(c);
    text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.chars().all(allowed)
}

pub fn identity(id: &str, document: &Document) -> Result<()> {
    require!(is_word(id, "."), document, "id", "an id is made of letters, digits, _ and dots");
    Ok(())
}

/// An optional port gives none, since it may be absent.
pub fn has_symbol(interface: &Interface, symbol: &str) -> bool {
    interface.ports.values().filter(|port| !port.optional).any(|port| port.shape.iter().any(|known| known == symbol))
}

/// Whether a formula may name it.
pub fn is_size(interface: &Interface, name: &str) -> bool {
    has_symbol(interface, name)
        || matches!(attribute_kind(interface, name), Some(AttributeKind::Size | AttributeKind::Offset))
}

pub fn attribute_kind(interface: &Interface, name: &str) -> Option<AttributeKind> {
    let operations = interface.computes.iter().filter_map(|step| kerncast_ops::operation(&step.operation).ok());
    let mut attributes = operations.flat_map(|operation| operation.signature.attributes);
    attributes.find(|(known, _)| *known == name).map(|(_, kind)| *kind)
}
