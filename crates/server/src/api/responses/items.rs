//! Reads `instructions` and `input`, which is a list of items.

use anyhow::{Result, bail};
use kerncast_text::{Message, Part};
use serde_json::{Value, json};

use super::tools::flat_name;
use crate::request::{self, ContentReader, Conversation, Fields};

fn parts(reader: &mut ContentReader, item: &mut Fields, name: &str) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    for mut part in item.parts(name, "input_text")? {
        parts.push(match part.required::<String>("type")?.as_str() {
            "input_text" | "output_text" | "reasoning_text" | "summary_text" | "text" => {
                Part::Text(part.required("text")?)
            }
            "refusal" => Part::Text(part.required("refusal")?),
            "input_image" => {
                let url = part.get::<String>("image_url")?.unwrap_or_default();
                reader.image(&part, &url)?
            }
            _ => return Err(reader.refusal(&part)),
        });
        part.finish("responses_part")?;
    }
    Ok(parts)
}

fn call(item: &mut Fields, arguments: Value) -> Result<Value> {
    let name = flat_name(item.get::<String>("namespace")?.as_deref(), &item.required::<String>("name")?);
    Ok(request::call(Some(item.required("call_id")?), Some(name), arguments))
}

fn add(conversation: &mut Conversation, reader: &mut ContentReader, mut item: Fields) -> Result<()> {
    match item.get::<String>("type")?.as_deref().unwrap_or("message") {
        "message" => {
            let role = match item.required::<String>("role")?.as_str() {
                "system" | "developer" => "system",
                "user" => "user",
                "assistant" => "assistant",
                _ => bail!("{} must be system, developer, user or assistant", item.path("role")),
            };
            parts(reader, &mut item, "content")?.into_iter().for_each(|part| conversation.say(role, part));
        }
        "reasoning" => {
            let content = parts(reader, &mut item, "content")?;
            let summary = parts(reader, &mut item, "summary")?;
            for part in if content.is_empty() { summary } else { content } {
                let Part::Text(thought) = part else { bail!("{} can hold only text", item.path("content")) };
                conversation.think(&thought);
            }
        }
        "function_call" => {
            let arguments = reader.arguments(item.value("arguments"))?;
            conversation.call(call(&mut item, arguments)?);
        }
        // From a conversation that another model began.
        "custom_tool_call" => {
            let arguments = json!({"input": item.required::<String>("input")?});
            conversation.call(call(&mut item, arguments)?);
        }
        "function_call_output" | "custom_tool_call_output" => {
            conversation.result(item.required("call_id")?, parts(reader, &mut item, "output")?);
        }
        "item_reference" => bail!("{}: this server stores no items, so send the item itself", item.path("type")),
        other => bail!("{}: this server takes no {other} items", item.path("type")),
    }
    item.finish("responses_item")
}

pub fn read(reader: &mut ContentReader, fields: &mut Fields) -> Result<Vec<Message>> {
    let mut conversation = Conversation::default();
    conversation.say("system", Part::Text(fields.get("instructions")?.unwrap_or_default()));
    if fields.peek("input").is_string() {
        conversation.say("user", Part::Text(fields.required("input")?));
    }
    for item in fields.objects("input")? {
        add(&mut conversation, reader, item)?;
    }
    Ok(conversation.into_messages())
}
