//! The tokenizer in GGUF metadata, with the meaning that its readers give it.

mod ends;
mod kinds;
mod known;
mod pre_tokenizers;
mod read;
mod sentencepiece;
mod stripping;
mod unigram;
mod word_piece;
mod write;

pub(crate) use self::{pre_tokenizers::pattern_of, sentencepiece::SpacePrefix, unigram::UnigramSteps};

use kerncast_checkpoint::gguf::{Metadata, Value};

pub(crate) use self::read::read;
pub(crate) use self::write::write;

mod key {
    pub const MODEL: &str = "tokenizer.ggml.model";
    pub const PRE: &str = "tokenizer.ggml.pre";
    pub const TOKENS: &str = "tokenizer.ggml.tokens";
    pub const TYPES: &str = "tokenizer.ggml.token_type";
    pub const SCORES: &str = "tokenizer.ggml.scores";
    pub const MERGES: &str = "tokenizer.ggml.merges";
    pub const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
    pub const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
    pub const ADD_SEP: &str = "tokenizer.ggml.add_sep_token";
    pub const SEP: &str = "tokenizer.ggml.seperator_token_id";
    pub const CLS: &str = "tokenizer.ggml.cls_token_id";
    pub const LOWERCASE: &str = "tokenizer.ggml.normalizer.lowercase";
    pub const STRIP_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";
    pub const CHARACTER_MAP: &str = "tokenizer.ggml.precompiled_charsmap";
    pub const REMOVE_EXTRA_SPACES: &str = "tokenizer.ggml.remove_extra_whitespaces";
    pub const TOKEN_TYPES: &str = "tokenizer.ggml.token_type_count";
    pub const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
    pub const PREPEND_SCHEME: &str = "tokenizer.ggml.metaspace.prepend_scheme";
    pub const BOS: &str = "tokenizer.ggml.bos_token_id";
    pub const EOS: &str = "tokenizer.ggml.eos_token_id";
    pub const EOT: &str = "tokenizer.ggml.eot_token_id";
    pub const EOM: &str = "tokenizer.ggml.eom_token_id";
    pub const ALL_EOS: &str = "tokenizer.ggml.eos_token_ids";
    pub const NFC: &str = "tokenizer.ggml.normalizer.nfc";
    pub const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
    pub const TEMPLATE: &str = "tokenizer.chat_template";
    pub const TEMPLATE_NAMES: &str = "tokenizer.chat_templates";

    /// The ids that end an answer. The last three are for padding, and for the start of a repository or of a file.
    pub const ENDS: [&str; 6] = [
        EOS,
        EOT,
        EOM,
        "tokenizer.ggml.fim_pad_token_id",
        "tokenizer.ggml.fim_rep_token_id",
        "tokenizer.ggml.fim_sep_token_id",
    ];

    /// Template variables and the keys of their ids. The misspelling is the format's.
    pub const NAMED_TOKENS: [(&str, &str); 6] = [
        ("bos_token", BOS),
        ("eos_token", EOS),
        ("unk_token", UNKNOWN),
        ("pad_token", "tokenizer.ggml.padding_token_id"),
        ("sep_token", SEP),
        ("mask_token", "tokenizer.ggml.mask_token_id"),
    ];

    /// In the order of the fields of `Sampling`.
    pub const SAMPLING: [&str; 5] = [
        "general.sampling.temp",
        "general.sampling.top_k",
        "general.sampling.top_p",
        "general.sampling.min_p",
        "general.sampling.penalty_repeat",
    ];
}

mod token_type {
    pub const NORMAL: i32 = 1;
    pub const UNKNOWN: i32 = 2;
    pub const CONTROL: i32 = 3;
    pub const USER_DEFINED: i32 = 4;
    pub const UNUSED: i32 = 5;
    pub const BYTE: i32 = 6;
}

const NO_VOCABULARY: &str = "no_vocab";

pub(crate) fn no_vocabulary() -> Metadata {
    Metadata::from([(key::MODEL.to_owned(), Value::String(NO_VOCABULARY.to_owned()))])
}

pub(crate) fn is_about_text(key: &str) -> bool {
    key.starts_with("tokenizer.") || key.starts_with("general.sampling.")
}
