//! The call IR: each step as a C call, with every argument taken from where its map says.

use std::{collections::BTreeMap, fmt, sync::Arc};

use anyhow::{Result, ensure};
use kerncast_ir::{Attribute, DType, Dim, Storage, ValueId};
use kerncast_registry::{Provider, schema::Source};

use crate::{Lowered, Plan, Step};

pub struct Program {
    /// Those in use, in the order of the profile's counters.
    pub providers: Vec<Arc<Provider>>,
    /// One for each plan.
    pub functions: Vec<Function>,
}

pub struct Function {
    pub name: String,
    pub statements: Vec<Statement>,
}

pub enum Statement {
    Section(String),
    Barrier,
    /// The item of the weight file that threads fetch while they wait at the next barrier.
    ReadAhead(usize),
    PageIn(PageIn),
    Call(Call),
    /// A call that has epilogues. Like those, it is named by its step.
    Producer {
        step: usize,
        call: Call,
    },
    /// It runs from inside its producers.
    Epilogue {
        step: usize,
        call: Call,
    },
    /// With several rows, a barrier; then the epilogues among these steps that are left to the owners of rows.
    ShareRows {
        first: usize,
        last: usize,
    },
}

/// Comes before a call that reads some experts of a stack. It does nothing unless the weights are paged.
pub struct PageIn {
    /// Index into the weight file's items.
    pub item: usize,
    pub expert_bytes: usize,
    pub chosen: Argument,
    /// The shape of `chosen`.
    pub rows: Dim,
    pub slots: usize,
}

pub struct Call {
    /// Index into [`Program::providers`].
    pub provider: usize,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    Arena {
        value: ValueId,
        offset: usize,
    },
    /// Index into the weight file's items.
    Weight(usize),
    State(usize),
    Variable(usize),
    Input(usize),
    Output(usize),
    Dim(Dim),
    Attribute(Attribute),
    DType(DType),
    Selector(String),
    /// An optional port that the node leaves out.
    Absent,
    Segments,
    ThreadScratch,
    SharedScratch {
        offset: usize,
    },
    Stage(usize),
}

pub fn bind(lowered: &Lowered) -> Result<Program> {
    let used = lowered.plans.iter().flat_map(|plan| &plan.steps).map(|step| step.choice.provider());
    let providers: BTreeMap<&str, &Arc<Provider>> = used.map(|provider| (provider.id(), provider)).collect();
    let mut program = Program { providers: providers.into_values().cloned().collect(), functions: Vec::new() };
    for plan in &lowered.plans {
        let (mut statements, mut epoch, mut section) = (Vec::new(), 0, "");
        for (index, step) in plan.steps.iter().enumerate() {
            let provider = program.providers.partition_point(|provider| provider.id() < step.choice.provider().id());
            let node = &lowered.graph(plan).nodes[step.choice.last_node()];
            for stage in 0..=step.last_epoch() - step.epoch {
                if std::mem::replace(&mut epoch, step.epoch + stage) < epoch {
                    statements.extend(share_rows(plan, epoch - 1));
                    statements.extend(read_ahead(lowered, plan, epoch - 1));
                    statements.push(Statement::Barrier);
                }
                if std::mem::replace(&mut section, &node.section) != section {
                    statements.push(Statement::Section(section.to_owned()));
                }
                if stage == 0 {
                    statements.extend(page_ins(lowered, plan, step).map(Statement::PageIn));
                }
                let parameters = step.choice.provider().parameters();
                let arguments =
                    parameters.map(|parameter| argument(lowered, plan, step, stage, &parameter.from)).collect();
                let call = Call { provider, arguments };
                statements.push(if step.epilogue.is_some() {
                    Statement::Epilogue { step: index, call }
                } else if epoch == step.last_epoch() && !plan.epilogues_of(index).is_empty() {
                    Statement::Producer { step: index, call }
                } else {
                    Statement::Call(call)
                });
            }
        }
        statements.extend(share_rows(plan, epoch));
        program.functions.push(Function { name: lowered.plan_name(plan), statements });
    }
    program.verify(lowered)?;
    Ok(program)
}

fn share_rows(plan: &Plan, epoch: usize) -> Option<Statement> {
    let from = plan.steps.partition_point(|step| step.epoch < epoch);
    let within = (from..plan.steps.len()).take_while(|&index| plan.steps[index].epoch == epoch);
    let mut shared = within.filter(|&index| plan.steps[index].is_by_rows());
    let first = shared.next()?;
    Some(Statement::ShareRows { first, last: shared.last().unwrap_or(first) })
}

fn read_ahead(lowered: &Lowered, plan: &Plan, epoch: usize) -> Option<Statement> {
    let (index, port) = plan.read_ahead(lowered.graph(plan), epoch)?;
    match argument(lowered, plan, &plan.steps[index], 0, &Source::Port(port.to_owned())) {
        Argument::Weight(item) => Some(Statement::ReadAhead(item)),
        _ => None,
    }
}

