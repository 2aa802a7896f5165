//! All the descriptions that hold for one model.

use std::collections::BTreeMap;

use kerncast_text::Text;

use crate::{
    Description, Thought,
    description::{Form, Variable},
    history::Habits,
    pattern::Pattern,
};

#[derive(Clone, Debug, Default)]
pub struct Syntax {
    /// The name of the description of its calls, if they have a known one.
    pub calls: Option<String>,
    pub thoughts: Vec<Thought>,
    /// What a constrained answer writes before its content.
    pub content_opening: String,
    pub(crate) ignored: Vec<Pattern>,
    pub(crate) forms: Vec<Form>,
    pub(crate) variables: BTreeMap<String, Variable>,
    pub(crate) thought_field: Option<String>,
    pub(crate) habits: Habits,
}

impl Syntax {
    /// Adds all of a description but its calls.
    pub fn add(&mut self, description: &Description) {
        self.thoughts.extend(description.thought.clone());
        self.ignored.extend(description.ignored.iter().cloned());
        self.variables.extend(description.variables.clone());
        if !description.content_opening.is_empty() {
            self.content_opening = description.content_opening.clone();
        }
        self.thought_field = description.thought_field.clone().or(self.thought_field.take());
    }

    /// From now on, calls are spelled as the description says.
    pub fn set_calls(&mut self, description: &Description) {
        let others = Description::built_in().iter().filter(|other| description.also.contains(&other.name));
        self.forms = [description].into_iter().chain(others).flat_map(|each| each.calls.clone()).collect();
        self.calls = Some(description.name.clone());
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.thoughts.is_empty() && self.forms.is_empty() && self.ignored.is_empty()
    }

    /// The end of a prompt that is the start of the answer, such as the opening mark of a thought.
    pub fn left_open<'p>(&self, prompt: &'p str) -> &'p str {
        let trimmed = prompt.trim_end();
        let thoughts = self.thoughts.iter().map(|thought| thought.opening.as_str());
        let mut marks = thoughts.chain(self.forms.iter().filter_map(Form::first_word));
        marks.find(|mark| trimmed.ends_with(mark)).map_or("", |mark| &prompt[trimmed.len() - mark.len()..])
    }

    fn marks(&self) -> Vec<&str> {
        let mut marks = vec![self.content_opening.as_str()];
        marks.extend(self.ignored.iter().flat_map(Pattern::literals));
        for Thought { opening, closing, then, .. } in &self.thoughts {
            marks.extend([opening, closing, then].map(String::as_str));
        }
        for form in &self.forms {
            marks.extend([&form.opening, &form.separator, &form.closing, &form.argument_separator].map(String::as_str));
            marks.extend(form.quote.as_deref());
            marks.extend(form.argument.iter().chain([&form.call]).flat_map(Pattern::literals));
        }
        marks
    }

    /// The control tokens in its marks, among the model's first `vocabulary` tokens. They print nothing, and no message
    /// can spell them, so only the reader of an answer is given their text.
    pub fn silent_tokens(&self, text: &Text, vocabulary: usize) -> BTreeMap<u32, String> {
        let marks = self.marks().join("\n");
        let tokens = (0..vocabulary as u32).filter(|token| !text.end_tokens().contains(token));
        let controls = tokens.filter_map(|token| Some((token, text.control_spelling(token)?.to_owned())));
        controls.filter(|(_, spelling)| marks.contains(spelling.as_str())).collect()
    }
}
