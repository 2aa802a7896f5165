//! The weights that a circuit describes. They become the model's only once an operation reads them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::Tensor;
use kerncast_ir::{Part, Strides, Weight, WeightSource};
use kerncast_quant::Format;

use crate::reading::negated_exp;

pub type Tensors = BTreeMap<String, Tensor>;

pub fn elements(shape: &[usize]) -> Result<usize> {
    ensure!(!shape.is_empty(), "a weight needs a dimension");
    shape.iter().try_fold(1usize, |all, &size| all.checked_mul(size)).context("a weight is too large")
}

/// A tensor, or several of one shape stacked. Dimensions of 1 need not match.
pub fn tensors(all: &Tensors, names: &[String], shape: Vec<usize>) -> Result<Weight> {
    let significant = |shape: &[usize]| shape.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
    let (each, mut formats) = (elements(&shape)? / names.len().max(1), BTreeSet::new());
    for name in names {
        let tensor = all.get(name).with_context(|| format!("the tensor {name:?} is missing"))?;
        let (actual, wanted) = (&tensor.shape, &shape[usize::from(names.len() > 1)..]);
        let fits = significant(actual) == significant(wanted) && elements(wanted)? == each;
        ensure!(fits, "the tensor {name:?} has the shape {actual:?}, but the settings call for {wanted:?}");
        formats.insert(tensor.format.with_context(|| {
            let supported = Format::ALL.map(Format::name).join(", ");
            format!("the tensor {name:?} is stored as {}, which is not supported. Supported: {supported}", tensor.dtype)
        })?);
    }
    let Some(format) = formats.first().copied().filter(|_| formats.len() == 1) else {
        bail!("a weight needs tensors of one format, and {:?} and those after it have {formats:?}", names.first())
    };
    let part = |name: &String| Part::of(name, 0..each);
    Ok(Weight { name: names[0].clone(), format, shape, source: WeightSource::Parts(names.iter().map(part).collect()) })
}

/// Runs of rows, one after another, in a shape of as many elements.
pub fn rows(weight: &Weight, runs: &[(usize, usize)], shape: Vec<usize>) -> Result<Weight> {
    let (width, mut parts, mut values, mut count) = (weight.width(), Vec::new(), Vec::new(), 0);
    for &(start, end) in runs {
        ensure!(start < end && end <= weight.rows(), "{:?} has no rows {start} to {end}", weight.name);
        count += (end - start) * width;
        match weight.source.slice(start * width..end * width) {
            WeightSource::Parts(more) => parts.extend(more),
            WeightSource::Constant(more) => values.extend(more),
        }
    }
    ensure!(count > 0 && count == elements(&shape)?, "these rows of {:?} do not fill the shape {shape:?}", weight.name);
    let source = if parts.is_empty() { WeightSource::Constant(values) } else { WeightSource::Parts(parts) };
    Ok(Weight { name: weight.name.clone(), format: weight.format, shape, source })
}

pub fn transposed(all: &Tensors, weight: &Weight) -> Result<Weight> {
    let mut weight = weight.clone();
    let (WeightSource::Parts(parts), &[rows, columns]) = (&mut weight.source, &weight.shape[..]) else {
        bail!("only a matrix of the checkpoint can be transposed")
    };
    let tensor = &all[&parts[0].tensor];
    let whole = parts.len() == 1 && parts[0].keeps_order() && elements(&tensor.shape)? == rows * columns;
    let is_float = tensor.format.is_some_and(|format| format.scheme().is_none());
    ensure!(whole && is_float, "only a whole float tensor can be transposed, and {:?} is not one", weight.name);
    parts[0].transposed_rows = Some(rows);
    Ok(Weight { shape: vec![columns, rows], ..weight })
}

/// A stack of matrices from anywhere in a weight that is one run of a tensor. Blocks that it cuts apart become FP32.
pub fn strided(weight: &Weight, strides: Strides) -> Result<Weight> {
    let name = &weight.name;
    let part = match weight.parts() {
        [part] if part.keeps_order() => part,
        _ => bail!("only one run of a tensor can be strided, and {name:?} is not one"),
    };
    let count = elements(&strides.shape)?;
    let spans = strides.shape.iter().zip(strides.steps).map(|(size, step)| size.saturating_sub(1).saturating_mul(step));
    let last = spans.fold(strides.first, usize::saturating_add);
    ensure!(
        count > 0 && count.max(last.saturating_add(1)) <= part.elements.len(),
        "{name:?} does not hold {strides:?}"
    );

    let strides = Strides { first: part.elements.start + strides.first, ..strides };
    let block = weight.format.block_len();
    let edges = [strides.first, strides.steps[0], strides.steps[1], strides.shape[2]];
    let keeps_blocks = block == 1 || (strides.steps[2] == 1 && edges.iter().all(|edge| edge % block == 0));
    Ok(Weight {
        name: name.clone(),
        format: if keeps_blocks { weight.format } else { Format::F32 },
        shape: strides.shape.into(),
        source: WeightSource::Parts(vec![Part { elements: 0..count, strides: Some(strides), ..part.clone() }]),
    })
}

pub fn negate_exp(weight: &mut Weight) -> Result<()> {
    ensure!(weight.parts().iter().all(Part::keeps_values), "negated_exp must be the first change to {:?}", weight.name);
    match &mut weight.source {
        WeightSource::Parts(parts) => parts.iter_mut().for_each(|part| part.negated_exp = true),
        WeightSource::Constant(values) => values.iter_mut().for_each(|value| *value = negated_exp(*value)),
    }
    Ok(())
}

pub fn add(weight: &mut Weight, plus: f32) {
    match &mut weight.source {
        WeightSource::Parts(parts) => parts.iter_mut().for_each(|part| part.plus += plus),
        WeightSource::Constant(values) => values.iter_mut().for_each(|value| *value += plus),
    }
}

pub fn check_order(order: Option<&Vec<usize>>, count: usize, what: &str) -> Result<()> {
    let lists_each =
        |order: &Vec<usize>| order.len() == count && BTreeSet::from_iter(order).into_iter().copied().eq(0..count);
    ensure!(order.is_none_or(lists_each), "gguf_{what}s must list each {what} once");
    Ok(())
}