fn page_ins(lowered: &Lowered, plan: &Plan, step: &Step) -> impl Iterator<Item = PageIn> {
    let graph = lowered.graph(plan);
    let argument_at = |port: &str| argument(lowered, plan, step, 0, &Source::Port(port.to_owned()));
    step.choice.ports().iter().filter_map(move |(port, &stack)| {
        let Argument::Weight(item) = argument_at(port) else { return None };
        let expert_bytes = lowered.weights.items[item].expert_bytes?;
        let (port, chosen) = step.chosen_experts(graph, stack).expect("an item is paged only if every use chooses");
        let ty = &graph.values[chosen.0].ty;
        Some(PageIn { item, expert_bytes, chosen: argument_at(port), rows: ty.shape[0], slots: ty.width() })
    })
}

fn argument(lowered: &Lowered, plan: &Plan, step: &Step, stage: usize, source: &Source) -> Argument {
    const VALIDATED: &str = "the registry checks each parameter's source";
    let (graph, choice) = (lowered.graph(plan), &step.choice);
    match source {
        Source::Port(port) => {
            let Some(&value) = choice.ports().get(port) else { return Argument::Absent };
            match (graph.values[value.0].storage, graph.output_index(value)) {
                (Storage::Input(input), _) => Argument::Input(input),
                (Storage::State(state), _) => Argument::State(state),
                (Storage::Variable(variable), _) => Argument::Variable(variable),
                (Storage::Weight(weight), _) => {
                    Argument::Weight(lowered.weights.find(weight, choice.provider().interface.ports[port].layout))
                }
                (Storage::Activation, Some(output)) => Argument::Output(output),
                (Storage::Activation, None) => {
                    Argument::Arena { value, offset: plan.buffers[plan.homes[&value]].offset }
                }
            }
        }
        Source::Dim(symbol) => Argument::Dim(choice.dim(symbol).expect(VALIDATED)),
        Source::Attribute(name) => Argument::Attribute(choice.attribute(graph, name).expect(VALIDATED)),
        Source::DType(port) => Argument::DType(graph.values[choice.ports()[port].0].ty.dtype),
        Source::Selector => Argument::Selector(choice.selector().expect(VALIDATED).to_owned()),
        Source::Segments => Argument::Segments,
        Source::Scratch => Argument::ThreadScratch,
        Source::SharedScratch => {
            Argument::SharedScratch { offset: plan.buffers[step.shared_scratch.expect(VALIDATED)].offset }
        }
        Source::Stage => Argument::Stage(stage),
    }
}

impl Function {
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.statements.iter().filter_map(|statement| match statement {
            Statement::Call(call) | Statement::Producer { call, .. } | Statement::Epilogue { call, .. } => Some(call),
            _ => None,
        })
    }
}

impl Program {
    /// The calls must be those of the resolver's trace, each with all its arguments.
    fn verify(&self, lowered: &Lowered) -> Result<()> {
        for (function, plan) in self.functions.iter().zip(&lowered.plans) {
            let traced = plan.trace.calls().into_iter().map(|choice| choice.provider());
            let traced = traced.flat_map(|provider| std::iter::repeat_n(provider.id(), provider.map.execution.stages));
            let called = function.calls().map(|call| self.providers[call.provider].id());
            ensure!(traced.eq(called), "{} does not make the calls that were resolved", function.name);
            for call in function.calls() {
                let provider = &self.providers[call.provider];
                ensure!(call.arguments.len() == provider.parameters().count(), "{} lacks an argument", provider.id());
            }
        }
        Ok(())
    }
}

impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |Call { provider, arguments }: &Call| {
            let arguments: Vec<String> = arguments.iter().map(Argument::to_string).collect();
            format!("{}({})", self.providers[*provider].symbol(), arguments.join(", "))
        };
        for function in &self.functions {
            writeln!(out, "function {}", function.name)?;
            for statement in &function.statements {
                match statement {
                    Statement::Section(section) => writeln!(out, "  # {}", section.escape_debug())?,
                    Statement::Barrier => writeln!(out, "  barrier")?,
                    Statement::ReadAhead(item) => writeln!(out, "  read weight {item} ahead")?,
                    Statement::PageIn(PageIn { item, chosen, .. }) => {
                        writeln!(out, "  page in weight {item} by {chosen}")?;
                    }
                    Statement::Call(call) | Statement::Producer { call, .. } => writeln!(out, "  {}", text(call))?,
                    Statement::Epilogue { call, .. } => writeln!(out, "    then {}", text(call))?,
                    Statement::ShareRows { .. } => writeln!(out, "  with several rows: barrier, then row by row")?,
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Arena { value, offset } => write!(out, "%{} at {offset}", value.0),
            Self::Weight(item) => write!(out, "weight {item}"),
            Self::State(state) => write!(out, "state {state}"),
            Self::Variable(variable) => write!(out, "variable {variable}"),
            Self::Input(input) => write!(out, "input {input}"),
            Self::Output(output) => write!(out, "output {output}"),
            Self::Dim(Dim::Fixed(size)) => write!(out, "{size}"),
            Self::Dim(Dim::Run(dim)) => write!(out, "dim {dim}"),
            Self::Attribute(attribute) => write!(out, "{attribute}"),
            Self::DType(dtype) => write!(out, "{dtype}"),
            Self::Selector(selector) => write!(out, "{selector}"),
            Self::Absent => write!(out, "none"),
            Self::Segments => write!(out, "segments"),
            Self::ThreadScratch => write!(out, "scratch"),
            Self::SharedScratch { offset } => write!(out, "scratch at {offset}"),
            Self::Stage(stage) => write!(out, "stage {stage}"),
        }
    }
}
