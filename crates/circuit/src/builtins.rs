//! The functions that circuits can call. Arguments and results cross as JSON, so that serde does the checking.

use std::cell::RefMut;

use anyhow::{Context as _, Result, bail};
use kerncast_ir::{Export, Fresh, Module, Setting, Span, State, Strides, Type, Weight, WeightSource};
use kerncast_quant::Format;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use starlark::{
    collections::SmallMap,
    environment::GlobalsBuilder,
    eval::Evaluator,
    starlark_module,
    values::{
        Value,
        float::UnpackFloat,
        list::{ListRef, UnpackList},
        none::{NoneOr, NoneType},
        structs::AllocStruct,
    },
};

use crate::{
    hydration::{Extent, Handle, Hydration, Kind},
    library::is_shared,
    views,
};

pub use context::Context;

#[allow(unsafe_code, reason = "Starlark's derive implements an unsafe trait")]
mod context {
    #[derive(starlark::any::ProvidesStaticType)]
    pub struct Context<'a>(pub std::cell::RefCell<crate::Hydration<'a>>);
}

fn hydration<'a, 'e>(evaluator: &Evaluator<'_, 'a, 'e>) -> Result<RefMut<'a, Hydration<'e>>> {
    let context = evaluator.extra.and_then(|extra| extra.downcast_ref::<Context>());
    Ok(context.context("this works only inside build()")?.0.borrow_mut())
}

fn parse<T: DeserializeOwned>(value: Value, what: &str) -> Result<T> {
    let parsed = value.to_json().and_then(|json| Ok(serde_json::from_str(&json)?));
    parsed.with_context(|| format!("{value} is not {what}"))
}

fn give<'v>(handle: Handle, evaluator: &Evaluator<'v, '_, '_>) -> Result<Value<'v>> {
    let Json::Object(fields) = json!(handle) else { bail!("a handle is a record") };
    Ok(evaluator.heap().alloc(AllocStruct(fields)))
}

fn derive<'v>(evaluator: &Evaluator<'v, '_, '_>, make: impl FnOnce(&Hydration) -> Result<Weight>) -> Result<Value<'v>> {
    let mut hydration = hydration(evaluator)?;
    let weight = make(&hydration)?;
    give(hydration.hold(weight), evaluator)
}

fn setting(value: Value) -> Result<Setting> {
    Ok(match value.get_type() {
        "bool" => Setting::Flag(parse(value, "a flag")?),
        "int" => Setting::Count(parse(value, "a count")?),
        "float" => Setting::Float(parse::<f64>(value, "a number")? as f32),
        "list" => Setting::List(
            ListRef::from_value(value).into_iter().flat_map(ListRef::iter).map(setting).collect::<Result<_>>()?,
        ),
        _ => Setting::Text(parse(value, "a flag, a number, a string or a list")?),
    })
}

/// The innermost call in the family's own file.
fn caller(evaluator: &Evaluator) -> Span {
    let places = (0..evaluator.call_stack_count()).filter_map(|depth| evaluator.call_stack_nth_location(depth));
    let place = places.into_iter().find(|place| !is_shared(place.filename())).or(evaluator.call_stack_top_location());
    place.map_or_else(Span::default, |place| {
        let line = place.resolve_span().begin.line;
        Span { file: place.filename().to_owned(), line: line + 1, text: place.file.source_line(line).to_owned() }
    })
}

