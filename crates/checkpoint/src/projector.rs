//! The mmproj file, in which GGUF keeps a model's image encoder.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{Checkpoint, folder::file_names, gguf};

/// In a model's metadata, false says that no mmproj file beside it is its own.
pub const PRESENCE_KEY: &str = "general.has_mmproj";
const MARK: &str = "mmproj";
/// Exact enough, and then the smallest.
const PREFERRED: [&str; 3] = ["bf16", "f16", "f32"];

/// The file that `convert` writes beside `model`.
pub fn path_for(model: &Path) -> PathBuf {
    let mut name = std::ffi::OsString::from(format!("{MARK}-"));
    name.push(model.file_name().unwrap_or_default());
    model.with_file_name(name)
}

fn words(name: &str) -> Vec<String> {
    name.to_ascii_lowercase().split(['-', '.', '/']).map(String::from).collect()
}

/// A file's name without its folder, up to the word that tells its format.
fn stem(name: &str) -> Vec<String> {
    let is_format = |word: &String| {
        let is_quantization = matches!(word.trim_start_matches(['i', 't']).as_bytes(), [b'q', b'1'..=b'8', ..]);
        is_quantization || PREFERRED.contains(&&**word) || ["ud", "fp16", "gguf"].contains(&&**word)
    };
    let words = words(name.rsplit('/').next().unwrap_or(name)).into_iter().filter(|word| word != MARK);
    words.take_while(|word| !is_format(word)).collect()
}

pub fn is_projector_name(name: &str) -> bool {
    name.to_ascii_lowercase().contains(MARK) && name.ends_with(".gguf")
}

/// The projector of `model` among `names`: one that is named after it, or any if all models there are that model.
pub fn choose<'a>(model: &str, names: &[&'a str]) -> Option<&'a str> {
    let models = gguf::model_names(names.iter().copied());
    let is_alone = models.iter().all(|other| stem(other) == stem(model));
    let candidates =
        names.iter().copied().filter(|name| is_projector_name(name) && (is_alone || stem(name) == stem(model)));
    candidates.min_by_key(|name| {
        let format = PREFERRED.iter().position(|format| words(name).iter().any(|word| word == format));
        (Path::new(name) != path_for(model.as_ref()), stem(name) != stem(model), format.unwrap_or(usize::MAX), *name)
    })
}

/// The projector in the folder of a GGUF model, if it has one.
pub fn beside(model: &Path) -> Result<Option<PathBuf>> {
    let folder = model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let (names, own) = (file_names(folder)?, model.file_name().unwrap_or_default().to_string_lossy());
    Ok(choose(&own, &Vec::from_iter(names.iter().map(String::as_str))).map(|name| folder.join(name)))
}

/// As [`beside`], unless the model disowns it.
pub fn of(model: &Checkpoint) -> Result<Option<PathBuf>> {
    if model.settings.get(PRESENCE_KEY).is_some_and(|presence| presence == false) {
        return Ok(None);
    }
    beside(&model.path)
}

#[cfg(test)]
mod tests {
    use super::choose;

    #[test]
    fn a_projector_belongs_to_the_model_that_it_is_named_after_or_alone_with() {
        let one_model = ["See-2B-Q4_K_M.gguf", "See-2B-UD-IQ2_M.gguf", "mmproj-F32.gguf", "mmproj-F16.gguf"];
        assert_eq!(choose(one_model[0], &one_model), Some("mmproj-F16.gguf"));
        let mixed = ["See-Q8_0.gguf", "See-Q4_0.gguf", "Say-Q8_0.gguf", "mmproj-See-Q8_0.gguf", "mmproj-See-f16.gguf"];
        let chosen = [0, 1, 2].map(|model| choose(mixed[model], &mixed));
        assert_eq!(chosen, [Some(mixed[3]), Some(mixed[4]), None]);
        assert_eq!(choose("a.gguf", &["a.gguf", "b.gguf", "mmproj-f16.gguf"]), None);
    }
}
