//! Tests one provider from its map alone: each case of its interface becomes a small entry graph.

use std::{collections::BTreeMap, io::BufWriter};

use anyhow::{Context, Result, ensure};
use kerncast_compiler::{Lowered, bind, lower};
use kerncast_engine::Sources;
use kerncast_ir::{
    Application, DType, Dim, Graph, Layout, Model, Phase, Requirement, Role, Span, State, Storage, Type, Value,
    ValueId, Variable, Weight, WeightSource,
};
use kerncast_ops::{Data, Draft, Interpreter, Sequence, kv_cache, operation};
use kerncast_registry::{
    Cut, Provider,
    schema::{Access, Case, StorageClass},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{Bench, Recording, References, encode::POISON, peers::RandomPeers, random, state_memory::uses_state};

/// One way to use a provider: a dtype for each read port, and a contract for each operation.
#[derive(Clone, Default)]
struct Variant<'a> {
    dtypes: BTreeMap<&'a str, DType>,
    contracts: Vec<&'a str>,
    batching: &'a str,
}

fn variants(provider: &Provider) -> Result<Vec<Variant<'_>>> {
    fn times<'a, T: Copy>(
        variants: Vec<Variant<'a>>,
        choices: &[T],
        set: impl Fn(&mut Variant<'a>, T),
    ) -> Vec<Variant<'a>> {
        let pairs = variants.iter().flat_map(|variant| choices.iter().map(move |&choice| (variant.clone(), choice)));
        pairs.map(|(mut variant, choice)| (set(&mut variant, choice), variant).1).collect()
    }
    let batchings: Vec<&str> = provider.map.provides.batching.iter().map(String::as_str).collect();
    let mut all = times(vec![Variant::default()], &batchings, |variant, batching| variant.batching = batching);
    for (name, _) in provider.interface.ports.iter().filter(|(_, port)| port.access != Access::Write) {
        all = times(all, provider.dtypes(name), |variant, dtype| variant.dtypes.extend([(name.as_str(), dtype)]));
    }
    for step in &provider.interface.computes {
        let operation = operation(&step.operation)?;
        let contracts = provider.map.numerics.contracts.iter().map(String::as_str);
        let own: Vec<&str> = contracts.filter(|name| operation.contract(name).is_ok()).collect();
        all = times(all, &own, |variant, contract| variant.contracts.push(contract));
    }
    Ok(all)
}

/// A model being filled with one entry for each case.
struct Cases<'a> {
    provider: &'a Provider,
    model: Model,
    /// For each entry, its case and the sizes of its run-time dimensions.
    entries: Vec<(&'a Case, Vec<usize>)>,
}

impl<'a> Cases<'a> {
    fn size(case: &Case, symbol: &str) -> Result<usize> {
        let given = symbol.parse().ok().or(case.with.get(symbol).map(|&size| size as usize));
        given.with_context(|| format!("a case gives no {symbol}"))
    }

    fn within_gates(&self, case: &Case, variant: &Variant) -> Result<bool> {
        let (provides, mut within) = (&self.provider.map.provides, true);
        within &= provides.windows || !case.with.contains_key("window");
        for (symbol, unit) in &provides.multiple_of {
            within &= Self::size(case, symbol)? % unit.get() == 0;
        }
        for (symbol, most) in &provides.at_most {
            within &= Self::size(case, symbol)? <= *most;
        }
        for (port, dtype) in variant.dtypes.iter().filter(|(_, dtype)| dtype.block_len() > 1) {
            let shape = &self.provider.interface.ports[*port].shape;
            within &= Self::size(case, &shape[shape.len() - 1])? % dtype.block_len() == 0;
        }
        Ok(within)
    }

