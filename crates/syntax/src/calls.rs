//! Reads one call, in one form.

use serde_json::Value;

use crate::{
    cursor::Cursor,
    description::Form,
    literal::{self, Dialect, Sink},
    pattern::{Pattern, Piece},
    typing,
};

/// A text that is longer is no number, boolean or null.
const SCALAR_BYTES: usize = 40;

pub struct CallReader<'a> {
    pub cursor: &'a mut Cursor,
    pub form: &'a Form,
    pub tools: &'a [Value],
    /// Takes the name and the arguments.
    pub sink: &'a mut Sink,
}

/// Takes a literal or an `{any}`.
pub async fn eat_mark(cursor: &mut Cursor, pattern: &Pattern, index: usize) -> Option<()> {
    match &pattern.pieces[index] {
        Piece::Literal(literal) => cursor.eat_words(literal).await.then_some(()),
        _ => cursor.short_until(pattern.word(index + 1)?).await.map(drop),
    }
}

impl<'a> CallReader<'a> {
    /// Reads to the end of the arguments. A model may leave out the marks that follow them.
    pub async fn read(&mut self) -> Option<()> {
        let pattern = &self.form.call;
        for (index, piece) in pattern.pieces.iter().enumerate() {
            match piece {
                Piece::Name => self.name().await?,
                Piece::Object => return self.object().await,
                Piece::Arguments => return self.arguments(pattern.word(index + 1)).await,
                _ => eat_mark(self.cursor, pattern, index).await?,
            }
        }
        None
    }

