//! Decides whether one provider fits some nodes.

use std::{collections::BTreeMap, sync::Arc};

use kerncast_ir::{Attribute, Dim, Graph, Layout, Model, Node, Storage, Symbols, ValueId};

use crate::{
    Provider, Rejection, Target,
    schema::{Lifecycle, Source, StorageClass},
};

/// A provider bound to nodes. Only the resolver can make one, so later stages wire it and cannot choose again.
#[derive(Clone, Debug)]
pub struct Choice {
    provider: Arc<Provider>,
    nodes: Vec<usize>,
    ports: BTreeMap<String, ValueId>,
    symbols: Symbols,
    selector: Option<String>,
}

impl Choice {
    pub fn provider(&self) -> &Arc<Provider> {
        &self.provider
    }

    /// The nodes it computes, in the order of its interface's pattern. It runs where the last one stood.
    pub fn nodes(&self) -> &[usize] {
        &self.nodes
    }

    pub fn last_node(&self) -> usize {
        self.nodes[self.nodes.len() - 1]
    }

    pub fn ports(&self) -> &BTreeMap<String, ValueId> {
        &self.ports
    }

    pub fn dim(&self, symbol: &str) -> Option<Dim> {
        self.symbols.get(symbol)
    }

    /// A symbol or a size attribute, where the run-time dimensions are `dims`.
    pub fn size(&self, graph: &Graph, name: &str, dims: &[usize]) -> Option<usize> {
        match (self.dim(name), self.attribute(graph, name)) {
            (None, Some(Attribute::Size(size))) => Some(size),
            (dim, _) => dim.map(|dim| dim.at(dims)),
        }
    }

    /// The C constant that selects the contract asked for, where the function has several.
    pub fn selector(&self) -> Option<&str> {
        self.selector.as_deref()
    }

    pub fn attribute(&self, graph: &Graph, name: &str) -> Option<Attribute> {
        self.nodes.iter().find_map(|&node| graph.nodes[node].attributes.get(name).copied())
    }
}

/// What is being resolved.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub model: &'a Model,
    pub graph: &'a Graph,
    pub phase: usize,
    pub target: Target,
    pub providers: &'a [Arc<Provider>],
}

/// The filters in the order they apply. A provider that fails a later one is nearer to fitting.
pub(crate) const FILTERS: [&str; 11] = [
    "contract",
    "dtype",
    "layout",
    "phase",
    "batching",
    "shape",
    "target",
    "threading",
    "evidence",
    "lifecycle",
    "priority",
];

