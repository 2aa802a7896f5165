//! The tiny checkpoints of `tests/data/encoders.json`, which take images or speech, and files to give them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use kerncast_conformance::Trial;
use safetensors::{SafeTensors, tensor::TensorView};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    support::{data, kerncast, repository},
    tiny,
};

pub const SEEING: [&str; 6] =
    ["idefics3", "qwen3_vl", "gemma4_vision", "qwen3_5_vision", "qwen2_5_vl", "gemma3_vision"];
const PLACEHOLDER: u32 = 312;

/// A family's own tokens, from its placeholder on.
fn marks(name: &str) -> &'static [&'static str] {
    match name.split('_').next().unwrap() {
        "qwen2" | "qwen3" => &["<|image_pad|>"],
        "gemma3" => &["<start_of_image>", "<end_of_image>", "<image_soft_token>"],
        "gemma4" => &["<|image|>", "<|image>", "<image|>"],
        _ => &["<image>", "<fake_token_around_image>", "<global-img>"],
    }
}

pub struct Encoded {
    pub trial: Trial,
    pub placeholder: u32,
    pub folder: TempDir,
}

impl Encoded {
    /// Its chat template reads every message as a list of parts, as some published ones do.
    pub fn new(name: &str) -> Self {
        let files =
            [repository().join("kernels/trials"), data("encoders")].map(|at| at.join(format!("{name}.trial.json")));
        let trial = Trial::parse(&files.iter().find_map(|file| fs::read_to_string(file).ok()).unwrap()).unwrap();
        let own = Self { trial, placeholder: PLACEHOLDER, folder: tempfile::tempdir().unwrap() };
        own.trial.write(&own.path()).unwrap();
        for file in ["tokenizer.json", "tokenizer_config.json"] {
            fs::copy(repository().join("crates/text/tests/data/chatml").join(file), own.path().join(file)).unwrap();
        }
        let template = "{% for message in messages %}<|im_start|>{{ message.role }}\n{% for part in message.content %}\
            {% if part.type == 'image' %}IMAGE{% elif part.type == 'text' %}{{ part.text }}{% endif %}\
            {% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n";
        // As in the published templates, nothing stands between Gemma 3's marks and the line breaks around them.
        let image = if name == "gemma3_vision" { "MARK" } else { "[MARK<|endoftext|>" }.replace("MARK", marks(name)[0]);
        fs::write(own.path().join("chat_template.jinja"), template.replace("IMAGE", &image)).unwrap();
        own.with("tokenizer.json", |tokenizer| {
            let added = tokenizer["added_tokens"].as_array_mut().unwrap();
            for (id, content) in (PLACEHOLDER..).zip(marks(name)) {
                added.push(added[0].clone());
                let token = added.last_mut().unwrap();
                (token["id"], token["content"]) = (json!(id), json!(content));
            }
        })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("model")
    }

    pub fn with(self, file: &str, change: impl FnOnce(&mut Value)) -> Self {
        let path = self.path().join(file);
        let mut settings = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        change(&mut settings);
        fs::write(path, settings.to_string()).unwrap();
        self
    }

    pub fn with_tensors(self, change: impl FnOnce(&mut Vec<(String, TensorView)>)) -> Self {
        let path = self.path().join("model.safetensors");
        let bytes = fs::read(&path).unwrap();
        let mut tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
        change(&mut tensors);
        fs::write(path, safetensors::serialize(tensors, None).unwrap()).unwrap();
        self
    }

    /// Its mmproj file lies beside it.
    pub fn gguf(&self, quant: &str) -> PathBuf {
        let path = self.folder.path().join(format!("tiny-{quant}.gguf"));
        kerncast(&format!("convert --quant {quant}")).arg(self.path()).arg("-o").arg(&path).stdout();
        path
    }

    /// A PNG file of noise, with the same pixels beside it as PPM.
    pub fn picture(&self, width: u32, height: u32) -> PathBuf {
        let (path, count) = (self.folder.path().join(format!("{width}x{height}.png")), (3 * width * height) as usize);
        let rgb: Vec<u8> = tiny::tokens(count).into_iter().map(|byte| byte as u8).collect();
        image::save_buffer(&path, &rgb, width, height, image::ColorType::Rgb8).unwrap();
        let header = format!("P6\n# noise\n{width} {height}\n255\n");
        fs::write(path.with_extension("ppm"), [header.as_bytes(), &rgb].concat()).unwrap();
        path
    }

    /// A WAV file of bursts of noise.
    pub fn recording(&self, samples: usize) -> PathBuf {
        let path = self.folder.path().join(format!("{samples}.wav"));
        let noise = tiny::tokens(samples).into_iter().enumerate();
        write_wave(
            &path,
            &Vec::from_iter(noise.map(|(at, byte)| (byte as f32 - 128.0) * (at / 2000 % 3) as f32 / 512.0)),
        );
        path
    }
}

/// One channel of floats at 16 kHz.
pub fn write_wave(path: &Path, samples: &[f32]) {
    let bytes = 4 * samples.len() as u32;
    let format = [16, 0x0001_0003, 16_000, 64_000, 0x0020_0004u32];
    let parts: [&[u8]; 7] = [
        b"RIFF",
        &(36 + bytes).to_le_bytes(),
        b"WAVEfmt ",
        bytemuck::cast_slice(&format),
        b"data",
        &bytes.to_le_bytes(),
        bytemuck::cast_slice(samples),
    ];
    fs::write(path, parts.concat()).unwrap();
}
