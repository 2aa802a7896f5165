//! Operations that pick rows and round nothing.

use anyhow::ensure;
use kerncast_ir::{DType, Signature};

use crate::{Contract, Data, Operation, Tensor};

fn gather(table: &Tensor, indices: &Tensor) -> Data {
    Data::Floats(indices.indices().iter().flat_map(|&row| table.row(row as usize)).collect())
}

pub static EMBEDDING: Operation = Operation {
    signature: Signature {
        name: "embedding",
        inputs: &[("tokens", &["rows"]), ("table", &["vocabulary", "width"])],
        output: &["rows", "width"],
        check: |operands| {
            ensure!(matches!(operands.types[1].dtype, DType::Stored(_)), "the table must be in a weight format");
            operands.indexes(0, "vocabulary").map(|()| DType::F32)
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("embedding.exact.v1", |call| gather(call.inputs[1], call.inputs[0]))],
};

pub static SELECT_ROWS: Operation = Operation {
    signature: Signature {
        name: "select_rows",
        inputs: &[("x", &["rows", "width"]), ("indices", &["selected"])],
        output: &["selected", "width"],
        check: |operands| operands.indexes(1, "rows").and(operands.floats(&[0])),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("select_rows.exact.v1", |call| gather(call.inputs[0], call.inputs[1]))],
};
