//! What follows from the table of weight formats: its copy in C, and the C files that are compiled once for each format.

use std::str::FromStr;

use anyhow::Result;
use kerncast_quant::{Coding, Format, Grid, Scheme, Step};

use crate::Document;

/// The formats that a name stands for: itself, or all that are `quantized` or `float`.
pub(crate) fn named(name: &str) -> Result<Vec<Format>> {
    let all = Format::ALL.into_iter();
    Ok(match name {
        "quantized" => all.filter(|format| format.scheme().is_some()).collect(),
        "float" => all.filter(|format| format.scheme().is_none()).collect(),
        _ => vec![Format::from_str(name)?],
    })
}

fn constant(format: Format) -> String {
    format!("KC_{}", format.name().to_uppercase())
}

/// An entry as a lane of a plane of 4 bits: a byte for each of its first four codes, with any others above them.
fn grid_word(grid: &Grid, index: usize) -> String {
    let word: u32 = grid.entry(index).enumerate().map(|(at, code)| u32::from(code) << (at % 4 * 8 + at / 4 * 4)).sum();
    format!("{word:#x}")
}

fn definition(format: Format, scheme: Scheme) -> String {
    let Scheme { run, code_bits, zero_point, scale_bits, scale_zero_point, has_odd_scales, has_minimum, .. } = scheme;
    let constant = constant(format);
    let mut text = String::new();
    let levels = (0..1usize << code_bits).map(|code| scheme.level(code as u8));
    let largest = levels.max().unwrap_or(0) + i32::from(zero_point);
    let is_wide = code_bits == 8 || (scheme.codebook.is_some() && zero_point == 0);
    let mut fields = vec![
        format!(".block = {}, .step_len = {}, .run = {run}", format.activation_block_len(), format.step_len()),
        format!(
            ".code_bits = {code_bits}, .zero_point = {zero_point}, .largest = {}",
            if is_wide { 255 } else { largest }
        ),
        format!(".scale_bits = {scale_bits}, .scale_zero_point = {scale_zero_point}"),
        format!(".has_odd_scales = {has_odd_scales}, .has_minimum = {has_minimum}"),
        match scheme.step {
            Step::F16 { halvings } => format!(".halvings = {halvings}"),
            Step::PowerOfTwo => ".step = KC_STEP_POWER_OF_TWO".into(),
            Step::E4M3 => ".step = KC_STEP_E4M3".into(),
        },
    ];
    if let Some(levels) = scheme.codebook {
        let levels = levels.map(|level| (i32::from(level) + i32::from(zero_point)).to_string()).join(", ");
        text += &format!("static const int8_t {constant}_CODEBOOK[16] = {{{levels}}};\n");
        fields.push(format!(".has_codebook = true, .codebook = {constant}_CODEBOOK"));
    }
    match scheme.coding {
        Coding::Plain => {}
        Coding::Ternary => fields.push(".coding = KC_TERNARY".into()),
        Coding::Grid(grid @ Grid { len, has_signs, .. }) => {
            let words = Vec::from_iter((0..1 << grid.index_bits()).map(|index| grid_word(grid, index)));
            let lines = Vec::from_iter(words.chunks(8).map(|line| line.join(", "))).join(",\n");
            text += &format!("static const uint32_t {constant}_GRID[] = {{\n{lines}}};\n");
            fields.push(format!(".coding = KC_ON_GRID, .grid = {constant}_GRID, .entry_len = {len}"));
            fields.push(format!(".index_bits = {}, .has_signs = {has_signs}", grid.index_bits()));
        }
    }
    text + &format!("#define {constant} ((kc_format){{{}}})\n", fields.join(", "))
}

/// The header that gives the kernels each quantized format as a `kc_format`.
pub fn format_table() -> Document {
    let definitions = Format::ALL.into_iter().filter_map(|format| Some(definition(format, format.scheme()?)));
    let text = format!("/* Generated from the table of weight formats. */\n{}", definitions.collect::<String>());
    Document::new("layout/format_table.h", "kernels/layout/format_table.h", text)
}

/// The name of a C function's instance for one format.
pub(crate) fn instance_symbol(symbol: &str, format: Format) -> String {
    format!("{symbol}_{format}")
}

/// The path of a C file's instance for one format.
pub(crate) fn instance_path(source: &str, format: Format) -> String {
    format!("{}.{format}.c", source.trim_end_matches(".c"))
}

/// The C file that compiles `source` for one format.
pub(crate) fn instance(source: &str, format: Format) -> Document {
    let path = instance_path(source, format);
    let symbol = instance_symbol("symbol##", format);
    let constant = constant(format);
    let text = format!("#define FORMAT {constant}\n#define KC_FOR_FORMAT(symbol) {symbol}\n#include \"{source}\"\n");
    Document::new(&path, &path, text)
}
