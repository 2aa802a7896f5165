//! Writes a model as a C project that needs nothing of kerncast.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use anyhow::{Result, ensure};
use kerncast_compiler::emit;
use kerncast_ir::{Decoder, Model, Vision};
use kerncast_registry::Target;
use kerncast_text::{Sampling, Tables, Text};

use crate::{
    Compilation, Sources, checksum::Checksummed, compilation::progress_bar, embedding::frames_in_c, toolchain,
};

/// What the templates have where a project has its own name.
const STAND_IN: &str = "kcm";
const STANDALONE: [&str; 10] = [
    "api.c",
    "bpe.c",
    "chat.c",
    "machine.c",
    "pieces.c",
    "printer.c",
    "stops.c",
    "tokenizer.c",
    "unicode.c",
    "variant.c",
];

/// The runtime's files that use vectors, or call what does.
const BY_TARGET: [&str; 4] = ["sampler.c", "media/decoding.c", "media/speech.c", "standalone/variant.c"];

const NAMED_BY_MAKEFILE: [&str; 2] = ["standalone/process.c", "system/mingw.h"];

type Contents<'a> = dyn FnMut(&mut dyn Write) -> Result<()> + 'a;

/// What a project has for the inputs that its model takes.
struct Kind {
    main: &'static str,
    sources: &'static [&'static str],
    /// The end of the public header.
    header: Option<&'static str>,
    example: &'static str,
    without_chat: &'static str,
}

impl Kind {
    fn of(model: &Model) -> Self {
        let text = Self {
            main: "standalone/main.c",
            sources: &[],
            header: None,
            example: "-p \"What is the capital of France?\"",
            without_chat: "This model takes only raw prompts: add `--raw`.",
        };
        match (&model.vision, &model.speech) {
            _ if model.embedding.is_some() => Self {
                main: "standalone/embed_main.c",
                sources: &["embedding.c"],
                header: Some("embedding.h.in"),
                example: "--help",
                without_chat: "It prints a JSON array for each text: its vector, or a reranker's score.",
            },
            (Some(_), _) => Self {
                sources: &["images.c"],
                header: Some("images.h.in"),
                example: "--image picture.ppm -p \"What is this?\"",
                ..text
            },
            (_, Some(_)) => Self {
                main: "standalone/speech_main.c",
                sources: &["transcribe.c"],
                header: Some("speech.h.in"),
                example: "speech.wav",
                without_chat: "For other audio: `ffmpeg -i FILE -ar 16000 -ac 1 -f wav - | ./run -`.",
            },
            _ => text,
        }
    }
}

pub struct Project<'a> {
    /// The prefix of its C names.
    pub name: &'a str,
    pub compilation: &'a Compilation,
    pub text: &'a Text,
    pub tables: &'a Tables,
    /// The context that it opens with by default.
    pub context: usize,
}

/// The functions that a C file defines for others. Each starts its line, as all of the runtime's do.
fn defined_in(source: &str) -> impl Iterator<Item = &str> {
    let starts = source.lines().filter(|line| line.starts_with(char::is_lowercase) && !line.starts_with("static"));
    starts.filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next()).filter(|name| name.starts_with("kc_"))
}

