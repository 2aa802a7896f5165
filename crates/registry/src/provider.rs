//! A provider: one implementation of an interface.

use std::sync::Arc;

use kerncast_ir::{DType, Threading};
use kerncast_quant::Format;

use crate::{
    Document, Partition, Target, formats,
    schema::{Interface, Map, Parameter},
};

/// A validated map with its interface.
#[derive(Clone, Debug)]
pub struct Provider {
    pub map: Map,
    pub interface: Arc<Interface>,
    pub document: Document,
    /// The format that its C is compiled for, where one map stands for several.
    pub instance: Option<Format>,
}

impl Provider {
    pub fn id(&self) -> &str {
        &self.map.id
    }

    pub fn is_fusion(&self) -> bool {
        self.interface.computes.len() > 1
    }

    pub fn serves(&self, target: Target) -> bool {
        let targets = &self.map.execution.targets;
        targets.contains(&target) || targets.contains(&target.base())
    }

    pub fn partition(&self) -> Option<&Partition> {
        self.map.execution.declared_partition.as_ref()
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

    /// The C function.
    pub fn symbol(&self) -> String {
        let symbol = &self.map.implementation.symbol;
        self.instance.map_or_else(|| symbol.clone(), |format| formats::instance_symbol(symbol, format))
    }

    /// The C declaration. It is compiled with the definition, so the two cannot disagree.
    pub fn declaration(&self) -> String {
        let work = (self.map.execution.threading == Threading::Parallel).then_some("kc_work *");
        let types: Vec<&str> = self.parameters().map(|parameter| parameter.ty.as_str()).chain(work).collect();
        format!("void {}({});", self.symbol(), types.join(", "))
    }

    /// The C files that its map names, by their paths in the kernel folder.
    pub(crate) fn written_sources(&self) -> impl Iterator<Item = String> {
        self.map.implementation.sources.iter().map(|source| format!("{}{source}", self.document.folder()))
    }

    /// The C files to compile.
    pub fn sources(&self) -> impl Iterator<Item = String> {
        self.written_sources().map(|source| match self.instance {
            Some(format) => formats::instance_path(&source, format),
            None => source,
        })
    }

    /// Those of [`Self::sources`] that no folder holds.
    pub fn generated_sources(&self) -> impl Iterator<Item = Document> {
        self.written_sources().filter_map(|source| Some(formats::instance(&source, self.instance?)))
    }
}