#[starlark_module]
pub fn builtins(globals: &mut GlobalsBuilder) {
    /// A tensor of the checkpoint; or, from a list of names, a stack of them along the first dimension.
    fn tensor<'v>(
        names: Value<'v>,
        shape: UnpackList<usize>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let names =
            names.unpack_str().map_or_else(|| parse(names, "a list of names"), |name| Ok(vec![name.to_owned()]))?;
        derive(eval, |hydration| views::tensors(&hydration.tensors, &names, shape.items))
    }

    /// Gives a blank checkpoint a tensor, which training starts as normal noise.
    fn fresh(
        name: String,
        shape: UnpackList<usize>,
        mean: UnpackFloat,
        deviation: UnpackFloat,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        let fresh = Fresh { shape: shape.items, mean: mean.0 as f32, deviation: deviation.0 as f32 };
        hydration(eval)?.add_fresh(name, fresh).map(|()| NoneType)
    }

    /// Lets an adapter add to a matrix, under any of these names. The orders give its rows and columns among the adapter's.
    fn adaptable<'v>(
        weight: Value<'v>,
        names: UnpackList<String>,
        #[starlark(require = named, default = NoneOr::None)] rows: NoneOr<UnpackList<usize>>,
        #[starlark(require = named, default = NoneOr::None)] columns: NoneOr<UnpackList<usize>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        let [row_order, column_order] = [rows, columns].map(|order| Some(order.into_option()?.items));
        let mut hydration = hydration(eval)?;
        let weight = hydration.view(&parse(weight, "a weight")?)?.clone();
        hydration.add_module(Module { names: names.items, weight, row_order, column_order }).map(|()| NoneType)
    }

    /// By operation, what the nodes of gradients and adapters require. Looking up the `padding_token` has no gradient.
    fn trainable<'v>(
        requires: Value<'v>,
        #[starlark(require = named, default = NoneOr::None)] padding_token: NoneOr<usize>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        let model = &mut hydration(eval)?.model;
        model.derived = parse(requires, "a requirement for each operation")?;
        model.padding_token = padding_token.into_option();
        Ok(NoneType)
    }

    /// FP32 values that the circuit has computed.
    fn constant<'v>(
        name: String,
        values: UnpackList<UnpackFloat>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let values: Vec<f32> = values.items.iter().map(|value| value.0 as f32).collect();
        anyhow::ensure!(
            !values.is_empty() && values.iter().all(|value| value.is_finite()),
            "the {name} are not finite"
        );
        let (format, shape) = (Format::F32, vec![values.len()]);
        derive(eval, |_| Ok(Weight { name, format, shape, source: WeightSource::Constant(values) }))
    }

    /// Runs of a weight's rows, each a start and an end, one after another in any shape that they fill.
    fn rows_of<'v>(
        weight: Value<'v>,
        runs: UnpackList<(usize, usize)>,
        shape: UnpackList<usize>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        derive(eval, |hydration| views::rows(hydration.view(&parse(weight, "a weight")?)?, &runs.items, shape.items))
    }

    fn transposed<'v>(weight: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Value<'v>> {
        derive(eval, |hydration| views::transposed(&hydration.tensors, hydration.view(&parse(weight, "a weight")?)?))
    }

    /// A stack of matrices in a tensor, from its element `first` on. `steps` says how far apart each axis has them.
    fn strided<'v>(
        weight: Value<'v>,
        first: usize,
        shape: Value<'v>,
        steps: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let strides = Strides { first, shape: parse(shape, "three sizes")?, steps: parse(steps, "three steps")? };
        derive(eval, |hydration| views::strided(hydration.view(&parse(weight, "a weight")?)?, strides))
    }

    /// A weight under another name, with each element x as -e^x if `negated_exp`, then `plus` more, in the format `store`.
    fn weight<'v>(
        name: String,
        source: Value<'v>,
        #[starlark(require = named, default = NoneOr::None)] store: NoneOr<&str>,
        #[starlark(require = named, default = UnpackFloat(0.0))] plus: UnpackFloat,
        #[starlark(require = named, default = false)] negated_exp: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        derive(eval, |hydration| {
            let mut weight = Weight { name, ..hydration.view(&parse(source, "a weight")?)?.clone() };
            weight.format = store.into_option().map_or(Ok(weight.format), str::parse)?;
            if negated_exp {
                views::negate_exp(&mut weight)?;
            }
            views::add(&mut weight, plus.0 as f32);
            Ok(weight)
        })
    }

    /// Has `convert` write a weight under its name, with its rows and columns in the orders given. Returns the weight.
    fn gguf_tensor<'v>(
        weight: Value<'v>,
        #[starlark(require = named, default = NoneOr::None)] gguf_rows: NoneOr<UnpackList<usize>>,
        #[starlark(require = named, default = NoneOr::None)] gguf_columns: NoneOr<UnpackList<usize>>,
        #[starlark(require = named, default = NoneOr::None)] shape: NoneOr<UnpackList<usize>>,
        #[starlark(require = named, default = false)] projector: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let [row_order, column_order] = [gguf_rows, gguf_columns].map(|order| Some(order.into_option()?.items));
        let mut hydration = hydration(eval)?;
        let view = hydration.view(&parse(weight, "a weight")?)?.clone();
        let shape = shape.into_option().map_or_else(|| view.shape.clone(), |shape| shape.items);
        hydration.export(Export { weight: view, shape, row_order, column_order }, projector).map(|()| weight)
    }

    /// Makes `convert` refuse, with this reason.
    fn gguf_obstacle(reason: String, eval: &mut Evaluator) -> anyhow::Result<NoneType> {
        hydration(eval)?.model.gguf.obstacle = Some(reason);
        Ok(NoneType)
    }

    /// A small weight's values, as a list.
    fn read<'v>(weight: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Vec<f64>> {
        Ok(hydration(eval)?.read(&parse(weight, "a weight")?)?.into_iter().map(f64::from).collect())
    }

    /// Declares that a tensor, if present, plays no part in the model.
    fn ignore(name: &str, eval: &mut Evaluator) -> anyhow::Result<NoneType> {
        hydration(eval)?.ignore(name);
        Ok(NoneType)
    }

    /// Refuses the `settings` that are not `known`. An entry of that is a key, a pattern with `*`, or `key=JSON`.
    fn refuse_unknown<'v>(
        place: &str,
        settings: Value<'v>,
        known: UnpackList<String>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        let settings = parse(settings, "a dictionary of settings")?;
        let hydration = hydration(eval)?;
        hydration
            .known
            .refuse_others(hydration.checkpoint, &settings, &known.items)
            .with_context(|| place.to_owned())?;
        Ok(NoneType)
    }

    /// Storage that each sequence keeps between steps. For a cache, `shape` is that of one token.
    fn state<'v>(
        name: String,
        shape: UnpackList<usize>,
        #[starlark(require = named)] dtype: &str,
        #[starlark(require = named)] layout: &str,
        #[starlark(require = named, default = NoneOr::None)] window: NoneOr<usize>,
        #[starlark(require = named, default = NoneOr::None)] value_size: NoneOr<usize>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let (dtype, states) = (dtype.parse()?, &mut hydration(eval)?.model.states);
        states.push(State {
            name: name.clone(),
            ty: Type::fixed(dtype, &shape.items),
            layout: layout.parse()?,
            window: window.into_option(),
            ring: None,
            value_size: value_size.into_option(),
        });
        let shape = shape.items.into_iter().map(Extent::from).collect();
        give(Handle { kind: Kind::State, id: states.len() - 1, entry: 0, name, dtype, shape }, eval)
    }

    /// The most tokens that a sequence can hold.
    fn max_length(tokens: usize, eval: &mut Evaluator) -> anyhow::Result<NoneType> {
        hydration(eval)?.model.max_length = tokens;
        Ok(NoneType)
    }

    /// Starts an entry graph. `phases` gives the bound of each run-time dimension in each phase.
    fn entry(
        name: &str,
        phases: SmallMap<String, SmallMap<String, usize>>,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        let phases = phases.into_iter().map(|(phase, bounds)| (phase, bounds.into_iter().collect()));
        hydration(eval)?.entry(name, phases.collect())?;
        Ok(NoneType)
    }

    /// An input of the current entry. An `index` needs the `limit` that its elements stay below.
    fn input<'v>(
        name: &str,
        dtype: &str,
        shape: Value<'v>,
        #[starlark(require = named)] limit: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let (shape, limit): (Vec<Extent>, _) =
            (parse(shape, "a shape")?, limit.map(|limit| parse(limit, "a limit")).transpose()?);
        let handle = hydration(eval)?.input(name, dtype.parse()?, &shape, limit.as_ref())?;
        give(handle, eval)
    }

    fn output<'v>(name: &str, value: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<NoneType> {
        hydration(eval)?.output(name, &parse(value, "a value")?)?;
        Ok(NoneType)
    }

    /// Gives a result the name that `explain`, `xray` and the generated C know it by, and returns it.
    fn named<'v>(name: &str, value: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Value<'v>> {
        let handle = hydration(eval)?.name(name, &parse(value, "a value")?)?;
        give(handle, eval)
    }

    /// Names the part of the model that the next operations belong to.
    fn section(name: String, eval: &mut Evaluator) -> anyhow::Result<NoneType> {
        hydration(eval)?.section = name;
        Ok(NoneType)
    }

    /// Adds an operation to the current entry.
    fn apply<'v>(
        operation: &str,
        operands: Value<'v>,
        attributes: SmallMap<String, UnpackFloat>,
        requires: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let operands: Vec<Handle> = parse(operands, "a list of values")?;
        let attributes = attributes.into_iter().map(|(name, number)| (name, number.0)).collect();
        let requires = parse(requires, "a requirement for each phase")?;
        let handle = hydration(eval)?.apply(operation, &operands, &attributes, &requires, caller(eval))?;
        give(handle, eval)
    }

    /// A key of the metadata that `convert` writes. Integers become UINT32 and floats FLOAT32.
    fn gguf_setting<'v>(
        key: String,
        value: Value<'v>,
        #[starlark(require = named, default = false)] projector: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        hydration(eval)?.file(projector).settings.insert(key, setting(value)?);
        Ok(NoneType)
    }

    /// Declares that the model takes images, and how.
    fn vision<'v>(#[starlark(kwargs)] fields: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<NoneType> {
        hydration(eval)?.model.vision = Some(serde_json::from_value(fields.to_json_value()?)?);
        Ok(NoneType)
    }

    /// Declares that the model transcribes speech, and how.
    fn speech<'v>(#[starlark(kwargs)] fields: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<NoneType> {
        hydration(eval)?.model.speech = Some(serde_json::from_value(fields.to_json_value()?)?);
        Ok(NoneType)
    }

    /// Declares that the model embeds or scores texts, and how.
    fn embedding_model<'v>(
        #[starlark(kwargs)] fields: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        hydration(eval)?.model.embedding = Some(serde_json::from_value(fields.to_json_value()?)?);
        Ok(NoneType)
    }

    /// How many elements a block of a weight format has.
    fn format_block_length(#[starlark(require = pos)] format: &str) -> anyhow::Result<usize> {
        Ok(format.parse::<Format>()?.block_len())
    }

    /// How many activations share a step in a product with weights of a format; 1 if they stay floats.
    fn format_activation_block(#[starlark(require = pos)] format: &str) -> anyhow::Result<usize> {
        Ok(format.parse::<Format>()?.activation_block_len())
    }

    /// Rounds to FP32.
    fn f32(#[starlark(require = pos)] number: UnpackFloat) -> anyhow::Result<f64> {
        Ok(f64::from(number.0 as f32))
    }

    /// `base` to the power `exponent`, the same on every platform.
    fn power(base: UnpackFloat, exponent: UnpackFloat) -> anyhow::Result<f64> {
        Ok(libm::pow(base.0, exponent.0))
    }

    fn exp(#[starlark(require = pos)] number: UnpackFloat) -> anyhow::Result<f64> {
        Ok(libm::exp(number.0))
    }

    fn cos(#[starlark(require = pos)] angle: UnpackFloat) -> anyhow::Result<f64> {
        Ok(libm::cos(angle.0))
    }

    fn log(#[starlark(require = pos)] number: UnpackFloat) -> anyhow::Result<f64> {
        Ok(libm::log(number.0))
    }
}
