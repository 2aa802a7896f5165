//! Gathers the events of a request's answers, for its API to write: as they come, or all at once.

use std::{convert::Infallible, time::Duration};

use axum::response::{IntoResponse, Response, Sse, sse};
use futures_util::{StreamExt, stream};
use kerncast_engine::Logprobs;
use kerncast_syntax::Part;
use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedReceiver};

use crate::{
    api::Writer,
    error::{ApiError, written_json_response},
    job::{Event, Finish, Usage},
    lanes,
};

/// Some of an answer.
#[derive(Default)]
pub struct Progress {
    /// All of them come before the first part.
    pub prompt_logprobs: Vec<Logprobs>,
    pub parts: Vec<Part>,
    pub logprobs: Vec<Logprobs>,
    pub finish: Option<Finish>,
}

/// Dropping it tells the model's thread that the client has gone, and frees the request's place.
pub struct Reply {
    pub writer: Box<dyn Writer>,
    pub events: UnboundedReceiver<(usize, Event)>,
    /// What has not been written of each answer.
    pub progress: Vec<Progress>,
    /// How many answers in a row have the same prompt.
    pub choices: usize,
    pub unfinished: usize,
    pub usage: Usage,
    pub streams: bool,
    pub keep_alive: Option<Duration>,
    pub _place: OwnedSemaphorePermit,
}

impl Reply {
    pub async fn respond(mut self) -> Result<Response, ApiError> {
        if !self.streams {
            while self.unfinished > 0 {
                self.wait().await?;
            }
            // Many answers may have millions of log probabilities.
            return lanes::blocking(move || {
                let _place = self._place;
                Ok(written_json_response(self.writer.whole(self.progress, self.usage)))
            })
            .await;
        }
        let opening = self.writer.opening(self.usage);
        let rest = stream::unfold(self, |mut reply| async move {
            if reply.unfinished == 0 {
                return None;
            }
            Some((stream::iter(reply.next_events().await), reply))
        });
        Ok(Sse::new(stream::iter(opening).chain(rest.flatten()).map(Ok::<_, Infallible>)).into_response())
    }

    /// Gives the index of the answer that has made progress.
    async fn wait(&mut self) -> Result<usize, ApiError> {
        let (index, event) = self.events.recv().await.ok_or_else(|| ApiError::internal("the model has stopped"))?;
        let progress = &mut self.progress[index];
        match event {
            Event::Scored(logprobs) => progress.prompt_logprobs.push(logprobs),
            Event::Parts(parts, logprobs) => {
                parts.into_iter().for_each(|part| part.append_to(&mut progress.parts));
                progress.logprobs.extend(logprobs);
            }
            Event::Done(finish, usage) => {
                progress.finish = Some(finish);
                self.unfinished -= 1;
                self.usage.generated += usage.generated;
                self.usage.reasoning += usage.reasoning;
                // A prompt counts once.
                if index.is_multiple_of(self.choices) {
                    self.usage.cached += usage.cached;
                }
            }
            Event::Failed(error) => return Err(error),
        }
        Ok(index)
    }

    async fn wait_for_news(&mut self) -> Result<usize, ApiError> {
        loop {
            let index = self.wait().await?;
            if !self.progress[index].parts.is_empty() || self.progress[index].finish.is_some() {
                return Ok(index);
            }
        }
    }

    async fn next_events(&mut self) -> Vec<sse::Event> {
        match tokio::time::timeout(self.keep_alive.unwrap_or(Duration::MAX), self.wait_for_news()).await {
            Err(_) => vec![self.writer.keep_alive()],
            Ok(Err(error)) => {
                self.unfinished = 0;
                vec![self.writer.failure(&error)]
            }
            Ok(Ok(index)) => {
                let mut events = self.writer.progress(index, std::mem::take(&mut self.progress[index]));
                if self.unfinished == 0 {
                    events.extend(self.writer.closing(self.usage));
                }
                events
            }
        }
    }
}
