//! Speech to text. The windows and the decoding are the runtime's, so exported C gives the same words.

use std::ops::ControlFlow;

use anyhow::Context;
use kerncast_error::{Classify, ErrorKind, Result, require};
use kerncast_ir::Speech;
use kerncast_media::{Format, Segment, Transcript, Word, join_into_words};
use kerncast_text::Text;

use crate::{
    Model, Session,
    alignment::token_ends,
    all_finite,
    native::media::{self, Settings, Utterance},
};

#[derive(Clone, Debug, Default)]
pub struct Transcription {
    /// A code such as `de`. Without one, the language is the model's own, or else detected. With `auto`, it
    /// is detected in any case.
    pub language: Option<String>,
    /// Into English.
    pub translates: bool,
    /// Divides even a short recording into timed segments, which may change its words a little.
    pub timestamps: bool,
    /// Also finds when each word is spoken. The model must have alignment heads.
    pub words: bool,
    /// Text to go on from, such as the spelling of names.
    pub prompt: String,
    pub temperature: f32,
    pub seed: u64,
}

impl Transcription {
    /// Asks for the times that a format shows. Subtitles are cut by those of words, in a model that has them.
    pub fn for_format(self, format: Format, speech: &Speech) -> Self {
        let are_subtitles = matches!(format, Format::Srt | Format::Vtt);
        let words = self.words || are_subtitles && speech.alignment.is_some();
        Self { timestamps: format != Format::Text, words, ..self }
    }

    fn detects_language(&self) -> bool {
        self.language.as_ref().is_some_and(|code| code.eq_ignore_ascii_case("auto"))
    }

    /// Gives the token of the language, or 0.
    pub fn check(&self, speech: &Speech) -> Result<u32> {
        require!((0.0..=2.0).contains(&self.temperature), Input, "the temperature must be from 0 to 2");
        require!(
            !self.words || speech.alignment.is_some(),
            Input,
            "this model cannot time words: its generation_config.json has no alignment_heads that fit it"
        );
        let named = self.language.as_ref().filter(|_| !self.detects_language());
        let code = named.map(|code| code.split(['-', '_']).next().unwrap_or(code).to_lowercase());
        if speech.languages.is_empty() {
            require!(code.is_none_or(|code| code == "en") && !self.translates, Input, "this model knows only English");
            return Ok(0);
        }
        code.map_or(Ok(0), |code| {
            let known = || Vec::from_iter(speech.languages.keys().map(String::as_str)).join(" ");
            speech
                .languages
                .get(&code)
                .copied()
                .with_context(|| format!("{code:?} is none of the languages: {}", known()))
                .kind(ErrorKind::Input)
        })
    }
}

/// Aligns each window once, for all its utterances.
struct WordTimer<'a> {
    model: &'a kerncast_ir::Model,
    speech: &'a Speech,
    /// Where the last one starts, in frames, and the row at which each of its tokens ends.
    window: Option<(usize, Vec<usize>)>,
}

impl WordTimer<'_> {
    /// None unless the alignment was asked for.
    fn words(&mut self, heard: &Utterance, text: &Text) -> Result<Vec<Word>> {
        let Some((alignment, (queries, keys, rows))) = self.speech.alignment.zip(heard.alignment(self.model)) else {
            return Ok(Vec::new());
        };
        self.window.take_if(|(start, _)| *start != heard.window_start);
        let align =
            || (heard.window_start, token_ends(alignment, Speech::alignment_width(self.model), queries, keys, rows));
        let (_, ends) = self.window.get_or_insert_with(align);
        let [.., window_frames, window_rows] = Speech::sizes(self.model)?;
        let seconds = |row: usize| {
            let sample = (heard.window_start + row * (window_frames / window_rows)) * self.speech.hop;
            sample.clamp(heard.start, heard.end) as f64 / self.speech.sample_rate as f64
        };
        let mut stream = text.stream(&[], &[]);
        let mut start = seconds(heard.first_token.checked_sub(1).map_or(0, |before| ends[before]));
        let mut pieces = Vec::new();
        for (&token, &end) in heard.tokens().iter().zip(&ends[heard.first_token..]) {
            let text = if token < self.speech.end { stream.push(token)? } else { String::new() };
            // A token may be only a part of a character.
            if !text.is_empty() {
                pieces.push(Word { text, start, end: seconds(end) });
                start = seconds(end);
            }
        }
        pieces.push(Word { text: stream.finish()?, start, end: start });
        Ok(join_into_words(pieces))
    }
}

pub struct Transcriber {
    session: Session,
    native: media::Transcriber,
    speech: Speech,
}

impl Model {
    pub fn transcriber(&self, threads: usize) -> Result<Transcriber> {
        let speech = self.speech().context("this model does not transcribe speech").kind(ErrorKind::Input)?;
        Ok(Transcriber { session: self.session(threads)?, native: self.library.transcriber()?, speech: speech.clone() })
    }
}

impl Transcriber {
    pub fn sample_rate(&self) -> usize {
        self.speech.sample_rate
    }

    /// `samples` are one channel at [`Transcriber::sample_rate`]. After each window, `progress` is given the segments so
    /// far and how many samples are done; breaking off there gives just those segments.
    pub fn transcribe(
        &mut self,
        text: &Text,
        samples: &[f32],
        wanted: &Transcription,
        mut progress: impl FnMut(&[Segment], usize) -> ControlFlow<()>,
    ) -> Result<Transcript> {
        require!(all_finite(samples), Input, "the recording has samples that are not finite");
        let &Transcription { translates, timestamps, words, temperature, seed, .. } = wanted;
        let settings = Settings {
            seed,
            temperature,
            language: wanted.check(&self.speech)?,
            detects_language: wanted.detects_language(),
            translates,
            wants_times: timestamps || words,
            wants_alignment: words,
        };
        let prompt = Some(wanted.prompt.trim()).filter(|prompt| !prompt.is_empty());
        let prompt = prompt.map_or(Ok(Vec::new()), |prompt| text.encode_words(&format!(" {prompt}")))?;
        let (seconds, end_token) = (|samples: usize| samples as f64 / self.speech.sample_rate as f64, self.speech.end);
        let (mut segments, mut failure) = (Vec::new(), Ok(()));
        let model = self.session.model.clone();
        let mut timer = WordTimer { model: &model.compilation.lowered.model, speech: &self.speech, window: None };
        let settled = self.native.run(&mut self.session.native, samples, (&prompt, settings), &mut |heard| {
            if heard.tokens().is_empty() {
                return progress(&segments, heard.end).is_continue();
            }
            let tokens: Vec<u32> = heard.tokens().iter().copied().filter(|&token| token < end_token).collect();
            let (start, end) = (seconds(heard.start), seconds(heard.end));
            failure = text.decode(&tokens).and_then(|spoken| {
                let segment = Segment {
                    start,
                    end,
                    text: spoken,
                    words: timer.words(heard, text)?,
                    tokens,
                    seek: heard.window_start,
                    temperature: heard.temperature,
                    avg_logprob: heard.mean_logprob,
                    no_speech_prob: heard.no_speech,
                };
                segments.extend(Some(segment).filter(|segment| !segment.text.trim().is_empty()));
                Ok(())
            });
            failure.is_ok()
        })?;
        let Settings { language, translates: translated, .. } = settled;
        let code = self.speech.languages.iter().find(|(_, token)| **token == language).map(|(code, _)| code.clone());
        let language = code.or(self.speech.languages.is_empty().then(|| "en".into()));
        failure.map(|()| Transcript { translated, language, duration: seconds(samples.len()), segments })
    }
}