type Mismatch = (&'static str, String);

fn check(holds: bool, field: &'static str, reason: impl FnOnce() -> String) -> Result<(), Mismatch> {
    if holds { Ok(()) } else { Err((field, reason())) }
}

fn list<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

impl Query<'_> {
    /// `nodes` have the operations and the wiring of the provider's pattern.
    pub fn fit(&self, provider: &Arc<Provider>, nodes: Vec<usize>) -> Result<Choice, Rejection> {
        let mut ports = BTreeMap::new();
        for (step, &node) in provider.interface.computes.iter().zip(&nodes) {
            let node = &self.graph.nodes[node];
            let operands = self.graph.operands(node).into_iter();
            let named = operands.filter_map(|(place, id)| Some((step.inputs.get(place)?, id)));
            let named = named.chain([(&step.output, node.output)]);
            ports.extend(
                named
                    .filter(|(name, _)| provider.interface.ports.contains_key(*name))
                    .map(|(name, id)| (name.clone(), id)),
            );
        }
        let mut choice =
            Choice { provider: provider.clone(), nodes, ports, symbols: Symbols::default(), selector: None };
        match self.filter(&mut choice) {
            Ok(()) => Ok(choice),
            Err((field, reason)) => Err(Rejection { provider: provider.clone(), field, reason }),
        }
    }

    fn filter(&self, choice: &mut Choice) -> Result<(), Mismatch> {
        let provider = choice.provider.clone();
        let (map, phase) = (&provider.map, &self.graph.phases[self.phase].name);
        let nodes: Vec<&Node> = choice.nodes.iter().map(|&node| &self.graph.nodes[node]).collect();
        let requirements = || nodes.iter().map(|node| &node.requires[self.phase]);
        for required in requirements() {
            let contracts = &map.numerics.contracts;
            check(contracts.contains(&required.contract), "contract", || {
                format!("implements {}, not {}", list(contracts), required.contract)
            })?;
        }
        choice.selector = requirements().find_map(|required| map.numerics.selectors.get(&required.contract).cloned());
        self.filter_operands(choice)?;
        self.filter_ports(choice)?;
        check(map.provides.phases.contains(phase), "phase", || {
            format!("is for {}, not {phase}", list(&map.provides.phases))
        })?;
        for required in requirements() {
            let offered = &map.provides.batching;
            check(offered.contains(&required.batching), "batching", || {
                format!("batches {}, not {}", list(offered), required.batching)
            })?;
        }
        self.filter_shapes(choice)?;
        let targets = &map.execution.targets;
        check(provider.serves(self.target), "target", || format!("runs on {}, not {}", list(targets), self.target))?;
        for wanted in requirements().filter_map(|required| required.threading) {
            let offered = map.execution.threading;
            check(offered == wanted, "threading", || format!("is {offered:?}, not {wanted:?}").to_lowercase())?;
        }
        check(!provider.evidence(phase).is_empty(), "evidence", || format!("has no evidence for {phase}"))?;
        // A fusion's name counts once its operations are fused; until then each needs a provider of its own.
        let is_fusion = |id: &&String| self.providers.iter().any(|other| other.id() == *id && other.is_fusion());
        let mut named = false;
        for id in requirements()
            .filter_map(|required| required.provider.as_ref())
            .filter(|id| provider.is_fusion() || !is_fusion(id))
        {
            check(*id == map.id, "lifecycle", || format!("the circuit names {id}"))?;
            named = true;
        }
        let lifecycle = map.selection.lifecycle;
        let is_asked_for =
            lifecycle == Lifecycle::Candidate && self.target.is_candidate() && !provider.serves(self.target.base());
        check(named || is_asked_for || lifecycle == Lifecycle::Production, "lifecycle", || {
            format!("is marked {lifecycle:?}, so it is chosen only where a circuit names it").to_lowercase()
        })
    }

    fn filter_operands(&self, choice: &Choice) -> Result<(), Mismatch> {
        let interface = &choice.provider.interface;
        for (step, &node) in interface.computes.iter().zip(&choice.nodes) {
            let node = &self.graph.nodes[node];
            let places: Vec<usize> = self.graph.operands(node).into_iter().map(|(place, _)| place).collect();
            for &place in &places {
                check(place < step.inputs.len(), "dtype", || format!("takes no {}", node.signature.inputs[place].0))?;
            }
            for (_, absent) in step.inputs.iter().enumerate().filter(|(place, _)| !places.contains(place)) {
                let is_optional = interface.ports.get(absent).is_some_and(|port| port.optional);
                check(is_optional, "dtype", || format!("needs {absent}"))?;
            }
            for (&name, value) in node.attributes.iter().filter(|(name, _)| node.signature.is_optional_attribute(name))
            {
                let is_passed = choice.provider.parameters().any(|own| own.from == Source::Attribute(name.into()));
                check(is_passed || value.is_zero(), "dtype", || format!("takes no {name}"))?;
            }
        }
        Ok(())
    }

    fn filter_ports(&self, choice: &Choice) -> Result<(), Mismatch> {
        for (name, id) in &choice.ports {
            let (offered, dtype) = (choice.provider.dtypes(name), self.graph.values[id.0].ty.dtype);
            check(offered.contains(&dtype), "dtype", || format!("port {name} takes {}, not {dtype}", list(offered)))?;
        }
        for (name, id) in &choice.ports {
            let (port, value) = (&choice.provider.interface.ports[name], &self.graph.values[id.0]);
            let takes_plain_weight = (port.storage, port.layout) == (StorageClass::Weight, Layout::Rows);
            let is_fixed = matches!(value.ty.shape[0], Dim::Fixed(_));
            let (storage, layout) = match value.storage {
                Storage::Variable(_) | Storage::Activation if takes_plain_weight && is_fixed => {
                    (port.storage, port.layout)
                }
                Storage::Variable(_) => (StorageClass::Variable, Layout::Rows),
                Storage::Weight(_) => (StorageClass::Weight, port.layout),
                Storage::State(state) => (StorageClass::State, self.model.states[state].layout),
                Storage::Input(_) | Storage::Activation => {
                    (StorageClass::Activation, value.ty.dtype.activation_layout())
                }
            };
            check((port.storage, port.layout) == (storage, layout), "layout", || {
                format!("port {name} takes {:?} in {}, not {storage:?} in {layout}", port.storage, port.layout)
                    .to_lowercase()
            })?;
            let has_window =
                matches!(value.storage, Storage::State(state) if self.model.states[state].window.is_some());
            check(!has_window || choice.provider.map.provides.windows, "layout", || {
                format!("port {name} takes no window")
            })?;
        }
        Ok(())
    }

    fn filter_shapes(&self, choice: &mut Choice) -> Result<(), Mismatch> {
        for (name, id) in &choice.ports {
            let unified =
                choice.symbols.unify(&choice.provider.interface.ports[name].shape, &self.graph.values[id.0].ty.shape);
            unified.map_err(|error| ("shape", format!("port {name} {error}")))?;
        }
        let dim = |symbol: &str| choice.dim(symbol).expect("gates name symbols of the ports");
        for (symbol, unit) in &choice.provider.map.provides.multiple_of {
            let holds = matches!(dim(symbol), Dim::Fixed(size) if size % unit.get() == 0);
            check(holds, "shape", || {
                format!("{symbol} must be a multiple of {unit}, and is {}", self.graph.dim_text(dim(symbol)))
            })?;
        }
        for (symbol, most) in &choice.provider.map.provides.at_most {
            let size = dim(symbol).at(&self.graph.phases[self.phase].bounds);
            check(size <= *most, "shape", || format!("{symbol} must be at most {most}, and can be {size}"))?;
        }
        Ok(())
    }
}
