//! Prints what the runtime's steps around the decoder and the encoders need to know.

use kerncast_ir::{Decoder, DraftHead, Embedding, InputRole, Speech, Vision};

use crate::Lowered;

const VERIFIED: &str = "a lowered model is verified";

fn role_name(role: &InputRole) -> &'static str {
    match role {
        InputRole::Embeddings => "KC_EMBEDDINGS",
        InputRole::Positions => "KC_POSITIONS",
        InputRole::Wanted => "KC_WANTED",
        InputRole::Tokens => "KC_TOKENS",
        InputRole::YPositions => "KC_Y_POSITIONS",
        InputRole::XPositions => "KC_X_POSITIONS",
        InputRole::Joined => "KC_JOINED",
        InputRole::ImageRows => "KC_IMAGE_ROWS",
        InputRole::Memory => "KC_MEMORY",
        InputRole::Hidden => "KC_HIDDEN_ROWS",
    }
}

fn plans_by_size(lowered: &Lowered, entry: &str) -> String {
    let mut plans: Vec<(usize, &[usize])> = lowered.plans_of(entry).collect();
    plans.sort_by_key(|(_, bounds)| *bounds);
    let indices: Vec<String> = plans.iter().map(|(index, _)| index.to_string()).collect();
    format!("{{(const size_t[]){{{}}}, {}}}", indices.join(", "), indices.len())
}

fn pass(lowered: &Lowered, entry: &str, inputs: &[InputRole]) -> String {
    let roles: Vec<&str> = inputs.iter().map(role_name).collect();
    format!("{{{}, (const kc_role[]){{{}}}, {}}}", plans_by_size(lowered, entry), roles.join(", "), roles.len())
}

/// Defines `DECODER`, for a language model.
pub(crate) fn decoder(lowered: &Lowered) -> Option<String> {
    let decoder = Decoder::of(&lowered.model).ok()?;
    let draft_head = decoder.draft_head.map(|_| pass(lowered, DraftHead::ENTRY, &DraftHead::INPUTS));
    let fields = initialisers(&[
        ("hidden", &decoder.hidden),
        ("vocabulary", &decoder.vocabulary),
        ("max_rows", &decoder.max_rows),
        ("embed", &plans_by_size(lowered, Decoder::EMBED)),
        ("forward", &pass(lowered, Decoder::FORWARD, &decoder.inputs)),
        ("draft_head", &draft_head.as_deref().unwrap_or("{{NULL, 0}, NULL, 0}")),
        ("draft_head_appends", &decoder.draft_head.is_some_and(|head| head.appends)),
        ("image_outputs", &decoder.image_outputs),
        ("row_token", &lowered.model.vision.as_ref().map_or(0, |vision| vision.row_token)),
        ("has_grid", &decoder.has_grid()),
        ("joins", &decoder.joins()),
    ]);
    Some(format!("\nstatic const kc_decoder DECODER = {{\n{fields}}};\n"))
}

/// Defines `EMBEDDER`, for an embedding model.
pub(crate) fn embedder(lowered: &Lowered) -> Option<String> {
    lowered.model.embedding.as_ref()?;
    let (plan, _) = lowered.plans_of(Embedding::ENTRY).next().expect(VERIFIED);
    let width = Embedding::sizes(&lowered.model).expect(VERIFIED).width;
    Some(format!("\nstatic const kc_embedder EMBEDDER = {{.plan = {plan}, .width = {width}}};\n"))
}

pub(crate) fn encoders(lowered: &Lowered) -> String {
    let vision = lowered.model.vision.iter().map(|own| vision(lowered, own));
    vision.chain(lowered.model.speech.iter().map(|own| speech(lowered, own))).collect()
}

fn initialisers(fields: &[(&str, &dyn ToString)]) -> String {
    fields.iter().map(|(name, value)| format!("        .{name} = {},\n", value.to_string())).collect()
}

fn descriptor(kind: &str, fields: &[(&str, &dyn ToString)]) -> String {
    let fields = initialisers(fields);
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
            ("window", &vision.window),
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
    let [features, encoder, forward] = [Speech::FEATURES, Speech::ENTRY, Decoder::FORWARD].map(smallest);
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
            ("encoder_plan", &encoder.0),
            ("vocabulary", &width(forward.0)),
            ("encoder_inputs", &graph(encoder.0).inputs.len()),
            ("memories", &Speech::memories(&lowered.model).expect(VERIFIED).len()),
            ("align_plan", &smallest(Speech::ALIGN).0),
            ("alignment_width", &Speech::alignment_width(&lowered.model)),
            ("memory_bytes", &graph(encoder.0).output_types()[0].bytes(&[])),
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