    /// What an index port's elements stay below, if not the sequence's length.
    fn limit<'n>(&self, index_port: &'n str, case: &Case) -> Option<&'n str> {
        let own = self.provider.interface.computes.iter().find_map(|step| {
            let (at, symbol) = operation(&step.operation).ok()?.signature.indexes?;
            (*step.inputs.get(at)? == index_port).then_some(symbol)
        });
        own.or(case.with.contains_key(index_port).then_some(index_port))
    }

    fn port(&mut self, graph: &mut Graph, name: &str, dtype: DType, case: &Case) -> Result<ValueId> {
        let port = &self.provider.interface.ports[name];
        let dim = |symbol: &str| match graph.dims.iter().position(|dim| dim == symbol) {
            Some(index) => Ok(Dim::Run(index)),
            None => Self::size(case, symbol).map(Dim::Fixed),
        };
        let shape: Vec<Dim> = port.shape.iter().map(|symbol| dim(symbol)).collect::<Result<_>>()?;
        let limit =
            (dtype == DType::Index).then(|| self.limit(name, case).map_or(Ok(Dim::Fixed(Model::MAX_LENGTH)), dim));
        let ty = Type { dtype, shape, limit: limit.transpose()? };
        let Model { weights, states, variables, .. } = &mut self.model;
        let weight = |number: usize, format| {
            let shape = ty.shape.iter().map(|dim| dim.at(&[])).collect();
            Weight { source: WeightSource::Parts(Vec::new()), name: number.to_string(), format, shape }
        };
        Ok(match (port.storage, dtype) {
            (StorageClass::Weight, DType::Stored(format)) => {
                weights.push(weight(weights.len(), format));
                graph.weight(weights.len() - 1, &weights[weights.len() - 1])
            }
            (StorageClass::Variable, DType::Stored(format)) => {
                let index = variables.len();
                variables.push(Variable { role: Role::Value, weight: weight(index, format).into() });
                graph.variable(index, &variables[index], &variables[index].weight.shape)
            }
            (StorageClass::State, _) => {
                let window = case.with.get("window").map(|&window| window as usize);
                let value_size = case.with.get(State::VALUE_SIZE).filter(|_| port.layout != Layout::Rows);
                let value_size = value_size.map(|&size| size as usize);
                states.push(State { name: name.to_owned(), ty, layout: port.layout, window, ring: None, value_size });
                graph.state(states.len() - 1, &states[states.len() - 1])
            }
            _ => graph.input(name, ty)?,
        })
    }

    fn add(&mut self, case: &'a Case, variant: &Variant) -> Result<()> {
        let Provider { map, interface, document, .. } = self.provider;
        let activations = interface.ports.values().filter(|port| port.storage == StorageClass::Activation);
        let mut dims: Vec<String> = activations.map(|port| port.shape[0].clone()).collect();
        let held = interface
            .ports
            .values()
            .filter(|port| matches!(port.storage, StorageClass::Weight | StorageClass::Variable));
        let fixed: Vec<&String> = held.flat_map(|port| &port.shape).collect();
        dims.retain(|dim| dim.parse::<usize>().is_err() && !fixed.contains(&dim));
        dims.sort();
        dims.dedup();
        let sizes: Vec<usize> = dims.iter().map(|dim| Self::size(case, dim)).collect::<Result<_>>()?;
        let bounds: Vec<usize> = sizes.iter().map(|&size| size.max(1)).collect();
        let phases = map.provides.phases.iter().map(|name| Phase { name: name.clone(), bounds: bounds.clone() });
        let phases = phases.filter(|phase| !self.provider.evidence(&phase.name).is_empty()).collect();
        let name = format!(
            "case {} {:?} {:?}",
            self.entries.len(),
            case.with,
            variant.dtypes.values().map(DType::to_string).collect::<Vec<_>>()
        );
        let mut graph = Graph { name: name.replace('"', ""), dims, phases, ..Graph::default() };

        let cut = self.provider.partition().map(|partition| partition.by);
        let mut values = BTreeMap::new();
        for (&name, &dtype) in &variant.dtypes {
            if !interface.ports[name].optional || case.with.contains_key(name) {
                let mut value = self.port(&mut graph, name, dtype, case)?;
                if cut.is_some_and(|cut| cut != Cut::Tiles) {
                    value = copied(&mut graph, value)?;
                }
                values.insert(name, value);
            }
        }
        for (step, &contract) in interface.computes.iter().zip(&variant.contracts) {
            let signature = &operation(&step.operation)?.signature;
            let required = Requirement {
                contract: contract.into(),
                batching: variant.batching.into(),
                threading: None,
                provider: Some(map.id.clone()),
            };
            let output = graph.apply(Application {
                signature,
                inputs: step.inputs.iter().filter_map(|input| values.get(input.as_str()).copied()).collect(),
                attributes: signature.read_attributes(|name| case.with.get(name).copied())?,
                requires: vec![required; graph.phases.len()],
                section: String::new(),
                span: Span { file: document.origin.clone(), line: 1, text: String::new() },
            })?;
            values.insert(&step.output, output);
            if let Some(port) =
                interface.ports.get(&step.output).filter(|port| port.storage == StorageClass::Activation)
            {
                let dtype = graph.values[output.0].ty.dtype;
                ensure!(port.dtypes.contains(&dtype), "a case makes {} {dtype}", step.output);
                if !self.provider.dtypes(&step.output).contains(&dtype) {
                    return Ok(());
                }
                graph.outputs.push((step.output.clone(), output));
            }
        }
        for at in (0..graph.outputs.len()).filter(|_| cut.is_some()) {
            let result = graph.outputs[at].1;
            graph.outputs[at].1 = copied(&mut graph, result)?;
        }
        self.model.entries.push(graph);
        self.entries.push((case, sizes));
        Ok(())
    }
}

