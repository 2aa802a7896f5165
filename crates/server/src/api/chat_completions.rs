//! OpenAI's chat completions.

use anyhow::{Result, bail, ensure};
use kerncast_text::{Message, Part};
use serde_json::{Map, Value};

use super::choices::{self, ChoiceWriter, Shape};
use crate::{
    request::{self, Chat, ContentReader, Fields, JsonReader, Thinking, Tools, Translation, Wishes, format},
    server::Server,
};

fn image_url(part: &mut Fields) -> Result<String> {
    if part.peek("image_url").is_string() {
        return part.required("image_url");
    }
    let mut image = part.required_object("image_url")?;
    let url = image.required("url")?;
    image.finish("image_url")?;
    Ok(url)
}

fn part(reader: &mut ContentReader, mut fields: Fields) -> Result<Part> {
    let part = match fields.required::<String>("type")?.as_str() {
        kind @ ("text" | "refusal") => Part::Text(fields.required(kind)?),
        "image_url" => {
            let url = image_url(&mut fields)?;
            reader.image(&fields, &url)?
        }
        _ => return Err(reader.refusal(&fields)),
    };
    fields.finish("part")?;
    Ok(part)
}

fn call(reader: &mut ContentReader, mut fields: Fields) -> Result<Value> {
    let mut called = fields.required_object("function")?;
    let call = request::call(fields.get("id")?, called.get("name")?, reader.arguments(called.value("arguments"))?);
    called.finish("called_function")?;
    fields.finish("call")?;
    Ok(call)
}

fn message(reader: &mut ContentReader, mut fields: Fields) -> Result<Message> {
    let role = match fields.required::<String>("role")?.as_str() {
        "developer" => "system".to_owned(),
        role @ ("system" | "user" | "assistant" | "tool") => role.to_owned(),
        _ => bail!("{} must be system, developer, user, assistant or tool", fields.path("role")),
    };
    let given = fields.peek("content");
    let is_content = given.is_string() || given.is_array() || (given.is_null() && role == "assistant");
    ensure!(is_content, "{} must be a string or a list of parts", fields.path("content"));
    let content = fields.parts("content", "text")?.into_iter().map(|each| part(reader, each));
    let mut content = content.collect::<Result<Vec<_>>>()?;
    content.extend(fields.get("refusal")?.filter(|text: &String| !text.is_empty()).map(Part::Text));
    if content.is_empty() {
        content.push(Part::Text(String::new()));
    }

    let mut more = Map::new();
    for name in ["name", "tool_call_id"] {
        more.extend(fields.get::<String>(name)?.map(|text| (name.to_owned(), text.into())));
    }
    let thought = fields.get::<String>("reasoning_content")?.or(fields.get("reasoning")?);
    more.extend(thought.map(|text| ("reasoning_content".to_owned(), text.into())));
    let calls = fields.objects("tool_calls")?.into_iter().map(|each| call(reader, each));
    let calls = calls.collect::<Result<Vec<Value>>>()?;
    if !calls.is_empty() {
        more.insert("tool_calls".into(), calls.into());
    }
    fields.finish("message")?;
    Ok(Message { role, content, more })
}

/// A template writes a tool as it was given, so this only checks it.
fn check_tool(path: &str, tool: Value) -> Result<()> {
    let mut fields = Fields::at(path, tool)?;
    let function = fields.object("function")?;
    fields.finish("tool")?;
    let Some(mut function) = function else { bail!("{path}.function is missing") };
    function.required::<String>("name")?;
    function.get::<String>("description")?;
    function.get::<bool>("strict")?;
    function.get::<Map<String, Value>>("parameters")?;
    // Two names for the schema of the result, which some templates show.
    function.value("response");
    function.value("return");
    function.finish("function")
}

/// Of `{"type": "function", "function": {"name": ...}}`.
fn chosen_name(mut choice: Fields) -> Result<String> {
    let mut function = choice.required_object("function")?;
    let name = function.required("name")?;
    // Some clients repeat the whole definition.
    for repeated in ["description", "parameters", "strict"] {
        function.value(repeated);
    }
    function.finish("function")?;
    choice.finish("tool")?;
    Ok(name)
}

fn tools(fields: &mut Fields) -> Result<Tools> {
    let mut all = Vec::new();
    for (path, tool) in fields.list("tools")? {
        check_tool(&path, tool.clone())?;
        all.push(tool);
    }
    Tools::chosen(fields, all, chosen_name, |mut choice| {
        let allowed = choice.required_object("allowed_tools")?;
        choice.finish("tool_choice").map(|()| allowed)
    })
}

fn logprobs(fields: &mut Fields) -> Result<Option<usize>> {
    let is_wanted = fields.get("logprobs")?.unwrap_or(false);
    let alternatives = fields.get("top_logprobs")?.unwrap_or(0);
    ensure!(is_wanted || alternatives == 0, "top_logprobs needs logprobs to be true");
    Ok(is_wanted.then_some(alternatives))
}

pub fn translate(server: &Server, fields: &mut Fields, json: &mut JsonReader) -> Result<Translation> {
    let format = format::read(fields, json)?;
    let mut given = fields.objects("messages")?;
    let mut continues = fields.get("continue_final_message")?.unwrap_or(false);
    if let Some(last) = given.last_mut() {
        continues |= last.get("prefix")?.unwrap_or(false);
        continues |= last.get("partial")?.unwrap_or(false);
    }
    let mut reader = ContentReader::new(server, json);
    let messages = given.into_iter().map(|each| message(&mut reader, each)).collect::<Result<_>>()?;

    let mut variables = Thinking::with_effort(fields.get("reasoning_effort")?).variables(fields)?;
    if let Some(prompts) = fields.get::<bool>("add_generation_prompt")? {
        ensure!(!prompts || !continues, "add_generation_prompt starts a new message, so it cannot continue one");
        variables.insert("add_generation_prompt".into(), prompts.into());
    }
    let chat = Chat { messages, images: reader.images, tools: tools(fields)?, format, variables, continues };
    let wishes = Wishes {
        logprobs: logprobs(fields)?,
        max_thought_tokens: request::limit(fields, &["reasoning_budget_tokens", "thinking_budget_tokens"], 0)?,
        ..choices::wishes(fields, 1)?
    };
    Ok(Translation { input: chat.into_input(server)?, wishes, writer: ChoiceWriter::new(server, fields, Shape::Chat)? })
}
