//! Makes jobs of a request's body. A client that hangs up ends this after the piece of work in hand.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use axum::http::StatusCode;
use kerncast_engine::{Constraint, Image, Mask, Prompt, Scope};
use kerncast_media::Pixels;
use kerncast_syntax::{Reader, Reading};
use kerncast_text::Stops;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{
    answer_stream::{AnswerStream, SilentTokens},
    api::Api,
    error::ApiError,
    grammar::Matcher,
    guard::Client,
    job::{Drawing, Event, Events, Listener, Submission, Usage},
    lanes,
    reply::Reply,
    request::{self, ImageFile, Request, Translation, Wishes},
    server::Server,
    thought_budget::ThoughtBudget,
};

pub const LARGE_BODY_BYTES: usize = 128 << 10;
/// A little more than a phone's photograph has.
const LARGE_IMAGE_PIXELS: u64 = 1 << 24;

fn check_length(tokens: usize, context: usize) -> Result<(), ApiError> {
    if tokens > context {
        // Agents know the first words, and shorten the conversation.
        let message = format!("prompt is too long: it has {tokens} tokens, and the context holds {context}");
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "context_length_exceeded", message));
    }
    Ok(())
}

async fn decode(server: &Server, files: Vec<ImageFile>) -> Result<Vec<Image>, ApiError> {
    let mut images = Vec::new();
    for file in files {
        let model = server.model.clone();
        let is_large = file.pixels.is_none_or(|pixels| pixels > LARGE_IMAGE_PIXELS);
        images.push(server.decoding.run(is_large, move || Ok(model.image(&Pixels::decode(&file.bytes)?)?)).await?);
        // Before the next one takes memory.
        check_length(images.iter().map(Image::rows).sum(), server.gate.settings.context)?;
    }
    Ok(images)
}

async fn read(server: &Arc<Server>, api: Api, client: Client, body: Vec<u8>) -> Result<Request, ApiError> {
    let shared = server.clone();
    server.gate.reading.run(body.len() > LARGE_BODY_BYTES, move || request::read(&shared, api, client, body)).await
}

/// The tokens of a chat's prompt, which need not fit in the context.
pub async fn count(server: &Arc<Server>, api: Api, client: Client, body: Vec<u8>) -> Result<usize, ApiError> {
    let input = read(server, api, client, body).await?.translation.input;
    let images = decode(server, input.images).await?;
    Ok(server.model.prompt(&server.text, &input.prompts[0], &images)?.tokens.len())
}

/// All the answers of a request. At most a step's worth is with the scheduler, so that other requests get their turns.
struct Batch {
    server: Arc<Server>,
    prompts: Vec<Prompt>,
    reading: Reading,
    continues: bool,
    silent_tokens: SilentTokens,
    wishes: Wishes,
    grammar: Option<Arc<str>>,
    drawing: Drawing,
    scope: Option<Scope>,
    events: Events,
    places: Arc<Semaphore>,
    submitted: usize,
}

impl Batch {
    fn choices(&self) -> usize {
        self.wishes.choices.unwrap_or(1)
    }

    fn answers(&self) -> usize {
        self.prompts.len() * self.choices()
    }

    fn answer_stream(&self, prompt: &Prompt) -> AnswerStream {
        let text = self.server.text.stream(if self.continues { &prompt.tokens } else { &[] }, &[]);
        AnswerStream::new(text, Reader::new(self.reading.clone()), self.silent_tokens.clone())
    }

    fn constraint(&self, prompt: &Prompt, matcher: Option<Matcher>) -> Option<Box<dyn Constraint>> {
        let Some(tokens) = self.wishes.max_thought_tokens else {
            return matcher.map(|matcher| Box::new(matcher) as _);
        };
        let bits = vec![u8::MAX; self.server.model.vocabulary().div_ceil(8)];
        let free = Mask { bits, allows_end: !self.drawing.picking.forbids_end };
        Some(Box::new(ThoughtBudget::new(self.server.text.clone(), self.answer_stream(prompt), tokens, matcher, free)))
    }

