//! The audio endpoints. The model's thread takes one recording at a time, so only that one is held as samples.

use std::{ops::ControlFlow, sync::mpsc::Receiver};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::{
    body::Bytes,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use kerncast_engine::{Transcriber, Transcription};
use kerncast_ir::Speech;
use kerncast_media::{Format, Transcript, decode_audio};
use kerncast_text::Text;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::{
    body::form_fields,
    error::{ApiError, json_response},
};

const MAX_SECONDS: usize = 4 * 3600;

pub struct Form {
    file: Bytes,
    pub wanted: Transcription,
    /// `None` is the API's plain JSON, with the text alone.
    pub format: Option<Format>,
}

pub struct Job {
    pub form: Form,
    pub reply: oneshot::Sender<Result<Transcript, ApiError>>,
    pub _place: OwnedSemaphorePermit,
}

impl Form {
    /// Each field is read, known to have no effect, or refused by name.
    pub async fn read(headers: &HeaderMap, body: Bytes, translates: bool, speech: &Speech) -> Result<Self> {
        let mut fields = form_fields(headers, body).context("the body must be multipart/form-data")?;
        let (mut file, mut wanted, mut format) = (None, Transcription { translates, ..Default::default() }, None);
        let unreadable = |error| anyhow!("the form cannot be read: {error}");
        while let Some(field) = fields.next_field().await.map_err(unreadable)? {
            let name = field.name().unwrap_or_default().to_owned();
            if name == "file" {
                ensure!(file.is_none(), "a request takes one file");
                file = Some(field.bytes().await.map_err(unreadable)?);
                continue;
            }
            let value = field.text().await.map_err(unreadable)?;
            let value = value.trim();
            match (name.trim_end_matches("[]"), &*value.to_lowercase()) {
                (_, "") | ("model" | "user", _) => {}
                // These ask for what happens anyway.
                ("stream", "false" | "0") | ("timestamp_granularities", "segment") | ("chunking_strategy", "auto") => {}
                ("timestamp_granularities", "word") => wanted.words = true,
                ("language", code) => wanted.language = Some(code.into()),
                ("prompt", _) => wanted.prompt = value.into(),
                ("temperature", number) => {
                    wanted.temperature = number.parse().ok().context("temperature must be a number")?
                }
                ("seed", number) => wanted.seed = number.parse().ok().context("seed must be a whole number")?,
                ("response_format", name) => format = response_format(name)?,
                ("stream", _) => bail!("stream must be false: a transcription cannot be streamed"),
                ("timestamp_granularities", _) => bail!("timestamp_granularities can only be segment or word"),
                _ => bail!(
                    "the field {name} is not supported; the form takes file, model, language, prompt, temperature, \
                     seed and response_format"
                ),
            }
        }
        let own_format = format.unwrap_or(Format::Text);
        ensure!(
            !wanted.words || own_format != Format::Text,
            "the times of words need the response_format verbose_json"
        );
        let wanted = wanted.for_format(own_format, speech);
        wanted.check(speech)?;
        Ok(Self { file: file.context("file is missing")?, wanted, format })
    }
}

fn response_format(name: &str) -> Result<Option<Format>> {
    match name {
        "json" => Ok(None),
        "verbose_json" => Ok(Some(Format::Json)),
        _ => name.parse().map(Some).ok().context("response_format must be json, verbose_json, text, srt or vtt"),
    }
}

pub fn response(transcript: &Transcript, format: Option<Format>) -> Response {
    let Some(format) = format else { return json_response(&json!({"text": transcript.text()})) };
    let kind = match format {
        Format::Json => "application/json",
        Format::Vtt => "text/vtt; charset=utf-8",
        Format::Text | Format::Srt => "text/plain; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, kind)], transcript.render(format)).into_response()
}

/// Returns once no more jobs can come. A client that hangs up stops its own.
pub fn work(mut transcriber: Transcriber, text: &Text, queue: &Receiver<Job>) {
    for Job { form, reply, _place } in queue.iter().filter(|job| !job.reply.is_closed()) {
        let samples = decode_audio(form.file, transcriber.sample_rate(), MAX_SECONDS).map_err(ApiError::from);
        let goes_on = |_: &[_], _| if reply.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        let transcript = samples.and_then(|samples| {
            let transcript = transcriber.transcribe(text, &samples, &form.wanted, goes_on);
            transcript.map_err(|error| ApiError::failure(error.into()))
        });
        reply.send(transcript).ok();
    }
}