impl Project<'_> {
    /// `write_file` is given each file's path in the project, and a function that writes its contents.
    pub fn write(&self, write_file: impl Fn(&str, &mut Contents) -> Result<()>) -> Result<()> {
        let is_name = self.name.starts_with(|first: char| first.is_ascii_lowercase())
            && self.name.chars().all(|next| next.is_ascii_lowercase() || next.is_ascii_digit() || next == '_');
        ensure!(is_name, "the name {:?} must be lowercase letters, digits and _, starting with a letter", self.name);
        ensure!(self.name != "kc", "the name kc is the runtime's own");
        let target = self.compilation.lowered.target;
        ensure!(!target.is_candidate(), "the target {target} cannot be exported: each machine must test its kernels");
        let mut files = self.code()?;

        let bytes = self.compilation.lowered.weights.bytes;
        let bar = progress_bar("Packing weights", bytes, "{bytes} of {total_bytes}");
        let write_checksummed = |path: &str, contents: &mut Contents| {
            let mut checksum = 0;
            write_file(path, &mut |out| {
                let mut out = Checksummed::new(out);
                contents(&mut out)?;
                checksum = out.finish()?;
                Ok(())
            })?;
            anyhow::Ok(checksum)
        };
        let weights =
            write_checksummed("weights.bin", &mut |out| self.compilation.write_weights(&mut bar.wrap_write(out)))?;
        self.compilation.checkpoint.ensure_unchanged()?;
        let tokenizer = write_checksummed("tokenizer.bin", &mut |out| Ok(out.write_all(&self.tables.bytes)?))?;
        files.insert("src/about.h".into(), self.about(weights, tokenizer)?);
        files.iter().try_for_each(|(path, text)| write_file(path, &mut |out| Ok(out.write_all(text.as_bytes())?)))
    }

    fn named(&self, template: &str) -> String {
        template.replace(STAND_IN, self.name).replace(&STAND_IN.to_uppercase(), &self.name.to_uppercase())
    }

    /// Every text file but `about.h`, by its path in the project.
    fn code(&self) -> Result<BTreeMap<String, String>> {
        let Compilation { sources, lowered, program, .. } = self.compilation;
        let kernels: BTreeSet<String> = program.providers.iter().flat_map(|provider| provider.sources()).collect();
        let is_plain = |path: &String| path.chars().all(|next| next.is_ascii_alphanumeric() || "_-./".contains(next));
        let odd = kernels.iter().find(|path| !is_plain(path));
        ensure!(
            odd.is_none(),
            "a Makefile cannot name {:?}; use letters, digits, _ and -",
            odd.unwrap_or(&String::new())
        );

        let runtime = Sources::runtime(&lowered.model).filter(|name| *name != "limits.c").map(String::from);
        let kind = Kind::of(&lowered.model);
        let standalone = STANDALONE.iter().chain(kind.sources).map(|name| format!("standalone/{name}"));
        let own: Vec<String> = runtime.chain(standalone).collect();
        let (mut each, once): (Vec<String>, Vec<String>) =
            own.into_iter().partition(|path| BY_TARGET.contains(&path.as_str()));
        let functions = |paths: &[String]| -> BTreeSet<String> {
            let files = sources.with_includes(paths.iter().map(String::as_str), "");
            let code = files.into_iter().filter(|(path, _)| path.ends_with(".c"));
            code.flat_map(|(_, text)| defined_in(text)).map(String::from).collect()
        };
        let (shared, mut by_target) = (functions(&once), functions(&each));
        let providers = sources.registry.providers().iter();
        let built = providers.filter(|provider| provider.sources().any(|path| kernels.contains(&path)));
        by_target.extend(built.map(|provider| provider.symbol()));
        by_target.extend(["model", "vision", "speech"].map(|part| format!("kc_compiled_{part}")));
        each.extend(kernels);

        let model = emit(lowered, program);
        let roots = once.iter().chain(&each).map(String::as_str).chain([kind.main]).chain(NAMED_BY_MAKEFILE);
        let mut files = BTreeMap::new();
        for (path, text) in sources.with_includes(roots, &model) {
            let text = if path.starts_with("standalone/") { self.named(text) } else { text.to_owned() };
            files.insert(format!("src/{path}"), text);
        }
        each.push("model.c".into());
        let has_chat = self.tables.no_chat.is_none() && lowered.model.embedding.is_none();
        let chat = if has_chat {
            "The chat template was rendered when this was compiled. Its system prompt and date are fixed."
        } else {
            kind.without_chat
        };
        let template = |name: &str| {
            self.named(Sources::standalone(name)).replace("@MAIN@", kind.main).replace("@EXAMPLE@", kind.example)
        };
        let more = kind.header.map(|name| template(name) + "\n").unwrap_or_default();
        files.extend([
            ("src/model.c".into(), model),
            ("src/names.h".into(), self.names(&shared, &by_target)),
            (self.named("kcm_api.h"), template("api.h").replace("/* @MORE@ */\n", &more)),
            ("README.md".into(), template("README.md.in").replace("@CHAT@", chat)),
            ("Makefile".into(), self.makefile(&template("Makefile.in"), &once, &each)),
        ]);
        Ok(files)
    }

    fn names(&self, shared: &BTreeSet<String>, by_target: &BTreeSet<String>) -> String {
        let name = self.name;
        let shared = shared.iter().map(|symbol| format!("#define {symbol} {name}_{symbol}\n"));
        let by_target =
            by_target.iter().map(|symbol| format!("#define {symbol} KC_JOIN({name}_{symbol}_, KC_SUFFIX)\n"));
        "/* Gives each function this model's prefix, and each that is built for several targets a suffix. */\n\
         #define KC_JOIN(left, right) KC_PASTE(left, right)\n#define KC_PASTE(left, right) left##right\n"
            .to_owned()
            + &shared.chain(by_target).collect::<String>()
    }

    fn makefile(&self, template: &str, once: &[String], each: &[String]) -> String {
        let providers = &self.compilation.program.providers;
        // The providers of a target's base gain nothing from being built for it too.
        let is_distinct = |target: Target| target.base() == target || target == self.compilation.lowered.target;
        let served = |target: &Target| is_distinct(*target) && providers.iter().all(|each| each.serves(*target));
        let targets: Vec<&str> = Target::ALL.into_iter().filter(served).map(Target::name).collect();
        let flags = Target::ALL
            .into_iter()
            .filter(|target| !target.is_candidate())
            .map(|target| format!("FLAGS_{target} := {}\n", toolchain::target_flags(target).join(" ")));
        let needed: Vec<&str> = toolchain::FLAGS.into_iter().filter(|flag| !flag.starts_with("-O")).collect();
        template
            .replace("@TARGETS@", &targets.join(" "))
            .replace("@TARGET_FLAGS@", &flags.collect::<String>())
            .replace("@FLAGS@", &needed.join(" "))
            .replace("@ONCE@", &once.join(" "))
            .replace("@EACH@", &each.join(" "))
    }

    fn about(&self, weights_checksum: u64, tokenizer_checksum: u64) -> Result<String> {
        let lowered = &self.compilation.lowered;
        let vocabulary = lowered.model.vocabulary()?;
        let (hidden, image_outputs) = Decoder::of(&lowered.model).map_or((0, 0), |own| (own.hidden, own.image_outputs));
        let (context, most) = (self.context, lowered.model.max_length);
        ensure!((1..=most).contains(&context), "a context of {context} tokens is outside this model's 1 to {most}");
        let Sampling { temperature, top_k, top_p, min_p, repetition_penalty } = self.text.sampling();
        let tokenizer_bytes = self.tables.bytes.len();
        let suppressed = self.compilation.checkpoint.suppressed_tokens(vocabulary)?;
        let suppressed_count = suppressed.len();
        // With one more, since an array of C cannot be empty.
        let suppressed: String = suppressed.iter().map(|token| format!("{token}, ")).chain(["0".to_owned()]).collect();
        Ok(format!(
            "/* Generated by kerncast. */\n\
             enum {{ KC_VOCABULARY = {vocabulary}, KC_HIDDEN = {hidden}, KC_CONTEXT = {context} }};\n\
             #define KC_SAMPLING .temperature = {temperature:?}f, .top_k = {top_k}, .top_p = {top_p:?}f, \
             .min_p = {min_p:?}f, .repetition_penalty = {repetition_penalty:?}f\n\
             #define KC_SUPPRESSED ((const uint32_t[]){{{suppressed}}})\n\
             #define KC_SUPPRESSED_COUNT {suppressed_count}u\n\
             #define KC_TOKENIZER_BYTES {tokenizer_bytes}u\n\
             #define KC_TOKENIZER_CHECKSUM {tokenizer_checksum:#x}u\n\
             #define KC_WEIGHTS_CHECKSUM {weights_checksum:#x}u\n"
        ) + &self.about_media(image_outputs)
            + &frames_in_c(self.compilation, self.text)?)
    }

    fn about_media(&self, image_outputs: usize) -> String {
        let lowered = &self.compilation.lowered;
        let Model { vision, speech, .. } = &lowered.model;
        let mut text = String::new();
        if let (Some(vision), Some((plan, _))) = (vision, lowered.plans_of(Vision::ENTRY).next()) {
            let channel = |levels: &[f32]| {
                format!("{{{}}}, ", levels.iter().map(|level| format!("{level:e}f, ")).collect::<String>())
            };
            let levels: String = vision.levels.chunks(256).map(channel).collect();
            text += &format!("enum {{ KC_IMAGE_PLAN = {plan}, KC_IMAGE_OUTPUTS = {image_outputs} }};\n");
            text += &format!("#define KC_LEVELS {{{levels}}}\n");
        }
        if let Some(speech) = speech {
            // The verifier has seen that a code needs no escape.
            let codes: String = speech.languages.keys().map(|code| format!("\"{code}\", ")).collect();
            text += &format!("#define KC_LANGUAGES {codes}\n");
        }
        text
    }
}
