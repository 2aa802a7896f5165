//! A model that writes text, from text, images or speech.

use std::{
    ops::ControlFlow,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
};

use anyhow::Context;
use kerncast::{
    ErrorKind, Format, Generator, Loaded, Logits, Message, Pixels, Prompt, Request, Result, Text, Transcription,
    read_audio,
};
use kerncast_error::{Classify, require};
use pyo3::{prelude::*, pybacked::PyBackedBytes, types::PyByteArray};
use serde_json::Value;

use crate::{
    options::{Generation, Loading},
    stream::Stream,
    waiting::{Task, exception, locked, run, until},
};

struct Shared {
    model: kerncast::Model,
    text: Text,
    threads: usize,
    context: usize,
    /// Calls take turns, and a chat goes on from its cache.
    generator: Mutex<Generator>,
}

#[pyclass(frozen)]
pub struct Model(Arc<Shared>);

#[derive(FromPyObject)]
enum Audio {
    /// Floats at the model's rate.
    Samples(PyBackedBytes),
    File(PathBuf),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Transcribing {
    language: Option<String>,
    translate: bool,
    words: bool,
    prompt: String,
    format: String,
}

impl Shared {
    /// `messages` is a JSON list.
    fn chat_prompt(&self, messages: &str, think: Option<bool>) -> anyhow::Result<Prompt> {
        let mut chat = Vec::new();
        let mut images = Vec::new();
        for (number, given) in (1..).zip(&serde_json::from_str::<Vec<Value>>(messages)?) {
            let (message, paths) = Message::from_json(given).with_context(|| format!("message {number}"))?;
            chat.push(message);
            for path in paths {
                images.push(self.model.image(&Pixels::read(path.as_ref())?).context(path.to_owned())?);
            }
        }
        let tokens = self.text.encode_chat(&chat, &self.text.chat_options(None, think)?)?;
        Ok(self.model.prompt(&self.text, &tokens, &images)?)
    }

    fn logits(&self, tokens: &[u32], cancelled: &AtomicBool) -> Result<Vec<f32>> {
        let mut session = self.model.session(self.threads)?;
        let mut sequence = self.model.sequence(self.context)?;
        self.model.check(&sequence, tokens)?;
        let mut logits = Vec::new();
        for rows in until(cancelled, tokens.chunks(self.model.max_step())) {
            logits.extend(session.step(&mut [(&mut sequence, rows, Logits::All)])?);
        }
        Ok(logits)
    }

    fn transcribe(&self, audio: Audio, how: Transcribing, cancelled: &AtomicBool) -> Result<String> {
        let mut transcriber = self.model.transcriber(self.threads)?;
        let Transcribing { language, translate: translates, words, prompt, format } = how;
        let format: Format = format.parse().kind(ErrorKind::Input)?;
        require!(!words || format != Format::Text, Input, "plain text has no times: words needs the format json");
        let wanted = Transcription { language, translates, words, prompt, ..Transcription::default() };
        let wanted = wanted.for_format(format, self.model.speech().expect("it has a transcriber"));
        let samples = match audio {
            Audio::Samples(bytes) => bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect(),
            Audio::File(path) => read_audio(&path, transcriber.sample_rate())?,
        };
        let go_on = |_: &[_], _| match cancelled.load(Ordering::Relaxed) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        Ok(transcriber.transcribe(&self.text, &samples, &wanted, go_on)?.render(format))
    }
}

impl Model {
    /// An answer that `continues` goes on from its prompt's own text.
    fn stream(
        &self,
        prompt: impl FnOnce(&Shared) -> anyhow::Result<Prompt> + Send + 'static,
        continues: bool,
        how: Generation,
    ) -> PyResult<Stream> {
        let shared = self.0.clone();
        let (write, pieces) = mpsc::channel();
        let task = Task::spawn(move |cancelled| {
            let Shared { model, text, generator, .. } = &*shared;
            require!(model.speech().is_none(), Input, "this model transcribes speech: use transcribe()");
            require!(how.stop.iter().all(|stop| !stop.is_empty()), Input, "a stop must not be empty");
            let prompt = prompt(&shared).kind(ErrorKind::Input)?;
            let request = Request {
                sampling: how.sampling(text.sampling()),
                seed: how.seed,
                max_tokens: how.max_tokens.unwrap_or(usize::MAX),
                end_tokens: text.end_tokens(),
                cancelled,
            };
            let stream = text.stream(if continues { &prompt.tokens } else { &[] }, &how.stop);
            let mut generator = locked(generator);
            generator.picking.presence_penalty = how.presence_penalty;
            generator.picking.frequency_penalty = how.frequency_penalty;
            generator.generate_text(&prompt, &request, stream, |piece| Ok(write.send(piece)?))
        })?;
        Ok(Stream { pieces: Mutex::new(pieces), task })
    }
}

#[pymethods]
impl Model {
    #[new]
    fn load(py: Python, name: PathBuf, loading: Loading) -> PyResult<Self> {
        run(py, move |_| {
            let (path, options) = loading.locate(&name)?;
            let Loaded { model, text } = kerncast::load(path, &options)?;
            let threads = loading.threads();
            let context = options.context.unwrap_or(model.max_context());
            let generator = Mutex::new(model.generator(threads, context)?);
            Ok(Self(Arc::new(Shared { model, text, threads, context, generator })))
        })
    }

    #[getter]
    fn context(&self) -> usize {
        self.0.context
    }

    #[getter]
    fn vocabulary(&self) -> usize {
        self.0.model.vocabulary()
    }

    #[getter]
    fn sample_rate(&self) -> Option<usize> {
        self.0.model.speech().map(|speech| speech.sample_rate)
    }

    fn tokenize(&self, py: Python, text: &str) -> PyResult<Vec<u32>> {
        py.detach(|| self.0.text.encode_prompt(text)).map_err(exception)
    }

    fn detokenize(&self, py: Python, tokens: Vec<u32>) -> PyResult<String> {
        py.detach(|| self.0.text.decode(&tokens)).map_err(exception)
    }

    fn chat(&self, messages: String, think: Option<bool>, how: Generation) -> PyResult<Stream> {
        self.stream(move |shared| shared.chat_prompt(&messages, think), false, how)
    }

    fn complete(&self, text: String, how: Generation) -> PyResult<Stream> {
        self.stream(move |shared| Ok(shared.text.encode_prompt(&text)?[..].into()), true, how)
    }

    fn logits<'py>(&self, py: Python<'py>, tokens: Vec<u32>) -> PyResult<Bound<'py, PyByteArray>> {
        let shared = self.0.clone();
        let logits = run(py, move |cancelled| shared.logits(&tokens, cancelled))?;
        Ok(PyByteArray::new(py, bytemuck::cast_slice(&logits)))
    }

    fn transcribe(&self, py: Python, audio: Audio, how: Transcribing) -> PyResult<String> {
        let shared = self.0.clone();
        run(py, move |cancelled| shared.transcribe(audio, how, cancelled))
    }
}
