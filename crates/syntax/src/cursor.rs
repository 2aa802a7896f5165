//! A place in text that is still arriving.
//!
//! The parsers are `async` functions that wait here for more text. So they read from top to bottom, take each
//! character once, and cannot depend on how the text was cut into tokens.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
};

use crate::Part;

/// The longest id or key.
const SHORT_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// The model ended the answer.
    Whole,
    /// A limit did.
    Cut,
}

#[derive(Default)]
pub struct Exchange {
    pub incoming: String,
    pub end: Option<End>,
    pub parts: Vec<Part>,
    /// The index of the thought that is open.
    pub thought: Option<usize>,
}

/// What a parser and its owner share.
#[derive(Clone, Default)]
pub struct Channel(Arc<Mutex<Exchange>>);

impl Channel {
    pub fn lock(&self) -> MutexGuard<'_, Exchange> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn emit(&self, part: Part) {
        part.append_to(&mut self.lock().parts);
    }
}

/// Lets a parser go as far as the text allows.
pub fn advance<T>(parser: impl Future<Output = T>) -> Option<T> {
    match pin!(parser).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}

pub struct Cursor {
    pub channel: Channel,
    /// All that has arrived.
    pub text: String,
    pub at: usize,
    /// A mark at which the text seems to end.
    pub fence: Option<String>,
}

impl Cursor {
    pub fn new(channel: Channel, text: String) -> Self {
        Self { channel, text, at: 0, fence: None }
    }

    /// For a text that is all there.
    pub fn over(text: &str) -> Self {
        let channel = Channel::default();
        channel.lock().end = Some(End::Whole);
        Self::new(channel, text.into())
    }

    /// Gives false if no more will come.
    async fn more(&mut self) -> bool {
        poll_fn(|_| {
            let mut exchange = self.channel.lock();
            if !exchange.incoming.is_empty() {
                self.text.push_str(&std::mem::take(&mut exchange.incoming));
                return Poll::Ready(true);
            }
            if exchange.end.is_some() { Poll::Ready(false) } else { Poll::Pending }
        })
        .await
    }

    pub fn is_cut(&self) -> bool {
        self.channel.lock().end == Some(End::Cut)
    }

    pub async fn sees(&mut self, mark: &str) -> bool {
        while !self.text[self.at..].starts_with(mark) {
            if !mark.starts_with(&self.text[self.at..]) || !self.more().await {
                return false;
            }
        }
        true
    }

    pub async fn eat(&mut self, mark: &str) -> bool {
        let is_there = self.sees(mark).await;
        if is_there {
            self.at += mark.len();
        }
        is_there
    }

    pub async fn peek(&mut self) -> Option<char> {
        if let Some(fence) = self.fence.take() {
            let is_there = self.sees(&fence).await;
            self.fence = Some(fence);
            if is_there {
                return None;
            }
        }
        if self.at == self.text.len() {
            self.more().await;
        }
        self.text[self.at..].chars().next()
    }

    pub async fn next_if(&mut self, accepts: impl Fn(char) -> bool) -> Option<char> {
        let symbol = self.peek().await.filter(|&symbol| accepts(symbol))?;
        self.at += symbol.len_utf8();
        Some(symbol)
    }

    pub async fn next(&mut self) -> Option<char> {
        self.next_if(|_| true).await
    }

    pub async fn skip_space(&mut self) {
        while self.next_if(char::is_whitespace).await.is_some() {}
    }

    /// Takes all the words of a literal, with any white space before each, or takes nothing.
    pub async fn eat_words(&mut self, literal: &str) -> bool {
        let start = self.at;
        for word in literal.split_whitespace() {
            self.skip_space().await;
            if !self.eat(word).await {
                self.at = start;
                return false;
            }
        }
        true
    }

    /// Takes as much of a literal as is there, even half a word at the end of the answer.
    pub async fn eat_optional(&mut self, literal: &str) {
        for word in literal.split_whitespace() {
            self.skip_space().await;
            if !self.eat(word).await && word.starts_with(&self.text[self.at..]) {
                self.at = self.text.len();
            }
        }
    }

    /// Takes a short text on one line, up to the mark.
    pub async fn short_until(&mut self, mark: &str) -> Option<String> {
        let start = self.at;
        while !self.sees(mark).await {
            self.next_if(|symbol| symbol != '\n').await.filter(|_| self.at - start <= SHORT_BYTES)?;
        }
        Some(self.text[start..self.at].into())
    }
}
