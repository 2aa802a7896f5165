//! A model's tokenizer and chat template as tables for C. `runtime/standalone/tables.h` describes the file.

mod composition;
mod dialogue;
mod patterns;
mod pieces;
mod probe;
mod turn;

use anyhow::{Context, Result, bail, ensure};

use self::{
    composition::Composition,
    dialogue::Dialogue,
    patterns::Patterns,
    turn::{Opening, Turn},
};
use crate::description::Subwords;
use crate::encoder::Spaces;
use crate::gguf::{SpacePrefix, UnigramSteps, pattern_of};
use crate::vocabulary::{Alphabet, Kind, SPACE_MARK, Token};
use crate::{ChatOptions, Message, Text};

const NO_TOKEN: u32 = u32::MAX;

pub struct Tables {
    pub bytes: Vec<u8>,
    /// Why the tables hold no chat template, if they do not.
    pub no_chat: Option<String>,
    /// Why a chat can have only one turn, if that is so.
    pub no_dialogue: Option<String>,
}

enum Table {
    Words(Vec<u32>),
    Bytes(Vec<u8>),
}

fn rows<const WIDTH: usize>(rows: impl IntoIterator<Item = [u32; WIDTH]>) -> Table {
    let mut rows = Vec::from_iter(rows);
    rows.sort_unstable();
    Table::Words(rows.into_flattened())
}

fn serialise(tables: Vec<Table>) -> Vec<u8> {
    let (mut header, mut body) = (Vec::new(), Vec::new());
    for table in &tables {
        let offset = 2 * tables.len() + body.len() / 4;
        let (count, bytes) = match table {
            Table::Words(words) => (words.len(), words.iter().flat_map(|word| word.to_le_bytes()).collect()),
            Table::Bytes(bytes) => (bytes.len(), bytes.clone()),
        };
        header.extend([offset, count].iter().flat_map(|&word| (word as u32).to_le_bytes()));
        body.extend(bytes);
        body.resize(body.len().next_multiple_of(4), 0);
    }
    [header, body].concat()
}

/// Rows in the order of their spellings, which go to the end of `spellings`.
fn spelled(mut entries: Vec<(String, [u32; 2])>, spellings: &mut Vec<u8>) -> Table {
    entries.retain(|(spelling, _)| !spelling.is_empty());
    entries.sort();
    entries.dedup_by(|later, earlier| later.0 == earlier.0);
    let rows = entries.into_iter().flat_map(|(spelling, [token, matching])| {
        spellings.extend(spelling.bytes());
        [(spellings.len() - spelling.len()) as u32, spelling.len() as u32, token, matching]
    });
    Table::Words(rows.collect())
}

/// What happens to text before its words are cut.
#[derive(Default)]
struct Steps {
    composes: bool,
    prepends_mark: bool,
    marks_spaces: bool,
    patterns: Vec<String>,
    unigram: UnigramSteps,
}

impl Text {
    fn steps(&self) -> Result<Steps> {
        let pipeline = &self.description.pipeline;
        match self.description.subwords {
            Subwords::Bpe => {}
            Subwords::WordPiece { .. } => return Ok(Steps { patterns: vec![self.word_breaks()?], ..Steps::default() }),
            Subwords::Unigram(_) => {
                let patterns = vec![format!("{SPACE_MARK}[^{SPACE_MARK}]*"), pieces::GRAPHEME.into()];
                return Ok(Steps { patterns, unigram: UnigramSteps::recognise(pipeline)?, ..Steps::default() });
            }
        }
        if self.description.vocabulary.alphabet != Alphabet::ByteLevel {
            let prepends_mark = matches!(SpacePrefix::recognise(pipeline)?, SpacePrefix::Always);
            let marks_spaces = !pipeline.stage("normalizer").is_empty();
            return Ok(Steps { prepends_mark, marks_spaces, ..Steps::default() });
        }
        let composes = match pipeline.stage("normalizer")[..] {
            [] => false,
            [step] if step["type"] == "NFC" => true,
            [step, ..] => bail!("the normalizer {step} is not supported"),
        };
        let pattern = |step| {
            pattern_of(step).map(String::from).with_context(|| format!("the pre-tokenizer {step} is not supported"))
        };
        let patterns = pipeline.stage("pre_tokenizer").into_iter().map(pattern).collect::<Result<_>>()?;
        Ok(Steps { composes, patterns, ..Steps::default() })
    }

