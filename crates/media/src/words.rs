//! Words with their times.

#[derive(Clone, Debug, PartialEq)]
pub struct Word {
    /// With its punctuation, and the space before it.
    pub text: String,
    /// In seconds.
    pub start: f64,
    pub end: f64,
}

/// Thai, Lao, Myanmar, Khmer, kana and Han.
pub(crate) fn is_unspaced(letter: char) -> bool {
    matches!(
        letter,
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}'
    )
}

fn is_spoken(text: &str) -> bool {
    text.contains(char::is_alphanumeric)
}

/// Joins the pieces that tokens spell. In a script without spaces, each piece is a word. Punctuation takes no time, since
/// what it is given is the pause after it.
pub fn join_into_words(pieces: Vec<Word>) -> Vec<Word> {
    let mut words: Vec<Word> = Vec::new();
    for piece in pieces.into_iter().filter(|piece| !piece.text.is_empty()) {
        let starts_word = piece.text.starts_with(|first: char| first.is_whitespace() || is_unspaced(first));
        match words.last_mut().filter(|word| !starts_word || word.text.trim().is_empty()) {
            Some(word) => {
                if is_spoken(&piece.text) {
                    word.end = piece.end;
                }
                word.text += &piece.text;
            }
            None => words.push(piece),
        }
    }
    words.retain(|word| !word.text.trim().is_empty());
    words
}
