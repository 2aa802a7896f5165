//! A declared partition against the rest of its map.

use anyhow::Result;
use kerncast_ir::Threading;

use super::names::is_size;
use crate::{
    Cut, Partition, Provider,
    schema::{Access, Port, StorageClass},
};

pub fn partition(provider: &Provider) -> Result<()> {
    let Provider { map, interface, document, .. } = provider;
    let Some(Partition { by, unit, along }) = provider.partition() else { return Ok(()) };
    let key = "execution.partition";
    require!(map.execution.threading == Threading::Parallel, document, key, "a serial provider has no partition");
    let has_scratch = map.implementation.scratch.is_some() || map.implementation.shared_scratch.is_some();
    require!(
        *by == Cut::Tiles || (map.execution.stages == 1 && !has_scratch),
        document,
        key,
        "an epilogue runs inside another call, so a provider with stages or scratch can only be partitioned by `tiles`"
    );
    if !by.cuts_columns() {
        require!(
            unit.is_none() && along.is_empty(),
            document,
            key,
            "`unit` and `along` are for `blocks` and `columns`"
        );
        return Ok(());
    }
    require!(!along.is_empty(), document, key, "`along` must name the ports that are cut with the result");
    for name in along {
        let is_operand = |port: &Port| port.access == Access::Read && port.storage == StorageClass::Activation;
        require!(interface.ports.get(name).is_some_and(is_operand), document, key, "it reads no activation {name:?}");
    }
    for port in interface.ports.values().filter(|port| port.storage == StorageClass::Activation) {
        let Some(name) = &port.alias_of else { continue };
        require!(along.contains(name), document, key, "a result may overwrite {name}, so `along` must name that");
    }
    if let Some(unit) = unit {
        unit.evaluate(&|name| is_size(interface, name).then_some(1)).map_err(|error| document.error(key, error))?;
    }
    Ok(())
}
