//! Picks a model's syntax. The description of its calls is the one that reads back what its template writes for a call.

use anyhow::{Context, Result, ensure};
use jiff::civil::DateTime;
use kerncast_text::{ChatOptions, Message, Text};
use serde_json::{Value, json};

use crate::{Description, Part, Reader, Reading, Syntax, history::Habits};

const QUESTION: &str = "Xq7question7qX";
/// The argument of each call that is tried.
const LABELS: [&str; 2] = ["Xq7first7qX", "Xq7second7qX"];

fn tool() -> Value {
    let properties = json!({"label": {"type": "string", "description": "Any text."}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["label"]});
    json!({"type": "function", "function": {"name": "probe", "description": "Tries.", "parameters": parameters}})
}

fn calling(labels: &[&str]) -> Message {
    // Some templates insist on ids of nine letters or digits.
    let call = |label: &&str| json!({"id": label[..9], "type": "function", "function": {"name": "probe", "arguments": {"label": label}}});
    let mut message = Message::new("assistant", "");
    message.more.insert("tool_calls".into(), labels.iter().map(call).collect());
    message
}

impl Syntax {
    /// What the template writes for an answer to a question: the end of the prompt, and what a model would add to it.
    pub fn written_answer(&self, text: &Text, tools: &[Value], answer: Message) -> Result<(String, String)> {
        let render = |messages: Vec<Message>, prompts: bool| {
            let mut variables = self.variables(tools, DateTime::default());
            variables.insert("add_generation_prompt".into(), prompts.into());
            let chat = text.render_chat(&self.fit(messages), &ChatOptions { date: None, variables })?;
            anyhow::Ok(chat.rsplit_once(QUESTION).context("the template drops a question")?.1.to_owned())
        };
        let question = Message::new("user", QUESTION);
        let prompt = render(vec![question.clone()], true)?;
        let mut chat = render(vec![question, answer], false)?;
        let common: String = prompt.chars().zip(chat.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
        // Where the two part, that may be in the middle of a mark.
        let whole = common.trim_end_matches(|symbol: char| !symbol.is_whitespace() && !"]>".contains(symbol));
        let answer = chat.split_off(if common == prompt { common.len() } else { whole.len() });
        Ok((chat, answer))
    }

    /// Gives nothing unless the template writes the last of the calls.
    fn written_calls(&self, text: &Text, labels: &[&str]) -> Option<(String, String)> {
        let written = self.written_answer(text, &[tool()], calling(labels)).ok()?;
        written.1.contains(labels.last()?).then_some(written)
    }

    /// If the first form of a description reads the call back, gives the bytes that it leaves as content.
    fn leftover(&self, description: &Description, (prompt, answer): &(String, String)) -> Option<usize> {
        let syntax = Self { forms: vec![description.calls.first()?.clone()], ..self.clone() };
        let begun = syntax.left_open(prompt).into();
        let reading = Reading { syntax: syntax.into(), tools: [tool()].into(), begun, streams_arguments: false };
        let mut reader = Reader::new(reading);
        let parts = [reader.push(answer), reader.finish(false)].concat();
        let text = |part: &Part| if let Part::Content(text) = part { text.len() } else { 0 };
        let arguments = Part::Arguments(json!({"label": LABELS[0]}).to_string());
        parts.contains(&arguments).then(|| parts.iter().map(text).sum())
    }

    /// Finds the habits with which the template writes a call, and gives what it writes.
    fn try_habits(&mut self, text: &Text) -> Option<(String, String)> {
        for (arguments_as_text, null_content) in [(false, false), (true, false), (false, true), (true, true)] {
            self.habits = Habits { arguments_as_text, null_content, ..Habits::default() };
            if let Some(written) = self.written_calls(text, &LABELS[..1]) {
                self.habits.single_calls = self.written_calls(text, &LABELS).is_none();
                return Some(written);
            }
        }
        // One that fails on this chat even without the call may still write a client's.
        self.habits = Habits::default();
        self.habits.skips_calls = self.written_answer(text, &[tool()], Message::new("assistant", LABELS[0])).is_ok();
        None
    }

    /// `own` is a description that holds whatever its signs say, and whose calls take the place of any other's.
    pub fn pick(text: &Text, own: Option<&Description>) -> Result<Self> {
        let with_tools =
            ChatOptions { date: None, variables: Self::default().variables(&[tool()], DateTime::default()) };
        let options = [ChatOptions::default(), with_tools];
        let source = String::from_iter(options.iter().filter_map(|options| text.chat_template(options).ok()));
        let is_signed = |description: &&Description| description.signs.iter().any(|sign| source.contains(sign));
        let holds = |description: &&Description| {
            let has_token = description.tokens.iter().any(|token| text.control_token(token).is_ok());
            description.for_every_model || has_token || is_signed(description)
        };
        let mut syntax = Self::default();
        let built_in = Description::built_in().iter();
        built_in.clone().filter(holds).chain(own).for_each(|description| syntax.add(description));

        let written = syntax.try_habits(text);
        let calls = match (own.filter(|own| !own.calls.is_empty()), &written) {
            (Some(own), Some(written)) => {
                let (name, answer) = (&own.name, &written.1);
                let reads = syntax.leftover(own, written).is_some();
                ensure!(reads, "the chat syntax {name} does not read the call that the template writes: {answer:?}");
                Some(own)
            }
            (Some(own), None) => Some(own),
            (None, Some(written)) => {
                let readers = built_in.filter_map(|each| Some((syntax.leftover(each, written)?, each)));
                readers.min_by_key(|(leftover, _)| *leftover).map(|(_, description)| description)
            }
            (None, None) => built_in.filter(|each| !each.calls.is_empty()).find(is_signed),
        };
        calls.inspect(|description| syntax.set_calls(description));
        Ok(syntax)
    }
}
