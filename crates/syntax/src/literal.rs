//! Respells a value as compact JSON while it arrives. Models write JSON, Python, or either with quotes of their own.

use serde_json::{Number, Value};

use crate::{
    Part,
    cursor::{Channel, Cursor, advance},
};

/// What parsers of JSON take.
const MAX_DEPTH: usize = 100;

/// Gathers JSON. As the arguments of a call in a stream, it also passes it on.
#[derive(Default)]
pub struct Sink {
    pub json: String,
    /// The tool's name, once it is known.
    pub name: Option<String>,
    pub stream: Option<Channel>,
    sent: usize,
}

impl Sink {
    pub fn streaming_to(stream: Option<Channel>) -> Self {
        Self { stream, ..Self::default() }
    }

    pub fn write(&mut self, json: &str) {
        self.json.push_str(json);
        // An opening brace alone does not tell a call from a mention of one.
        let (Some(stream), Some(name), 2..) = (&self.stream, &self.name, self.json.len()) else { return };
        if self.sent == 0 {
            stream.emit(Part::CallStart(name.clone()));
        }
        stream.emit(Part::Arguments(self.json[self.sent..].into()));
        self.sent = self.json.len();
    }

    pub fn has_sent(&self) -> bool {
        self.sent > 0
    }

    /// Writes more of a string, whose quotes are the caller's to write.
    pub fn write_escaped(&mut self, text: &str) {
        let quoted = Value::from(text).to_string();
        self.write(&quoted[1..quoted.len() - 1]);
    }

    fn write_symbol(&mut self, symbol: char) {
        self.write_escaped(symbol.encode_utf8(&mut [0; 4]));
    }
}

#[derive(Clone, Copy, Default)]
pub struct Dialect<'a> {
    pub quote: Option<&'a str>,
    /// If there are any, a quote ends a string only before one of them. Some templates escape nothing.
    pub followers: &'a [&'a str],
}

/// A text that is one value and nothing else.
pub fn parse(text: &str) -> Option<Value> {
    let mut cursor = Cursor::over(text.trim());
    let mut sink = Sink::default();
    advance(value(&mut cursor, Dialect::default(), &mut sink))??;
    serde_json::from_str(&sink.json).ok().filter(|_| cursor.at == cursor.text.len())
}

pub async fn value(cursor: &mut Cursor, dialect: Dialect<'_>, sink: &mut Sink) -> Option<()> {
    let inner = Dialect { followers: &[], ..dialect };
    let mut closers = Vec::new();
    loop {
        cursor.skip_space().await;
        let opener = cursor.next_if(|symbol| matches!(symbol, '{' | '[')).await;
        match opener {
            Some(_) if closers.len() == MAX_DEPTH => return None,
            Some(opener) => {
                sink.write_symbol(opener);
                closers.push(if opener == '{' { "}" } else { "]" });
            }
            None => scalar(cursor, if closers.is_empty() { dialect } else { inner }, sink).await?,
        }
        let mut is_first = opener.is_some();
        // Closes what ends here, and goes to the next value.
        loop {
            let Some(&closer) = closers.last() else { return Some(()) };
            let is_separated = !is_first && cursor.eat_words(",").await;
            if cursor.eat_words(closer).await {
                sink.write(closer);
                closers.pop();
                is_first = false;
                continue;
            }
            (is_first || is_separated).then_some(())?;
            let key = if closer == "}" { Some(key(cursor, inner).await?) } else { None };
            if is_separated {
                sink.write(",");
            }
            if let Some(key) = key {
                sink.write(&format!("{}:", Value::from(key)));
            }
            break;
        }
    }
}

/// With the colon after it.
pub async fn key(cursor: &mut Cursor, dialect: Dialect<'_>) -> Option<String> {
    cursor.skip_space().await;
    let is_bare = cursor.peek().await.is_some_and(|symbol| symbol.is_alphanumeric() || "_$-@".contains(symbol));
    let key = if is_bare {
        cursor.short_until(":").await?.trim_end().to_owned()
    } else {
        let mut quoted = Sink::default();
        scalar(cursor, dialect, &mut quoted).await?;
        serde_json::from_str(&quoted.json).ok()?
    };
    cursor.eat_words(":").await.then_some(key)
}

async fn scalar(cursor: &mut Cursor, dialect: Dialect<'_>, sink: &mut Sink) -> Option<()> {
    if let Some(quote) = dialect.quote
        && cursor.eat(quote).await
    {
        sink.write("\"");
        while !cursor.eat(quote).await {
            sink.write_symbol(cursor.next().await?);
        }
        sink.write("\"");
        return Some(());
    }
    if let Some(quote) = cursor.next_if(|symbol| matches!(symbol, '"' | '\'')).await {
        return string(cursor, quote, dialect.followers, sink).await;
    }
    let start = cursor.at;
    while cursor.next_if(|symbol| symbol.is_ascii_alphanumeric() || "+-.".contains(symbol)).await.is_some() {}
    sink.write(match &cursor.text[start..cursor.at] {
        "true" | "True" => "true",
        "false" | "False" => "false",
        "null" | "None" => "null",
        number => serde_json::from_str::<Number>(number).ok().map(|_| number)?,
    });
    Some(())
}

async fn string(cursor: &mut Cursor, quote: char, followers: &[&str], sink: &mut Sink) -> Option<()> {
    sink.write("\"");
    loop {
        match cursor.next().await? {
            '\\' => escape(cursor, sink).await?,
            symbol if symbol == quote && is_followed(cursor, followers).await => break,
            symbol => sink.write_symbol(symbol),
        }
    }
    sink.write("\"");
    Some(())
}

async fn is_followed(cursor: &mut Cursor, followers: &[&str]) -> bool {
    let start = cursor.at;
    for follower in followers {
        if cursor.eat_words(follower).await {
            cursor.at = start;
            return true;
        }
    }
    followers.is_empty()
}

/// After the backslash. As in Python, one that starts no escape stays.
async fn escape(cursor: &mut Cursor, sink: &mut Sink) -> Option<()> {
    let after_backslash = cursor.at;
    let escaped = match cursor.next().await? {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'b' => Some('\x08'),
        'f' => Some('\x0c'),
        'x' => hexadecimal(cursor, 2).await.and_then(char::from_u32),
        'u' => code_units(cursor).await,
        symbol @ ('"' | '\'' | '\\' | '/') => Some(symbol),
        _ => None,
    };
    if escaped.is_none() {
        cursor.at = after_backslash;
    }
    sink.write_symbol(escaped.unwrap_or('\\'));
    Some(())
}

async fn hexadecimal(cursor: &mut Cursor, digits: usize) -> Option<u32> {
    let mut number = 0;
    for _ in 0..digits {
        number = 16 * number + cursor.next().await?.to_digit(16)?;
    }
    Some(number)
}

/// One of UTF-16, or a surrogate pair.
async fn code_units(cursor: &mut Cursor) -> Option<char> {
    let first = hexadecimal(cursor, 4).await?;
    if let Some(symbol) = char::from_u32(first) {
        return Some(symbol);
    }
    cursor.eat("\\u").await.then_some(())?;
    let second = hexadecimal(cursor, 4).await?;
    char::decode_utf16([first as u16, second as u16]).next()?.ok()
}
