//! Reads a chat's messages, and the images in them.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use kerncast_engine::Image;
use kerncast_media::Pixels;
use kerncast_text::{Message, Part};
use serde_json::Value;

use crate::Server;

const MAX_IMAGES: usize = 64;

/// Only from a data URL: fetching for a client would let it reach whatever this machine can.
fn image_file(part: &Value) -> Result<Vec<u8>> {
    const BASE64: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let url =
        part["image_url"]["url"].as_str().or(part["image_url"].as_str()).context("an image needs image_url.url")?;
    let data = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let (_, data) = data.context("an image must be a data URL in base64; this server fetches nothing")?;
    let data: Vec<u8> = data.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    BASE64.decode(data).map_err(|error| anyhow!("an image's data is not base64: {error}"))
}

fn part(server: &Server, given: &Value, images: &mut Vec<Image>) -> Result<Part> {
    let takes_images = server.model.vision().is_some();
    match (given["type"].as_str(), given["text"].as_str()) {
        (Some("text"), Some(text)) => Ok(Part::Text(text.into())),
        (Some("image_url"), _) if takes_images => {
            // Before the next one takes memory.
            let (rows, context) = (images.iter().map(Image::rows).sum::<usize>(), server.settings.context);
            ensure!(
                rows < context && images.len() < MAX_IMAGES,
                "a chat holds at most {MAX_IMAGES} images, and {context} tokens"
            );
            images.push(server.model.image(&Pixels::decode(&image_file(given)?)?)?);
            Ok(Part::Image)
        }
        _ => bail!("this model takes only text {}parts", if takes_images { "and image_url " } else { "" }),
    }
}

/// Adds the message's images to `images`.
pub fn message(server: &Server, given: &Value, images: &mut Vec<Image>) -> Result<Message> {
    let role = match given["role"].as_str() {
        Some("developer") => "system",
        Some(role @ ("system" | "user" | "assistant" | "tool")) => role,
        _ => bail!("a message's role must be system, developer, user, assistant or tool"),
    };
    let content = match &given["content"] {
        Value::String(content) => vec![Part::Text(content.clone())],
        Value::Null if role == "assistant" => vec![Part::Text(String::new())],
        Value::Array(parts) => parts.iter().map(|each| part(server, each, images)).collect::<Result<_>>()?,
        _ => bail!("a message's content must be a string or a list of parts"),
    };
    Ok(Message { role: role.into(), content, more: Message::more_fields(given)? })
}
