//! Reads the images and the earlier calls in a chat.

use std::io::Cursor;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use kerncast_text::Part;
use serde_json::{Map, Value, json};

use super::{fields::Fields, json::JsonReader};
use crate::server::Server;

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

/// An earlier call, as templates take it.
pub fn call(id: Option<String>, name: Option<String>, arguments: Value) -> Value {
    let mut function = Map::from_iter(name.map(|name| ("name".to_owned(), name.into())));
    function.insert("arguments".into(), arguments);
    let mut call = Map::from_iter(id.map(|id| ("id".to_owned(), id.into())));
    call.insert("type".into(), "function".into());
    call.insert("function".into(), function.into());
    call.into()
}

pub struct ContentReader<'a> {
    json: &'a mut JsonReader,
    takes_images: bool,
    /// Why it does not, if the model has an encoder that was refused.
    image_obstacle: Option<&'a str>,
    pub images: Vec<ImageFile>,
}

impl<'a> ContentReader<'a> {
    pub fn new(server: &'a Server, json: &'a mut JsonReader) -> Self {
        let image_obstacle = server.model.compilation.lowered.model.image_obstacle.as_deref();
        Self { json, takes_images: server.model.vision().is_some(), image_obstacle, images: Vec::new() }
    }

    /// `part` is the object that has the URL.
    pub fn image(&mut self, part: &Fields, url: &str) -> Result<Part> {
        if !self.takes_images {
            let path = part.path("type");
            let obstacle = self.image_obstacle.ok_or_else(|| self.refusal(part))?;
            bail!("{path}: this model takes no images, since its encoder is refused: {obstacle}");
        }
        ensure!(self.images.len() < MAX_IMAGES, "a chat holds at most {MAX_IMAGES} images");
        self.images.push(ImageFile::from_url(url)?);
        Ok(Part::Image)
    }

    /// For a part of a type that the model cannot take.
    pub fn refusal(&self, part: &Fields) -> anyhow::Error {
        let taken = if self.takes_images { "text and image" } else { "text" };
        anyhow!("{}: this model takes only {taken} parts", part.path("type"))
    }

    /// The API holds arguments as a JSON string, and templates as an object. A call that was cut off stays in a
    /// client's history for good, so its text is wrapped rather than refused.
    pub fn arguments(&mut self, given: Option<Value>) -> Result<Value> {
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