    fn submission(
        &self,
        index: usize,
        fork_group: u64,
        matcher: Option<Matcher>,
        place: OwnedSemaphorePermit,
    ) -> Submission {
        let prompt = &self.prompts[index / self.choices()];
        let mut answer = self.answer_stream(prompt);
        answer.stops = Stops::new(&self.wishes.stops);
        answer.ends_at_a_call = self.wishes.ends_at_a_call;
        let usage = Usage { prompt: prompt.tokens.len(), ..Usage::default() };
        let scores_prompt = self.wishes.scores_prompt;
        let room = self.server.gate.settings.context + 1 - prompt.tokens.len();
        let seed = self.drawing.seed.wrapping_add((index % self.choices()) as u64);
        Submission {
            prompt: prompt.clone(),
            max_tokens: self.wishes.max_tokens.map_or(room, |limit| limit.min(room)),
            drawing: Drawing { seed, ..self.drawing.clone() },
            constraint: self.constraint(prompt, matcher),
            scope: self.scope,
            fork_group,
            listener: Listener { index, answer, scores_prompt, usage, events: self.events.clone(), _place: place },
        }
    }

    /// Submits the next answers to one prompt together, so that they fork its state.
    async fn submit_group(&mut self) -> Result<(), ApiError> {
        static GROUPS: AtomicU64 = AtomicU64::new(0);
        let count = (self.choices() - self.submitted % self.choices()).min(self.server.gate.settings.parallel);
        let mut places = lanes::turns(&self.places, count).await;
        let mut matchers = match &self.grammar {
            Some(grammar) => Matcher::compile(self.server.grammars.clone(), grammar.clone(), count).await?,
            None => Vec::new(),
        };
        let group = GROUPS.fetch_add(1, Ordering::Relaxed);
        let indexed = (self.submitted..).zip(std::iter::from_fn(|| places.split(1)));
        let jobs = indexed.map(|(index, place)| self.submission(index, group, matchers.pop(), place)).collect();
        self.submitted += count;
        self.server.jobs.send(jobs).map_err(|_| ApiError::internal("the model has stopped"))
    }

    async fn submit_the_rest(mut self) {
        while self.submitted < self.answers() && !self.events.is_closed() {
            if let Err(error) = self.submit_group().await {
                self.events.send((self.submitted, Event::Failed(error))).ok();
                return;
            }
        }
    }
}

/// `place` is the request's in the queue.
pub async fn start(
    server: &Arc<Server>,
    api: Api,
    client: Client,
    body: Vec<u8>,
    place: OwnedSemaphorePermit,
) -> Result<Reply, ApiError> {
    let Request { translation, grammar, drawing, scope, streams, keep_alive } = read(server, api, client, body).await?;
    let Translation { input, wishes, writer } = translation;
    let context = server.gate.settings.context;
    input.prompts.iter().try_for_each(|tokens| check_length(tokens.len(), context))?;
    let images = decode(server, input.images).await?;
    let mut prompts = Vec::new();
    for tokens in input.prompts {
        let prompt = server.model.prompt(&server.text, &tokens, &images)?;
        check_length(prompt.tokens.len(), context)?;
        prompts.push(prompt);
    }
    let prompt_tokens = prompts.iter().map(|prompt| prompt.tokens.len()).sum();
    let is_plain = api == Api::Completions && grammar.is_none();
    let (sender, events) = mpsc::unbounded_channel();
    let mut batch = Batch {
        server: server.clone(),
        prompts,
        reading: input.reading,
        continues: input.continues,
        silent_tokens: if is_plain { SilentTokens::default() } else { server.silent_tokens.clone() },
        wishes,
        grammar: grammar.map(Arc::from),
        drawing,
        scope,
        events: sender,
        places: Arc::new(Semaphore::new(server.gate.settings.parallel)),
        submitted: 0,
    };
    // The first here, so that a bad grammar is refused before a stream begins.
    batch.submit_group().await?;
    let reply = Reply {
        writer,
        events,
        progress: Vec::from_iter((0..batch.answers()).map(|_| Default::default())),
        choices: batch.choices(),
        unfinished: batch.answers(),
        usage: Usage { prompt: prompt_tokens, ..Usage::default() },
        streams,
        keep_alive,
        _place: place,
    };
    tokio::spawn(batch.submit_the_rest());
    Ok(reply)
}