    fn functions(&self) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.tools.iter().map(|tool| &tool["function"])
    }

    fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.functions().filter_map(|function| function["name"].as_str())
    }

    fn dialect(&self) -> Dialect<'a> {
        Dialect { quote: self.form.quote.as_deref(), followers: &[] }
    }

    fn accept_name(&mut self, name: &str) -> Option<()> {
        self.sink.name = Some(self.names().find(|known| *known == name)?.into());
        Some(())
    }

    async fn name(&mut self) -> Option<()> {
        self.cursor.skip_space().await;
        let mut name = String::new();
        while let Some(symbol) = self.cursor.peek().await {
            name.push(symbol);
            if !self.names().any(|known| known.starts_with(&name)) {
                name.pop();
                let is_longer = symbol.is_alphanumeric() || matches!(symbol, '_' | '-');
                return if is_longer { None } else { self.accept_name(&name) };
            }
            self.cursor.next().await;
        }
        self.accept_name(&name)
    }

    /// `{"name": "f", "arguments": {...}}`, with its keys in any order.
    async fn object(&mut self) -> Option<()> {
        self.cursor.eat_words("{").await.then_some(())?;
        let is_sound = self.members().await.is_some();
        self.sink.name.as_ref()?;
        // Without marks, a name alone is no call: it could be the answer itself.
        if is_sound && self.sink.json.is_empty() && !self.form.only_first {
            self.sink.write("{}");
        }
        // Once the arguments are whole, a missing brace no longer matters.
        (is_sound && !self.sink.json.is_empty() || literal::parse(&self.sink.json).is_some()).then_some(())
    }

    async fn members(&mut self) -> Option<()> {
        loop {
            let dialect = self.dialect();
            match literal::key(self.cursor, dialect).await?.as_str() {
                "name" if self.sink.name.is_none() => {
                    let name = self.unstreamed().await?;
                    self.accept_name(name.as_str()?)?;
                }
                "arguments" | "parameters" if self.sink.json.is_empty() => self.argument_object().await?,
                // Anything else that starts like JSON is soon known to be content.
                key if self.form.only_first && self.sink.json.is_empty() && !matches!(key, "type" | "id") => {
                    return None;
                }
                _ => drop(self.unstreamed().await?),
            }
            if !self.cursor.eat_words(",").await {
                return self.cursor.eat_words("}").await.then_some(());
            }
        }
    }

    async fn unstreamed(&mut self) -> Option<Value> {
        let mut sink = Sink::default();
        let dialect = self.dialect();
        literal::value(self.cursor, dialect, &mut sink).await?;
        serde_json::from_str(&sink.json).ok()
    }

    /// An object, or a string that holds one.
    async fn argument_object(&mut self) -> Option<()> {
        self.cursor.skip_space().await;
        if self.cursor.sees("{").await {
            let dialect = self.dialect();
            return literal::value(self.cursor, dialect, self.sink).await;
        }
        self.cursor.sees("\"").await.then_some(())?;
        let arguments = literal::parse(self.unstreamed().await?.as_str()?).filter(Value::is_object)?;
        self.sink.write(&arguments.to_string());
        Some(())
    }

    /// `end` is the word that follows them.
    async fn arguments(&mut self, end: Option<&str>) -> Option<()> {
        self.cursor.skip_space().await;
        if self.form.argument.is_empty() || self.cursor.sees("{").await {
            return self.argument_object().await;
        }
        let end = end?;
        self.sink.write("{");
        while !self.cursor.sees(end).await {
            if self.cursor.peek().await.is_none() && !self.cursor.is_cut() && self.sink.json.len() > 1 {
                break;
            }
            self.argument(end).await?;
            self.cursor.eat_words(&self.form.argument_separator).await;
            self.cursor.skip_space().await;
        }
        self.sink.write("}");
        Some(())
    }

    async fn argument(&mut self, end: &str) -> Option<()> {
        let start = self.cursor.at;
        for pattern in &self.form.argument {
            self.cursor.at = start;
            let Some((key, index)) = self.up_to_value(pattern).await else { continue };
            let comma = if self.sink.json.len() > 1 { "," } else { "" };
            self.sink.write(&format!("{comma}{}:", Value::from(key.as_str())));
            if pattern.pieces[index] == Piece::Value {
                let after = pattern.word(index + 1);
                let followers = after.map_or(vec![self.form.argument_separator.as_str(), end], |word| vec![word]);
                let dialect = Dialect { followers: &followers, ..self.dialect() };
                literal::value(self.cursor, dialect, self.sink).await?;
            } else {
                self.unquoted(&key, pattern, index).await?;
            }
            return self.cursor.eat_words(pattern.literal(index + 1)).await.then_some(());
        }
        None
    }

    /// Gives the key, and the index of the value in the pattern.
    async fn up_to_value(&mut self, pattern: &Pattern) -> Option<(String, usize)> {
        let mut key = String::new();
        for (index, piece) in pattern.pieces.iter().enumerate() {
            match piece {
                Piece::Key => {
                    // Not the whole mark, or a key would reach to that of a later argument.
                    let mark = pattern.word(index + 1)?;
                    key = self.cursor.short_until(&mark[..mark.ceil_char_boundary(1)]).await?.trim().into();
                }
                Piece::Value | Piece::Text | Piece::String => return Some((key, index)),
                _ => eat_mark(self.cursor, pattern, index).await?,
            }
        }
        None
    }

    /// A value that lasts until a mark. Only the white space that the pattern has around it is not part of it.
    async fn unquoted(&mut self, key: &str, pattern: &Pattern, index: usize) -> Option<()> {
        let before = pattern.literal(index - 1);
        self.cursor.eat(&before[before.trim_end().len()..]).await;
        let after = pattern.literal(index + 1);
        let mark = pattern.word(index + 1)?;
        let spaced_mark = &after[..after.find(mark)? + mark.len()];

        let function = self.functions().find(|function| function["name"].as_str() == self.sink.name.as_deref())?;
        let mut types = typing::types(key, &function["parameters"]);
        if pattern.pieces[index] == Piece::String {
            types = ["string"].into();
        }
        let may_nest = types.contains("object") || types.contains("array");
        if may_nest && !types.contains("string") && matches!(self.cursor.peek().await, Some('{' | '[')) {
            return literal::value(self.cursor, Dialect::default(), self.sink).await;
        }
        // The text is held until it can only be a string.
        let held_bytes = match types.contains("string") && !may_nest {
            true if types.len() == 1 => 0,
            true => SCALAR_BYTES,
            false => usize::MAX,
        };
        let start = self.cursor.at;
        let mut written = None;
        while !self.cursor.sees(spaced_mark).await && !self.cursor.sees(mark).await {
            self.cursor.next().await?;
            if self.cursor.at - start > held_bytes {
                if written.is_none() {
                    self.sink.write("\"");
                }
                self.sink.write_escaped(&self.cursor.text[written.unwrap_or(start)..self.cursor.at]);
                written = Some(self.cursor.at);
            }
        }
        match written {
            Some(_) => self.sink.write("\""),
            None => self.sink.write(&typing::typed(&self.cursor.text[start..self.cursor.at], &types).to_string()),
        }
        Some(())
    }
}
