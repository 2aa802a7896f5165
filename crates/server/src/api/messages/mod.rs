//! Anthropic's Messages API.

mod content;
mod writer;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use self::writer::MessageWriter;
pub use self::writer::error_body;
use crate::{
    grammar::Format,
    request::{self, Chat, ContentReader, Fields, JsonReader, Thinking, Tools, Translation, Wishes},
    server::Server,
};

fn tool(mut fields: Fields) -> Result<Value> {
    let kind: Option<String> = fields.get("type")?;
    let is_own = kind.is_none_or(|kind| kind == "custom");
    ensure!(is_own, "{}: this server has no built-in tools; give one with an input_schema", fields.path("type"));
    let name: String = fields.required("name")?;
    let mut description: Option<String> = fields.get("description")?;
    for (_, example) in fields.list("input_examples")? {
        description.get_or_insert_default().push_str(&format!("\nExample: {example}"));
    }
    let tool = request::function(&name, description, fields.get("input_schema")?);
    fields.finish("messages_tool")?;
    Ok(tool)
}

/// Also gives whether the first call ends the answer.
fn tools(fields: &mut Fields) -> Result<(Tools, bool)> {
    let all = fields.objects("tools")?.into_iter().map(tool).collect::<Result<_>>()?;
    let Some(mut choice) = fields.object("tool_choice")? else { return Ok((Tools::in_mode("auto", all)?, false)) };
    let tools = match choice.required::<String>("type")?.as_str() {
        mode @ ("auto" | "none") => Tools::in_mode(mode, all)?,
        "any" => Tools::in_mode("required", all)?,
        "tool" => Tools::demanding(&choice.required::<String>("name")?, all)?,
        _ => bail!("tool_choice.type must be auto, any, tool or none"),
    };
    let ends_at_a_call = choice.get("disable_parallel_tool_use")?.unwrap_or(false);
    choice.finish("tool_choice")?;
    Ok((tools, ends_at_a_call))
}

/// Whether the model is to think, and for how many tokens. In this API it does not, unless it is asked to.
fn thinking(fields: &mut Fields) -> Result<(Option<bool>, Option<usize>)> {
    let Some(mut thinking) = fields.object("thinking")? else {
        let is_left_to_the_template =
            fields.peek("chat_template_kwargs").get(kerncast_text::ChatOptions::THINKING).is_some();
        return Ok(((!is_left_to_the_template).then_some(false), None));
    };
    let is_wanted = match thinking.required::<String>("type")?.as_str() {
        "enabled" | "adaptive" => true,
        "disabled" => false,
        _ => bail!("thinking.type must be enabled, adaptive or disabled"),
    };
    let budget = request::limit(&mut thinking, &["budget_tokens"], 0)?;
    thinking.finish("messages_thinking")?;
    Ok((Some(is_wanted), budget))
}

fn format(mut format: Fields) -> Result<Format> {
    ensure!(format.required::<String>("type")? == "json_schema", "{} must be json_schema", format.path("type"));
    let schema = format.required("schema")?;
    format.finish("format")?;
    Ok(Format::Json(schema))
}

pub fn translate(server: &Server, fields: &mut Fields, json: &mut JsonReader) -> Result<Translation> {
    let mut reader = ContentReader::new(server, json);
    let messages = content::read(&mut reader, fields)?;
    let continues = messages.last().is_some_and(|last| last.role == "assistant");
    let (tools, ends_at_a_call) = tools(fields)?;
    let (is_wanted, max_thought_tokens) = thinking(fields)?;
    let mut effort = None;
    let mut given_format = fields.object("output_format")?;
    if let Some(mut config) = fields.object("output_config")? {
        effort = config.get("effort")?;
        if let Some(format) = config.object("format")? {
            ensure!(given_format.replace(format).is_none(), "output_format and output_config.format: give one");
        }
        config.finish("output_config")?;
    }
    let format = given_format.map(format).transpose()?;
    let variables = Thinking { is_wanted, effort }.variables(fields)?;
    let chat = Chat { messages, images: reader.images, tools, format, variables, continues };
    let wishes = Wishes {
        max_tokens: request::limit(fields, &["max_tokens"], 1)?,
        max_thought_tokens,
        stops: request::stops(fields, "stop_sequences")?,
        ends_at_a_call,
        ..Wishes::default()
    };
    Ok(Translation { input: chat.into_input(server)?, wishes, writer: Box::new(MessageWriter::new(server)) })
}
