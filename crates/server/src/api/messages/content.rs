//! Reads `system` and `messages`, which are lists of blocks.

use anyhow::{Result, bail, ensure};
use kerncast_text::{Message, Part};

use crate::request::{self, ContentReader, Conversation, Fields};

/// The `data` of a block's source, which has to be of this type.
fn source(block: &mut Fields, kind: &str) -> Result<String> {
    let mut source = block.required_object("source")?;
    let is_taken = source.required::<String>("type")? == kind;
    ensure!(is_taken, "{} must be {kind}: this server fetches nothing, and reads no PDF", source.path("type"));
    let data = source.required("data")?;
    source.finish("messages_source")?;
    Ok(data)
}

/// A block that can stand in a message, and in a tool's result.
fn part(reader: &mut ContentReader, block: &mut Fields) -> Result<Part> {
    Ok(match block.required::<String>("type")?.as_str() {
        "text" => Part::Text(block.required("text")?),
        "image" => {
            let url = format!("data:;base64,{}", source(block, "base64")?);
            reader.image(block, &url)?
        }
        "document" => {
            let lines = [block.get("title")?, block.get("context")?, Some(source(block, "text")?)];
            Part::Text(Vec::from_iter(lines.into_iter().flatten()).join("\n"))
        }
        // The model has been shown every tool already.
        "tool_reference" => Part::Text(format!("Tool: {}", block.required::<String>("tool_name")?)),
        _ => return Err(reader.refusal(block)),
    })
}

fn result(reader: &mut ContentReader, block: &mut Fields) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    if block.get("is_error")? == Some(true) {
        parts.push(Part::Text("Error:".into()));
    }
    for mut inner in block.parts("content", "text")? {
        parts.push(part(reader, &mut inner)?);
        inner.finish("messages_block")?;
    }
    Ok(parts)
}

fn add(conversation: &mut Conversation, reader: &mut ContentReader, role: &str, mut block: Fields) -> Result<()> {
    match (role, block.peek("type").as_str()) {
        ("assistant", Some("thinking")) => conversation.think(&block.required::<String>("thinking")?),
        // Only the model that wrote it could read it.
        ("assistant", Some("redacted_thinking")) => drop(block.value("data")),
        ("assistant", Some("tool_use")) => {
            let arguments = reader.arguments(block.value("input"))?;
            conversation.call(request::call(Some(block.required("id")?), Some(block.required("name")?), arguments));
        }
        ("user", Some("tool_result")) => {
            conversation.result(block.required("tool_use_id")?, result(reader, &mut block)?);
        }
        _ => conversation.say(role, part(reader, &mut block)?),
    }
    block.value("type");
    block.finish("messages_block")
}

pub fn read(reader: &mut ContentReader, fields: &mut Fields) -> Result<Vec<Message>> {
    let mut conversation = Conversation::default();
    for block in fields.parts("system", "text")? {
        add(&mut conversation, reader, "system", block)?;
    }
    let messages = fields.objects("messages")?;
    ensure!(!messages.is_empty(), "messages needs at least one message");
    for mut message in messages {
        let role: String = message.required("role")?;
        if !matches!(role.as_str(), "user" | "assistant" | "system") {
            bail!("{} must be user, assistant or system", message.path("role"));
        }
        for block in message.parts("content", "text")? {
            add(&mut conversation, reader, &role, block)?;
        }
        message.finish("messages_block")?;
    }
    Ok(conversation.into_messages())
}
