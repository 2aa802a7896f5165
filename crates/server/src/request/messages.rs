//! Reads a chat's messages, and the images in them.

use std::io::Cursor;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use kerncast_text::{Message, Part};
use serde_json::{Map, Value, json};

use super::{
    fields::{Fields, with_paths},
    json::JsonReader,
};

const MAX_IMAGES: usize = 64;

pub struct ImageFile {
    pub bytes: Vec<u8>,
    /// By its header, if that can be read.
    pub pixels: Option<u64>,
}

impl ImageFile {
    /// Only from a data URL: fetching for a client would let it reach whatever this machine can.
    fn from_url(url: &str) -> Result<Self> {
        const BASE64: GeneralPurpose = GeneralPurpose::new(
            &alphabet::STANDARD,
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
        );
        let data = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
        let (_, data) = data.context("an image must be a data URL in base64; this server fetches nothing")?;
        let data: Vec<u8> = data.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        let bytes = BASE64.decode(data).map_err(|error| anyhow!("an image's data is not base64: {error}"))?;
        let size = image::ImageReader::new(Cursor::new(&bytes)).with_guessed_format()?.into_dimensions().ok();
        Ok(Self { pixels: size.map(|(width, height)| u64::from(width) * u64::from(height)), bytes })
    }
}

pub struct MessageReader<'a> {
    pub json: &'a mut JsonReader,
    pub takes_images: bool,
    /// Why it does not, if the model has an encoder that was refused.
    pub image_obstacle: Option<&'a str>,
    pub images: Vec<ImageFile>,
}

impl MessageReader<'_> {
    pub fn message(&mut self, path: &str, given: Value) -> Result<Message> {
        let mut fields = Fields::at(path, given)?;
        let role = match fields.required::<String>("role")?.as_str() {
            "developer" => "system".to_owned(),
            role @ ("system" | "user" | "assistant" | "tool") => role.to_owned(),
            _ => bail!("{path}.role must be system, developer, user, assistant or tool"),
        };
        let mut content = match fields.value("content") {
            Some(Value::String(text)) => vec![Part::Text(text)],
            Some(Value::Array(parts)) => {
                let parts = with_paths(&fields.path("content"), parts).into_iter();
                parts.map(|(path, part)| self.part(&path, part)).collect::<Result<_>>()?
            }
            None if role == "assistant" => Vec::new(),
            _ => bail!("{path}.content must be a string or a list of parts"),
        };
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
        let calls = fields.list("tool_calls")?.into_iter().map(|(path, call)| self.call(&path, call));
        let calls = calls.collect::<Result<Vec<Value>>>()?;
        if !calls.is_empty() {
            more.insert("tool_calls".into(), calls.into());
        }
        fields.finish("message")?;
        Ok(Message { role, content, more })
    }

    fn part(&mut self, path: &str, given: Value) -> Result<Part> {
        let mut fields = Fields::at(path, given)?;
        let part = match fields.required::<String>("type")?.as_str() {
            kind @ ("text" | "refusal") => Part::Text(fields.required(kind)?),
            "image_url" if self.takes_images => {
                ensure!(self.images.len() < MAX_IMAGES, "a chat holds at most {MAX_IMAGES} images");
                self.images.push(ImageFile::from_url(&image_url(&mut fields)?)?);
                Part::Image
            }
            "image_url" if let Some(obstacle) = self.image_obstacle => {
                bail!("{path}: this model takes no images, since its encoder is refused: {obstacle}")
            }
            _ if self.takes_images => bail!("{path}: this model takes only text and image_url parts"),
            _ => bail!("{path}: this model takes only text parts"),
        };
        fields.finish("part")?;
        Ok(part)
    }

    fn call(&mut self, path: &str, given: Value) -> Result<Value> {
        let mut fields = Fields::at(path, given)?;
        let mut called = fields.required_object("function")?;
        let mut function = Map::new();
        function.extend(called.get::<String>("name")?.map(|name| ("name".to_owned(), name.into())));
        function.insert("arguments".into(), self.arguments(called.value("arguments"))?);
        called.finish("called_function")?;

        let mut call = Map::new();
        call.extend(fields.get::<String>("id")?.map(|id| ("id".to_owned(), id.into())));
        call.insert("type".into(), "function".into());
        call.insert("function".into(), function.into());
        fields.finish("call")?;
        Ok(call.into())
    }

    /// The API holds arguments as a JSON string, and templates as an object. A call that was cut off stays in a
    /// client's history for good, so its text is wrapped rather than refused.
    fn arguments(&mut self, given: Option<Value>) -> Result<Value> {
        let text = match given {
            Some(Value::Object(arguments)) => return Ok(arguments.into()),
            Some(Value::String(text)) => text,
            other => other.unwrap_or_default().to_string(),
        };
        Ok(match self.json.parse(text.clone().into_bytes())? {
            Ok(Value::Object(arguments)) => arguments.into(),
            _ if matches!(text.trim(), "" | "null") => json!({}),
            _ => json!({"invalid_json": text}),
        })
    }
}

fn image_url(part: &mut Fields) -> Result<String> {
    let given = part.value("image_url").unwrap_or_default();
    if let Value::String(url) = given {
        return Ok(url);
    }
    let mut fields = Fields::at(&part.path("image_url"), given)?;
    let url = fields.required("url")?;
    fields.finish("image_url")?;
    Ok(url)
}