/// Passes rows of floats through a call that keeps them. That puts a declared partition to use: in a case of few rows,
/// the provider is an epilogue of the copies of its operands, and the copies of its results are epilogues of it.
fn copied(graph: &mut Graph, value: ValueId) -> Result<ValueId> {
    let Value { storage, ty, .. } = &graph.values[value.0];
    let is_rows = matches!(storage, Storage::Input(_) | Storage::Activation) && ty.shape.len() == 2;
    if !is_rows || ty.dtype != DType::F32 {
        return Ok(value);
    }
    let signature = &operation("scale")?.signature;
    let required =
        Requirement { contract: "scale.f32.v1".into(), batching: "rows".into(), threading: None, provider: None };
    graph.apply(Application {
        signature,
        inputs: vec![value],
        attributes: signature.read_attributes(|_| Some(1.0))?,
        requires: vec![required; graph.phases.len()],
        section: String::new(),
        span: Span::default(),
    })
}

/// A sequence whose states hold `length` random tokens, and `rows` more in caches that the graph only reads.
fn filled_sequence(random: &mut StdRng, model: &Model, graph: &Graph, [length, rows]: [usize; 2]) -> Sequence {
    let capacity = length + rows;
    let held = |index: usize| if uses_state(graph, index) { model.states[index].bytes(capacity) } else { 0 };
    let states = (0..model.states.len()).map(|index| vec![POISON; held(index)]).collect();
    let mut sequence = Sequence { length, capacity, states, draft: Draft::default() };
    let appended = graph.nodes.iter().any(|node| node.signature.writes_state);
    for value in &graph.values {
        let Storage::State(index) = value.storage else { continue };
        let (declared, state) = (&model.states[index], &mut sequence.states[index]);
        if !declared.is_cache() {
            let values = random::floats(random, usize::from(length > 0), state.len() / 4);
            state[..4 * values.len()].copy_from_slice(bytemuck::cast_slice(&values));
            continue;
        }
        let layout = declared.kv_layout();
        for token in 0..length + if appended { 0 } else { rows } {
            let [keys, values]: [Vec<f32>; 2] = std::array::from_fn(|_| {
                (0..layout.heads * layout.head_size).map(|_| random.random_range(-1.5..1.5)).collect()
            });
            kv_cache::write(layout, state, token, &keys, layout.has_values.then_some(&values));
        }
    }
    sequence
}

/// Makes a tree of most of a segment's last rows, as far as the rules for one allow.
fn random_draft(random: &mut StdRng, lowered: &Lowered, [length, rows]: [usize; 2]) -> Draft {
    let drafted = (rows - random.random_range(0..2)).min(lowered.max_draft());
    let branches = drafted <= lowered.model.branching_room(length + rows - drafted);
    let mut paths: Vec<u32> = Vec::new();
    for row in 0..drafted {
        let parent = if branches { random.random_range(0..=row) } else { row };
        paths.push(parent.checked_sub(1).map_or(0, |parent| paths[parent]) | 1 << row);
    }
    Draft { paths, accepted: random.random_range(0..1 << lowered.max_draft().min(length)) }
}

/// Random weights, and the interpreter's steps with them.
pub(crate) struct Reference {
    weights: BTreeMap<String, Vec<u8>>,
    recording: Recording,
}