    fn added(&self, normalized: bool) -> Result<Vec<(String, [u32; 2])>> {
        let is_added = |token: &Token| matches!(token.kind, Kind::Added | Kind::Control);
        let tokens = (0..).zip(&self.description.vocabulary.tokens);
        let wanted = tokens.filter(|(_, token)| is_added(token) && token.matching.normalized == normalized);
        let entry = |(id, Token { text, kind, matching }): (u32, &Token)| {
            let flags = [matching.rstrip, matching.lstrip, matching.single_word, *kind == Kind::Control];
            let spelling = if normalized { self.encoder.words.normalize(text)? } else { text.to_string() };
            Ok((spelling, [id, flags.into_iter().fold(0, |bits, flag| bits << 1 | u32::from(flag))]))
        };
        wanted.map(entry).collect()
    }

    /// The chat in the tables is `opening` and then the messages of the user and the model. For a model that takes images, `marks` are
    /// their placeholder and then each text that may stand around a view.
    pub fn tables(&self, opening: &[Message], options: &ChatOptions, marks: &[&str]) -> Result<Tables> {
        self.build_tables(opening, options, marks)
            .with_context(|| format!("{}: cannot write the tokenizer in C", self.model.display()))
    }

    fn build_tables(&self, opening: &[Message], options: &ChatOptions, marks: &[&str]) -> Result<Tables> {
        let (vocabulary, bpe, steps) = (&self.description.vocabulary, &self.encoder.bpe, self.steps()?);
        let (tokens, is_byte_level) = (|| (0u32..).zip(&vocabulary.tokens), vocabulary.alphabet == Alphabet::ByteLevel);
        let placeholder = marks.first().map(|spelling| self.control_token(spelling)).transpose()?;
        let with = |images: usize| Turn::find(self, opening, images, options);
        let chat = with(0).and_then(|turn| {
            let images = placeholder.map(|placeholder| Opening::find(&turn, placeholder, with)).transpose()?;
            Ok((turn, images.unwrap_or_default()))
        });
        let no_chat = chat.as_ref().err().map(|error| error.root_cause().to_string());
        let (turn, images) = chat.unwrap_or_default();
        let dialogue = no_chat.is_none().then(|| Dialogue::find(self, opening, &turn, options)).transpose();
        let no_dialogue = dialogue.as_ref().err().map(|error| error.root_cause().to_string());
        let dialogue = dialogue.ok().flatten().unwrap_or_default();
        let marks = marks.iter().map(|mark| self.encode(mark)).collect::<Result<Vec<_>, _>>()?;
        let mark_ends = (1..=marks.len()).map(|count| marks[..count].iter().map(Vec::len).sum::<usize>() as u32);
        let mut patterns = Patterns::compile(&steps.patterns, &turn.trimmed)?;
        let composition = if steps.composes { Composition::of_the_library()? } else { Composition::default() };

        let (mut printed, mut starts) = (Vec::new(), vec![0]);
        for (id, _) in tokens() {
            vocabulary.print(id, &mut printed);
            starts.push(u32::try_from(printed.len())?);
        }
        let bytes_of = |&id: &u32| &printed[starts[id as usize] as usize..starts[id as usize + 1] as usize];
        let is_whole = |id: &u32| str::from_utf8(bytes_of(id)).is_ok_and(|word| bpe.whole(word) == Some(*id));
        let mut whole_words: Vec<u32> = tokens().map(|(id, _)| id).filter(is_whole).collect();
        whole_words.sort_by_key(bytes_of);
        ensure!(is_byte_level || whole_words.is_empty(), "SentencePiece with ignore_merges is not supported");
        let symbols = tokens().filter(|(_, token)| !is_byte_level && token.kind != Kind::Control);
        let symbols = symbols.filter_map(|(id, token)| Some([token.text.parse::<char>().ok()?.into(), id]));

        let (marks_later, prefix_first, prefix_others) = match self.encoder.words.spaces {
            Spaces::Unchanged | Spaces::MarkedWords => (false, false, false),
            Spaces::Prefixed => (false, true, true),
            Spaces::Marked { prefix_first, prefix_others } => (true, prefix_first, prefix_others),
        };
        let drops_space = vocabulary.alphabet.adds_space();
        let flags = [bpe.fuse_unknown, steps.composes, steps.prepends_mark, steps.marks_spaces, marks_later];
        let flags = flags.into_iter().chain([
            prefix_first,
            prefix_others,
            drops_space,
            no_chat.is_none(),
            no_dialogue.is_none(),
        ]);
        let settings = [is_byte_level.into(), bpe.unknown.unwrap_or(NO_TOKEN)].into_iter().chain(flags.map(u32::from));

        let mut spellings = Vec::new();
        let (mut respellings, mut scores, mut grapheme) = (Vec::new(), Vec::new(), 0);
        let subwords = match &self.description.subwords {
            Subwords::Bpe => [0, 0],
            Subwords::WordPiece { longest_word } => {
                respellings = pieces::respellings(&self.encoder.words, &mut spellings)?;
                [1, *longest_word as u32]
            }
            Subwords::Unigram(unigram) => {
                scores = [&unigram.unknown_score]
                    .into_iter()
                    .chain(&unigram.scores)
                    .flat_map(|score| score.to_le_bytes())
                    .collect();
                grapheme = patterns.starts.pop().unwrap_or_default();
                [2, 0]
            }
        };
        let UnigramSteps { character_map, strips_end, joins_spaces, splits_at_spaces, .. } = steps.unigram;
        let spacing = [strips_end, joins_spaces, splits_at_spaces].map(u32::from);
        let is_bpe = matches!(self.description.subwords, Subwords::Bpe);
        let pieces = tokens().filter(|(id, _)| !is_bpe && vocabulary.is_piece(*id));
        let pieces = spelled(pieces.map(|(id, token)| (token.text.to_string(), [id, 0])).collect(), &mut spellings);

        let tables = vec![
            Table::Words(settings.chain(subwords).chain(spacing).chain([grapheme]).collect()),
            Table::Words(starts),
            Table::Bytes(printed),
            rows(bpe.merges.iter().map(|(&[left, right], &(rank, joined))| [left, right, rank, joined])),
            Table::Words(bpe.byte_tokens.map(|token| token.unwrap_or(NO_TOKEN)).into()),
            rows(symbols),
            Table::Words(whole_words),
            spelled(self.added(false)?, &mut spellings),
            spelled(self.added(true)?, &mut spellings),
            spelled(turn.triggers.into_iter().map(|word| (word, [0, 0])).collect(), &mut spellings),
            spelled(dialogue.triggers.into_iter().map(|word| (word, [0, 0])).collect(), &mut spellings),
            Table::Bytes(spellings),
            rows(patterns.classes()),
            Table::Words(patterns.starts),
            Table::Words(patterns.rows.into_flattened()),
            rows(composition.parts),
            rows(composition.classes),
            rows(composition.pairs),
            Table::Words(self.description.prompt_prefix.clone()),
            Table::Words(self.description.end_tokens.clone()),
            Table::Words(turn.head),
            Table::Bytes(turn.before.into()),
            Table::Bytes(turn.after.into()),
            Table::Words(turn.tail),
            Table::Bytes(dialogue.after_question.before.into()),
            Table::Words(dialogue.after_question.tokens),
            Table::Bytes(dialogue.after_question.after.into()),
            Table::Bytes(dialogue.after_answer.before.into()),
            Table::Words(dialogue.after_answer.tokens),
            Table::Bytes(dialogue.after_answer.after.into()),
            Table::Bytes(dialogue.cut.into()),
            Table::Bytes(dialogue.trimmed_after_cut.into()),
            Table::Bytes(dialogue.trimmed_at_start.into()),
            Table::Bytes(dialogue.trimmed_at_end.into()),
            Table::Words(images.first),
            Table::Words(images.more),
            Table::Words(images.rest),
            Table::Bytes(images.before.into()),
            Table::Words(mark_ends.collect()),
            Table::Words(marks.concat()),
            pieces,
            Table::Bytes(scores),
            rows(respellings),
            Table::Bytes(character_map),
        ];
        Ok(Tables { bytes: serialise(tables), no_chat, no_dialogue })
    }
}
