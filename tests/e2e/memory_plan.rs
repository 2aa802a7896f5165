//! On random graphs, the memory plan never overlaps live buffers.

use std::{collections::BTreeMap, ops::Range};

use kerncast_compiler::{Lowered, Step, lower};
use kerncast_engine::Sources;
use kerncast_ir::{Application, DType, Dim, Graph, Model, Phase, Requirement, Span, Type, ValueId};
use kerncast_ops::operation;
use kerncast_registry::{Target, schema::Access};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// With few rows most calls are epilogues, and with many none is.
const ROWS: [usize; 2] = [3, 20];

/// Elementwise operations on a few widths, which can all work in place and some of which fuse.
fn random_graph(random: &mut StdRng, rows: usize) -> Graph {
    let phases = vec![Phase { name: "decode".into(), bounds: vec![rows] }];
    let mut graph = Graph { name: "random".into(), dims: vec!["rows".into()], phases, ..Graph::default() };
    let mut chains = [8, 40, 100].map(|width| {
        let ty = Type { dtype: DType::F32, shape: vec![Dim::Run(0), Dim::Fixed(width)], limit: None };
        vec![graph.input(&width.to_string(), ty).unwrap()]
    });
    for _ in 0..random.random_range(1..60) {
        let chain = &mut chains[random.random_range(0..3)];
        let name = ["add", "mul", "silu"][random.random_range(0..3)];
        let signature = &operation(name).unwrap().signature;
        let reach = if random.random_bool(0.8) { chain.len().min(3) } else { chain.len() };
        let inputs = signature.inputs.iter().map(|_| chain[chain.len() - 1 - random.random_range(0..reach)]).collect();
        let required = Requirement {
            contract: format!("{name}.f32.v1"),
            batching: "rows".into(),
            threading: None,
            provider: None,
        };
        let (attributes, section, span) = (BTreeMap::new(), String::new(), Span::default());
        chain.push(
            graph
                .apply(Application { signature, inputs, attributes, requires: vec![required], section, span })
                .unwrap(),
        );
    }
    let last = chains.iter().filter(|chain| chain.len() > 1).map(|chain| chain[chain.len() - 1]);
    graph.outputs = last.map(|value| (value.0.to_string(), value)).collect();
    graph
}

/// Tracks who owns each byte. Gives the number of results that took over an operand's memory.
fn simulate(lowered: &Lowered) -> usize {
    let (plan, graph) = (&lowered.plans[0], &lowered.model.entries[0]);
    let places = |step: &Step, access: Access| -> Vec<(ValueId, Range<usize>)> {
        let offsets =
            step.ports(access).filter_map(|(_, value)| Some((value, plan.buffers[*plan.homes.get(&value)?].offset)));
        offsets
            .map(|(value, offset)| (value, offset..offset + graph.values[value.0].ty.bytes(&graph.phases[0].bounds)))
            .collect()
    };
    let (mut owners, mut in_place) = (vec![None; plan.arena_bytes()], 0);
    for epoch in plan.steps.chunk_by(|a, b| a.epoch == b.epoch) {
        for (index, step) in epoch.iter().enumerate() {
            for (value, bytes) in places(step, Access::Read) {
                assert!(owners[bytes].iter().all(|owner| *owner == Some(value)), "{value:?} is lost in\n{lowered}");
            }
            for (result, written) in places(step, Access::Write) {
                let overlaps = |bytes: &Range<usize>| bytes.start < written.end && written.start < bytes.end;
                for (_, other) in epoch.iter().enumerate().filter(|(other, _)| *other != index) {
                    let mut touched = [places(other, Access::Read), places(other, Access::Write)].concat();
                    let waits = other.epilogue.iter().flat_map(|epilogue| &epilogue.producers);
                    if waits.map(|&producer| &plan.steps[producer]).any(|producer| std::ptr::eq(producer, step)) {
                        touched.retain(|(value, _)| *value != result);
                    }
                    assert!(!touched.iter().any(|(_, bytes)| overlaps(bytes)), "a race in\n{lowered}");
                }
                let own: Vec<_> = places(step, Access::Read).into_iter().filter(|(_, bytes)| overlaps(bytes)).collect();
                assert!(
                    own.len() <= 1 && own.iter().all(|(_, bytes)| *bytes == written),
                    "a partial alias in\n{lowered}"
                );
                in_place += own.len();
                owners[written].fill(Some(result));
            }
        }
    }
    in_place
}

#[test]
fn live_buffers_never_overlap() {
    let (registry, mut random) = (Sources::load(&[]).unwrap().registry, StdRng::seed_from_u64(5));
    let lowered = (0..400).flat_map(|_| ROWS).map(|rows| {
        let model = Model { entries: vec![random_graph(&mut random, rows)], max_length: 1, ..Model::default() };
        lower(model, &registry, Target::Scalar).unwrap()
    });
    assert!(lowered.map(|lowered| simulate(&lowered)).sum::<usize>() > 400, "the graphs must exercise reuse in place");
}
