//! Finds stop strings in text that arrives in pieces, in time linear in the text.

use std::collections::VecDeque;

/// Passes text through, holding back any ending that could grow into a stop string.
pub struct Stops {
    matchers: Vec<Matcher>,
    held: VecDeque<u8>,
    found: Option<String>,
}

impl Stops {
    pub fn new(stops: &[String]) -> Stops {
        let matchers = stops.iter().filter(|stop| !stop.is_empty()).map(|stop| Matcher::new(stop)).collect();
        Stops { matchers, held: VecDeque::new(), found: None }
    }

    pub fn stopped(&self) -> bool {
        self.found.is_some()
    }

    /// The stop that has appeared.
    pub fn found(&self) -> Option<&str> {
        self.found.as_deref()
    }

    /// Returns the text that is now known to precede every stop. The stop that ends first wins, so the result does
    /// not depend on how the text was cut into pieces.
    pub fn push(&mut self, text: &str) -> String {
        if self.stopped() {
            return String::new();
        }
        for byte in text.bytes() {
            self.held.push_back(byte);
            if let Some(length) = self.matchers.iter_mut().filter_map(|matcher| matcher.advance(byte)).max() {
                let stop = Vec::from(self.held.split_off(self.held.len() - length));
                self.found = Some(String::from_utf8_lossy(&stop).into_owned());
                return self.flush();
            }
        }
        self.release(self.matchers.iter().map(|matcher| matcher.matched).max().unwrap_or(0))
    }

    /// Returns the text that was held back. No stop can begin in it any more.
    pub fn flush(&mut self) -> String {
        self.matchers.iter_mut().for_each(|matcher| matcher.matched = 0);
        self.release(0)
    }

    /// A match starts where a character does, so the cut never splits one.
    fn release(&mut self, keep: usize) -> String {
        let bytes: Vec<u8> = self.held.drain(..self.held.len() - keep).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// Knuth-Morris-Pratt search for one stop string.
struct Matcher {
    stop: Vec<u8>,
    /// For each prefix of the stop, the length of the longest shorter prefix that it ends with.
    borders: Vec<usize>,
    matched: usize,
}

impl Matcher {
    fn new(stop: &str) -> Matcher {
        let mut matcher = Matcher { stop: stop.into(), borders: vec![0], matched: 0 };
        for byte in stop.bytes().skip(1) {
            matcher.advance(byte);
            matcher.borders.push(matcher.matched);
        }
        Matcher { matched: 0, ..matcher }
    }

    /// Returns the stop's length if `byte` completes it.
    fn advance(&mut self, byte: u8) -> Option<usize> {
        while self.matched > 0 && self.stop.get(self.matched) != Some(&byte) {
            self.matched = self.borders[self.matched - 1];
        }
        self.matched += usize::from(self.stop[self.matched] == byte);
        (self.matched == self.stop.len()).then_some(self.matched)
    }
}