fn record(lowered: &Lowered, entries: &[(&Case, Vec<usize>)]) -> Result<Reference> {
    let (model, mut random) = (&lowered.model, StdRng::seed_from_u64(0));
    let weights = model
        .weights
        .iter()
        .map(|weight| (weight.name.clone(), random::weight(&mut random, weight.format, weight.rows(), weight.width())));
    let weights: BTreeMap<String, Vec<u8>> = weights.collect();
    let mut interpreter = Interpreter::new(model, |weight| Ok(weights[&weight.name].clone()))?;

    let mut recording = Recording::with_variables(model);
    recording.link(&mut interpreter, RandomPeers);
    for (index, plan) in lowered.plans.iter().enumerate() {
        let (graph, (case, dims)) = (lowered.graph(plan), &entries[plan.entry]);
        let bound = |floats: &mut [f32]| {
            case.with.get("largest").into_iter().for_each(|&most| floats.iter_mut().for_each(|x| *x %= most as f32));
        };
        let inputs = graph.input_types().into_iter().map(|ty| random::activation(&mut random, ty, dims));
        let mut inputs: Vec<Data> = inputs.collect();
        for input in &mut inputs {
            if let Data::Floats(floats) = input {
                bound(floats);
            }
        }
        for value in &graph.values {
            let Storage::Variable(index) = value.storage else { continue };
            let weight = &model.variables[index].weight;
            let own = &mut recording.variables[model.variable_spans()[index].clone()];
            own.copy_from_slice(&random::floats(&mut random, weight.rows(), weight.width()));
            bound(own);
        }
        let mut sequences: Vec<_> =
            case.segments.iter().map(|&segment| filled_sequence(&mut random, model, graph, segment)).collect();
        let mut runs = vec![sequences.clone()];
        if lowered.max_draft() > 0 && graph.input_types().iter().all(|ty| ty.limit.is_none()) {
            for (sequence, &segment) in sequences.iter_mut().zip(&case.segments) {
                sequence.draft = random_draft(&mut random, lowered, segment);
            }
            runs.push(sequences);
        }
        for sequences in &mut runs {
            let mut spans = Vec::from_iter(sequences.iter_mut().zip(case.segments.iter().map(|[_, rows]| *rows)));
            recording.step((lowered, &interpreter), index, dims, &inputs, &mut spans)?;
        }
    }
    Ok(Reference { weights, recording })
}

impl Bench {
    /// Runs every case in every dtype and contract that the provider claims, and every phase that it is eligible for.
    /// Gives the number of steps.
    pub fn check_provider(&self, sources: &Sources, provider: &Provider, references: &References) -> Result<usize> {
        self.check(sources, provider, references).with_context(|| {
            format!("{}: {} fails its leaf test", provider.document.locate("impl.symbol"), provider.id())
        })
    }

    fn check(&self, sources: &Sources, provider: &Provider, references: &References) -> Result<usize> {
        ensure!(provider.map.evidence.values().any(|trials| !trials.is_empty()), "it has evidence for no phase");
        let segments = provider.interface.cases.iter().flat_map(|case| &case.segments);
        let max_length = segments.map(|[length, rows]| length + rows).max().unwrap_or(1);
        let mut cases = Cases { provider, model: Model { max_length, ..Model::default() }, entries: Vec::new() };
        for (name, _) in provider.interface.ports.iter().filter(|(_, port)| port.optional) {
            let naming = provider.interface.cases.iter().filter(|case| case.with.contains_key(name)).count();
            let has_both = 0 < naming && naming < provider.interface.cases.len();
            ensure!(has_both, "its interface needs cases with the optional port {name}, and cases without");
        }
        for variant in variants(provider)? {
            let before = cases.entries.len();
            for case in &provider.interface.cases {
                if cases.within_gates(case, &variant)? {
                    cases.add(case, &variant)?;
                }
            }
            ensure!(
                cases.entries.len() > before,
                "no case of its interface is within its gates for {:?}",
                variant.dtypes
            );
        }
        cases.model.size_rings();
        let lowered = lower(cases.model, &sources.registry, self.target)?;
        let reference = references.leaf.get(provider.id(), || record(&lowered, &cases.entries))?;
        let Reference { weights, recording } = &*reference;
        let file = tempfile::NamedTempFile::new()?;
        let rows = |weight: &Weight, rows: std::ops::Range<usize>| {
            let row_bytes = weight.format.bytes(weight.width());
            Ok(weights[&weight.name][rows.start * row_bytes..rows.end * row_bytes].to_vec())
        };
        lowered.weights.write(&lowered.weights.base, &lowered.model, &rows, &mut BufWriter::new(&file))?;
        self.replay(recording, sources, (&lowered, &bind(&lowered)?), file.path())?;
        Ok(recording.steps())
    }
}
