//! How ranks can divide the columns of an operation's result, so that each computes some from a part of the operands.
//! An operation that is not here needs its operands whole.

use kerncast_ir::{Attribute, DType, Dim, Graph, Node, Symbols};

/// A rank has the same fraction of each of the `symbols`, wherever one stands in an operand's shape.
pub struct Division {
    pub symbols: &'static [&'static str],
    /// It can be cut into equal units whose number divides this.
    pub units: usize,
    /// A row with several slots has as many runs, of which each is divided alike. None takes any number.
    pub operand_runs: Option<usize>,
    /// None keeps the operands'.
    pub result_runs: Option<usize>,
    pub kind: DivisionKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DivisionKind {
    /// It takes whole rows, and some of its weights' `columns`.
    Product { columns: usize, depth: usize },
    /// It goes on from divided operands.
    Follows,
    /// The same, but only to shrink what the ranks then gather.
    Shrinks,
}

/// The kernels for these take whole strips of columns.
const EXPERT_STRIP: usize = 64;
const CONVOLUTION_STRIP: usize = 16;

pub fn division(graph: &Graph, node: &Node) -> Option<Division> {
    let mut symbols = Symbols::default();
    for (place, operand) in graph.operands(node) {
        symbols.unify(node.signature.inputs[place].1, &graph.values[operand.0].ty.shape).ok()?;
    }
    let size = |name: &str| match (node.attributes.get(name), symbols.get(name)) {
        (Some(&Attribute::Size(size)), _) | (None, Some(Dim::Fixed(size))) => Some(size),
        _ => None,
    };
    let by = |symbols: &'static [&'static str], units: usize| Division {
        symbols,
        units,
        operand_runs: Some(1),
        result_runs: None,
        kind: DivisionKind::Follows,
    };
    let product = |units: usize, slots: usize| {
        let kind = DivisionKind::Product { columns: size("columns")?, depth: size("depth")? };
        Some(Division { result_runs: Some(slots), kind, ..by(&["columns"], units) })
    };
    let whole_units = |all: usize, each: usize| all.is_multiple_of(each).then_some(all / each);
    let in_slots =
        |symbols| Some(Division { operand_runs: size("slots"), ..by(symbols, size("width")? / size("slots")?) });
    const WIDTH: &[&str] = &["width"];
    Some(match node.signature.name {
        "linear" => product(size("columns")?, 1)?,
        "expert_linear" => product(whole_units(size("columns")?, EXPERT_STRIP)?, size("slots")?)?,
        "add" | "clamp" | "clamped_swiglu" | "gelu" | "gelu_tanh" | "mul" | "relu_squared" | "scale"
        | "select_rows" | "sigmoid" | "silu" | "soft_cap" | "softplus" => {
            Division { operand_runs: None, ..by(WIDTH, size("width")?) }
        }
        "add_bias" | "scale_columns" => by(WIDTH, size("width")?),
        "causal_conv" | "causal_conv_silu" => by(WIDTH, whole_units(size("width")?, CONVOLUTION_STRIP)?),
        "add_expert_bias" => in_slots(&["width", "columns"])?,
        "scale_experts" => in_slots(WIDTH)?,
        "mix_experts" => Division { result_runs: Some(1), ..in_slots(WIDTH)? },
        "quantize" => {
            Division { kind: DivisionKind::Shrinks, ..by(WIDTH, whole_units(size("width")?, DType::RECORD_LEN)?) }
        }
        "rms_norm" => by(WIDTH, size("width")? / size("group")?),
        "rope" => by(WIDTH, size("width")? / size("head_size")?),
        "attention" | "kv_append" => by(&["width", "heads", "kv_heads"], size("kv_heads")?),
        "gated_delta" | "selective_scan" => {
            let key_heads = size("key_width")? / size("key_size")?;
            // Value heads that take key heads in turn would each need a key head of another rank.
            let takes_turns =
                node.attributes.get("tiled") == Some(&Attribute::Flag(true)) && size("heads")? > key_heads;
            by(&["width", "heads", "key_width"], if takes_turns { 1 } else { key_heads })
        }
        _ => return None,
    })
}
