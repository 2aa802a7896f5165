//! An interface in the short form.

use std::{collections::BTreeMap, str::FromStr};

use anyhow::{Context, Result, bail, ensure};
use kerncast_ir::{DType, Layout};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Document, formats,
    schema::{self, Access, Case, Interface, Parameter, PatternStep, Port, Source, StorageClass},
    validate,
};

/// What all providers of one kind have in common.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ShortInterface {
    /// Its operations in order, each as `y = add(left, right)`. More than one is a fusion, which must give the same bits.
    computes: Vec<String>,
    /// The first parameters of the C function: ports, symbols of their shapes, attributes, `segments` or `dtype.PORT`.
    /// A name that is two of these is written `port.NAME`, `dim.NAME` or `attribute.NAME`.
    call: Vec<String>,
    ports: BTreeMap<String, ShortPort>,
    /// Edge cases on which every provider is compared with its contracts.
    #[serde(default)]
    cases: Vec<ShortCase>,
    /// Another interface of this file, whose cases are added.
    cases_of: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ShortPort {
    /// Symbols or numbers, outermost first.
    shape: Vec<String>,
    /// `f32` by default. `quantized` and `float` stand for all such weight formats.
    dtypes: Option<Vec<String>>,
    /// `activation` by default.
    storage: Option<StorageClass>,
    /// For a weight, the packing that the compiler gives it. By default rows, or records for 8-bit activations.
    #[schemars(with = "Option<String>")]
    layout: Option<Layout>,
    /// The input whose memory this output may take over; for state, must.
    alias_of: Option<String>,
    /// For an operand that a node may leave out. The function then gets NULL. A case has it if it names it.
    #[serde(default)]
    optional: bool,
    /// Passes floats or indices as `void *`, like every other dtype.
    #[serde(default)]
    untyped: bool,
}

/// One test of a provider: every symbol and attribute; `window` if the cache has one; if need be, an index port's limit
/// under its name, and `largest` to bound the floats.
#[derive(Debug, Deserialize, JsonSchema)]
struct ShortCase {
    /// For an operation on state, each sequence's length before the step and its rows in it.
    #[serde(default)]
    segments: Vec<[usize; 2]>,
    #[serde(flatten)]
    with: BTreeMap<String, f64>,
}

impl ShortInterface {
    pub fn expand(&self, id: &str, siblings: &BTreeMap<String, Self>, document: &Document) -> Result<Interface> {
        let steps = self.computes.iter().enumerate();
        let steps =
            steps.map(|(at, text)| step(text).map_err(|error| document.error(&format!("computes.{at}"), error)));
        let mut interface = Interface {
            schema: schema::VERSION,
            id: id.to_owned(),
            computes: steps.collect::<Result<_>>()?,
            call: Vec::new(),
            cases: self.cases(siblings).map_err(|error| document.error("cases_of", error))?,
            ports: BTreeMap::new(),
        };
        for (name, port) in &self.ports {
            let port = access(name, &interface.computes).and_then(|access| port.expand(access));
            let port = port.map_err(|error| document.error(&format!("ports.{name}"), error))?;
            interface.ports.insert(name.clone(), port);
        }
        interface.call = call(&self.call, &interface, None, document)?;
        for Parameter { ty, from } in &mut interface.call {
            if matches!(from, Source::Port(name) if self.ports[name].untyped) {
                *ty = ty.replace("float", "void").replace("uint32_t", "void");
            }
        }
        Ok(interface)
    }

    fn cases(&self, siblings: &BTreeMap<String, Self>) -> Result<Vec<Case>> {
        let mut chain = vec![self];
        while let Some(id) = &chain[0].cases_of {
            ensure!(chain.len() <= siblings.len(), "{id} takes its cases from itself");
            chain.insert(0, siblings.get(id).with_context(|| format!("this file has no interface {id:?}"))?);
        }
        let cases = chain.iter().flat_map(|interface| &interface.cases);
        Ok(cases.map(|case| Case { with: case.with.clone(), segments: case.segments.clone() }).collect())
    }
}

impl ShortPort {
    fn expand(&self, access: Access) -> Result<Port> {
        let dtypes = self.dtypes.as_deref().map_or(Ok(vec![DType::F32]), dtypes)?;
        let plain_layout = dtypes.first().map_or(Layout::Rows, |dtype| dtype.activation_layout());
        Ok(Port {
            dtypes,
            shape: self.shape.clone(),
            layout: self.layout.unwrap_or(plain_layout),
            access,
            storage: self.storage.unwrap_or(StorageClass::Activation),
            alias_of: self.alias_of.clone(),
            optional: self.optional,
        })
    }
}

fn step(text: &str) -> Result<PatternStep> {
    let parse = || {
        let (output, application) = text.split_once('=')?;
        let (operation, inputs) = application.trim_end().strip_suffix(')')?.split_once('(')?;
        Some(PatternStep {
            operation: operation.trim().to_owned(),
            inputs: inputs.split(',').map(|input| input.trim().to_owned()).collect(),
            output: output.trim().to_owned(),
        })
    };
    let step = parse().with_context(|| format!("{text:?} is not of the form `y = add(left, right)`"))?;
    kerncast_ops::operation(&step.operation)?;
    Ok(step)
}

/// What the operations do to a port.
fn access(port: &str, computes: &[PatternStep]) -> Result<Access> {
    for step in computes {
        if let Some(operand) = step.inputs.iter().position(|input| input == port) {
            return Ok(Access::of_operand(&kerncast_ops::operation(&step.operation)?.signature, operand));
        }
        if step.output == port {
            return Ok(Access::Write);
        }
    }
    bail!("no operation uses port {port}")
}

pub(super) fn dtypes(names: &[String]) -> Result<Vec<DType>> {
    let mut dtypes = Vec::new();
    for name in names {
        match formats::named(name) {
            Ok(formats) => dtypes.extend(formats.into_iter().map(DType::Stored)),
            Err(_) => dtypes.push(DType::from_str(name)?),
        }
    }
    Ok(dtypes)
}

/// Gives each parameter its source and its C type.
pub(super) fn call(
    names: &[String],
    interface: &Interface,
    selector_type: Option<&str>,
    document: &Document,
) -> Result<Vec<Parameter>> {
    let parameter = |name: &str| {
        let from = source(name, interface)?;
        let ty = match from {
            Source::Selector => selector_type.context("a selector needs `selector_type`")?.to_owned(),
            _ => validate::c_types(interface, &from)?.remove(0),
        };
        anyhow::Ok(Parameter { ty, from })
    };
    let names = names.iter().enumerate();
    names.map(|(at, name)| parameter(name).map_err(|error| document.error(&format!("call.{at}"), error))).collect()
}

fn source(name: &str, interface: &Interface) -> Result<Source> {
    let named = [Source::Port, Source::Dim, Source::Attribute].map(|kind| kind(name.to_owned()));
    let mut meanings: Vec<Source> =
        named.into_iter().filter(|source| validate::c_types(interface, source).is_ok()).collect();
    meanings.extend(Source::try_from(name.to_owned()));
    ensure!(meanings.len() < 2, "{name:?} has two meanings here; write port.{name}, dim.{name} or attribute.{name}");
    meanings.pop().with_context(|| format!("no port, dimension or attribute is called {name:?}"))
}
