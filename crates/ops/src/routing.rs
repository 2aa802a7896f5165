//! What mixtures of experts may add: groups, scores that need no softmax, and biases.

use anyhow::{Result, ensure};
use kerncast_ir::{AttributeKind, DType, Operands, Signature};

use crate::{
    Call, Contract, Data, Gradient, Operation,
    experts::{CHOSEN, SCORES},
    routing_gradients,
};

const MAX_GROUPS: usize = 64;

pub(crate) fn check_groups(operands: &Operands) -> Result<()> {
    let groups = operands.size("groups")?;
    if groups == 0 {
        return Ok(());
    }
    let kept = operands.size("kept_groups")?;
    let group_size = operands.ratio("experts", "groups")?;
    ensure!(kept <= groups && groups <= MAX_GROUPS, "cannot keep {kept} of {groups} groups; the limit is {MAX_GROUPS}");
    ensure!(operands.size("slots")? <= kept * group_size, "{kept} groups of {group_size} cannot fill the slots");
    ensure!((1..=group_size.min(2)).contains(&operands.size("counted")?), "a group counts one or two of its scores");
    Ok(())
}

/// The indices of the scores, largest first. Ties go to the lowest index.
fn ranked(scores: &[f32]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
    order
}

/// The experts that `top_k` may choose, best first.
pub(crate) fn eligible(call: &Call, scores: &[f32]) -> Vec<usize> {
    let mut experts = ranked(scores);
    if let Some(group_size) = scores.len().checked_div(call.size("groups")) {
        let score_of = |group: &[f32]| ranked(group)[..call.size("counted")].iter().map(|&at| group[at]).sum();
        let group_scores: Vec<f32> = scores.chunks(group_size).map(score_of).collect();
        let kept = &ranked(&group_scores)[..call.size("kept_groups")];
        experts.retain(|expert| kept.contains(&(expert / group_size)));
    }
    experts
}

/// The score of each chosen expert, times `factor`. If `normalised`, it is first divided by their sum plus `epsilon`.
pub static CHOSEN_SCORES: Operation = Operation {
    signature: Signature {
        name: "chosen_scores",
        inputs: &[SCORES, CHOSEN],
        attributes: &[
            ("normalised", AttributeKind::Flag),
            ("epsilon", AttributeKind::Float),
            ("factor", AttributeKind::Float),
        ],
        output: &["rows", "slots"],
        indexes: Some((1, "experts")),
        check: |operands| operands.floats(&[0]),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("chosen_scores.in_order.v1", chosen_scores)],
    gradient: Gradient::Rule(routing_gradients::chosen_scores_rule),
};

fn chosen_scores(call: &mut Call) -> Data {
    let scores = call.inputs[0].floats().chunks(call.inputs[0].width());
    let mut weights = Vec::new();
    for (scores, chosen) in scores.zip(call.inputs[1].indices().chunks(call.shape[1])) {
        let picked = chosen.iter().map(|&expert| scores[expert as usize]);
        let sum = picked.clone().fold(0.0, |sum, score| sum + score);
        let divisor = if call.flag("normalised") { sum + call.float("epsilon") } else { 1.0 };
        weights.extend(picked.map(|score| score / divisor * call.float("factor")));
    }
    Data::Floats(weights)
}

/// Adds to each slot its expert's bias.
pub static ADD_EXPERT_BIAS: Operation = Operation {
    signature: Signature {
        name: "add_expert_bias",
        inputs: &[("x", &["rows", "width"]), ("bias", &["experts", "columns"]), CHOSEN],
        output: &["rows", "width"],
        indexes: Some((2, "experts")),
        check: |operands| {
            ensure!(
                operands.ratio("width", "columns")? == operands.size("slots")?,
                "a row holds a result for each slot"
            );
            operands.floats(&[0, 1])
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("add_expert_bias.f32.v1", |call| {
        let biases = call.inputs[2].indices().iter().flat_map(|&expert| call.inputs[1].row(expert as usize));
        Data::Floats(call.inputs[0].floats().iter().zip(biases).map(|(x, bias)| x + bias).collect())
    })],
    gradient: Gradient::Rule(|tape, node, dy| {
        tape.ensure_frozen(node.inputs[1])?;
        tape.give(node.inputs[0], |_| Ok(dy))
    }),
};

/// Multiplies each slot by its expert's factor.
pub static SCALE_EXPERTS: Operation = Operation {
    signature: Signature {
        name: "scale_experts",
        inputs: &[("x", &["rows", "width"]), ("factors", &["experts"]), CHOSEN],
        output: &["rows", "width"],
        indexes: Some((2, "experts")),
        check: |operands| operands.ratio("width", "slots").and_then(|_| operands.floats(&[0, 1])),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("scale_experts.f32.v1", |call| {
        let (x, factors, chosen) = (call.inputs[0], call.inputs[1].floats(), call.inputs[2]);
        let slots = x.floats().chunks(x.width() / chosen.width()).zip(chosen.indices());
        Data::Floats(slots.flat_map(|(slot, &expert)| slot.iter().map(move |x| x * factors[expert as usize])).collect())
    })],
    gradient: Gradient::Missing,
};

/// Puts expert i in slot i, for each row of `x`. With that, `expert_linear` gives each head a matrix of its own.
pub static EVERY_EXPERT: Operation = Operation {
    signature: Signature {
        name: "every_expert",
        inputs: &[("x", &["rows", "width"])],
        attributes: &[("slots", AttributeKind::Size)],
        output: &["rows", "slots"],
        limit: Some("slots"),
        check: |operands| operands.floats(&[0]).map(|_| DType::Index),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("every_expert.exact.v1", |call| {
        Data::Indices((0..call.shape[0]).flat_map(|_| 0..call.shape[1] as u32).collect())
    })],
    gradient: Gradient::Zero,
};
