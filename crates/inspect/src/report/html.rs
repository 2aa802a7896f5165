//! Prints text and sizes for the page.

use std::fmt::{self, Display};

use indicatif::DecimalBytes;

/// Prints as HTML that shows exactly the text.
pub struct Text<T>(pub T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(out, "&#{};", u32::from(c)),
            _ => write!(out, "{c}"),
        })
    }
}

pub fn size(bytes: usize) -> DecimalBytes {
    DecimalBytes(bytes as u64)
}

pub fn joined(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
