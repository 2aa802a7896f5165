//! The functions that circuits can call. Arguments and results cross as JSON, so that serde does the checking.

use std::cell::RefMut;

use anyhow::{Context as _, Result, bail};
use kerncast_ir::{Export, Setting, Span, State, Type, Weight, WeightSource};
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
        list::UnpackList,
        none::{NoneOr, NoneType},
        structs::AllocStruct,
    },
};

use crate::{
    hydration::{Extent, Handle, Hydration, Kind},
    loader::is_shared,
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
    /// A tensor of the checkpoint, converted to the format `store` if one is given.
    fn weight<'v>(
        name: &str,
        shape: UnpackList<usize>,
        #[starlark(require = named, default = NoneOr::None)] store: NoneOr<&str>,
        #[starlark(require = named, default = NoneOr::None)] gguf_name: NoneOr<String>,
        #[starlark(require = named, default = NoneOr::None)] gguf_rows: NoneOr<UnpackList<usize>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let export = gguf_name
            .into_option()
            .map(|name| Export { name, row_order: gguf_rows.into_option().map(|rows| rows.items) });
        let handle =
            hydration(eval)?.tensor(name, shape.items, store.into_option().map(str::parse).transpose()?, export)?;
        give(handle, eval)
    }

    /// An FP32 weight that the circuit has computed.
    fn constant<'v>(
        name: String,
        values: UnpackList<UnpackFloat>,
        #[starlark(require = named, default = NoneOr::None)] gguf_name: NoneOr<String>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let values: Vec<f32> = values.items.iter().map(|value| value.0 as f32).collect();
        anyhow::ensure!(values.iter().all(|value| value.is_finite()), "the {name} are not finite");
        let export = gguf_name.into_option().map(|name| Export { name, row_order: None });
        let weight = Weight {
            name,
            format: Format::F32,
            shape: vec![values.len()],
            source: WeightSource::Constant(values),
            export,
        };
        let handle = hydration(eval)?.weight(weight)?;
        give(handle, eval)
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

    /// Storage that each sequence keeps between steps; `shape` is that of one token.
    fn state<'v>(
        name: String,
        shape: UnpackList<usize>,
        #[starlark(require = named)] dtype: &str,
        #[starlark(require = named)] layout: &str,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let (dtype, states) = (dtype.parse()?, &mut hydration(eval)?.model.states);
        states.push(State { name: name.clone(), ty: Type::fixed(dtype, &shape.items), layout: layout.parse()? });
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
    fn gguf_setting<'v>(key: String, value: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<NoneType> {
        let setting = match value.get_type() {
            "bool" => Setting::Flag(parse(value, "a flag")?),
            "int" => Setting::Count(parse(value, "a count")?),
            "float" => Setting::Float(parse::<f64>(value, "a number")? as f32),
            _ => Setting::Text(parse(value, "a flag, a number or a string")?),
        };
        hydration(eval)?.model.gguf_settings.insert(key, setting);
        Ok(NoneType)
    }

    /// Rounds to FP32.
    fn f32(#[starlark(require = pos)] number: UnpackFloat) -> anyhow::Result<f64> {
        Ok(f64::from(number.0 as f32))
    }

    /// `base` to the power `exponent`, the same on every platform.
    fn power(base: UnpackFloat, exponent: UnpackFloat) -> anyhow::Result<f64> {
        Ok(libm::pow(base.0, exponent.0))
    }
}
