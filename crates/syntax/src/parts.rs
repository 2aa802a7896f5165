//! What an answer is split into.

/// The parts of one kind that follow each other are pieces of one text.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Reasoning(String),
    Content(String),
    /// With the tool's name.
    CallStart(String),
    /// The pieces join to a JSON object once the call ends.
    Arguments(String),
    /// A streamed call that is cut off or cannot be read has none, and its arguments stay unfinished.
    CallEnd,
}

impl Part {
    /// Adds it to a list, as more of the last part if it can be.
    pub fn append_to(self, parts: &mut Vec<Self>) {
        match (parts.last_mut(), self) {
            (Some(Self::Reasoning(text)), Self::Reasoning(more))
            | (Some(Self::Content(text)), Self::Content(more))
            | (Some(Self::Arguments(text)), Self::Arguments(more)) => text.push_str(&more),
            (_, part) => parts.push(part),
        }
    }
}
