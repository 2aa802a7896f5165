//! Prints what the runtime's steps around an encoder need to know. The model's verifier has checked all of it.

use kerncast_ir::{Speech, Vision};

use crate::Lowered;

const VERIFIED: &str = "a lowered model is verified";

pub(crate) fn descriptors(lowered: &Lowered) -> String {
    let vision = lowered.model.vision.iter().map(|own| vision(lowered, own));
    vision.chain(lowered.model.speech.iter().map(|own| speech(lowered, own))).collect()
}

fn descriptor(kind: &str, fields: &[(&str, &dyn ToString)]) -> String {
    let fields: String =
        fields.iter().map(|(name, value)| format!("        .{name} = {},\n", value.to_string())).collect();
    format!(
        "const kc_{kind} *kc_compiled_{kind}(void) {{\n    static const kc_{kind} {kind} = {{\n{fields}    }};\n    \
         return &{kind};\n}}\n"
    )
}

fn vision(lowered: &Lowered, vision: &Vision) -> String {
    let statements: String = vision.sizing_in_c().expect(VERIFIED).iter().map(|line| format!("    {line}\n")).collect();
    let (_, bounds) = lowered.plans_of(Vision::ENTRY).next().expect(VERIFIED);
    let descriptor = descriptor(
        "vision",
        &[
            ("size", &"size_image"),
            ("resizes", &vision.resizes.len()),
            ("filter", &format!("KC_{:?}", vision.filter).to_uppercase()),
            ("tile", &vision.tile),
            ("most_tiles", &vision.before_tiles.len()),
            ("patch", &vision.patch),
            ("merge", &vision.merge),
            ("most_patches", &bounds[0].min(bounds[1] * vision.merge * vision.merge)),
            ("channels_last", &vision.channels_last),
        ],
    );
    format!(
        "\n#include <math.h>\n\n#include \"media/image.h\"\n\n\
         static void size_image(double size_width, double size_height, double sizes[][2]) {{\n    \
         (void)size_width, (void)size_height;\n{statements}}}\n\n{descriptor}"
    )
}

fn speech(lowered: &Lowered, speech: &Speech) -> String {
    let [frame, bins, window, rows] = Speech::sizes(&lowered.model).expect(VERIFIED);
    let smallest = |entry: &str| lowered.plans_of(entry).min_by_key(|(_, bounds)| *bounds).unwrap_or((0, &[]));
    let [features, hear, embed, forward] = [Speech::FEATURES, Speech::ENTRY, "embed", "forward"].map(smallest);
    let graph = |plan: usize| lowered.graph(&lowered.plans[plan]);
    let width = |plan: usize| graph(plan).output_types().first().map_or(0, |output| output.width());

    // A list ends in a zero that is not counted, since C has no empty arrays.
    let lists = [
        ("LANGUAGES", Vec::from_iter(speech.languages.values().copied())),
        ("SUPPRESSED", speech.suppressed.clone()),
        ("SUPPRESSED_AT_FIRST", speech.suppressed_at_first.clone()),
    ];
    let arrays = lists.iter().map(|(name, tokens)| {
        let tokens: String = tokens.iter().map(|token| format!("{token}, ")).collect();
        format!("static const uint32_t {name}[] = {{{tokens}0}};\n")
    });
    let [languages, suppressed, at_first] =
        lists.each_ref().map(|(name, tokens)| format!("{{{name}, {}}}", tokens.len()));
    let descriptor = descriptor(
        "speech",
        &[
            ("features_plan", &features.0),
            ("hear_plan", &hear.0),
            ("embed_plan", &embed.0),
            ("forward_plan", &forward.0),
            ("step", &embed.1.iter().chain(forward.1).min().unwrap_or(&1)),
            ("hidden", &width(embed.0)),
            ("vocabulary", &width(forward.0)),
            ("hear_inputs", &graph(hear.0).inputs.len()),
            ("memories", &graph(hear.0).outputs.len()),
            ("memory_bytes", &graph(hear.0).output_types()[0].bytes(&[])),
            ("sample_rate", &speech.sample_rate),
            ("hop", &speech.hop),
            ("frame", &frame),
            ("bins", &bins),
            ("window", &window),
            ("rows", &rows),
            ("dynamic_range", &format!("{:e}f", speech.dynamic_range)),
            ("start", &speech.start),
            ("end", &speech.end),
            ("previous", &speech.previous),
            ("no_speech", &speech.no_speech),
            ("no_timestamps", &speech.no_timestamps),
            ("transcribe", &speech.transcribe),
            ("translate", &speech.translate),
            ("latest_first_timestamp", &speech.latest_first_timestamp),
            ("default_language", &speech.default_language.unwrap_or(0)),
            ("always_translates", &speech.always_translates),
            ("languages", &languages),
            ("suppressed", &suppressed),
            ("suppressed_at_first", &at_first),
        ],
    );
    format!("\n#include \"media/speech.h\"\n\n{}\n{descriptor}", arrays.collect::<String>())
}
