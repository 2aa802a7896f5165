//! The steps around an image encoder: how an image becomes views, and how those stand in a prompt.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::size_formula;

/// As Pillow has them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

/// A view is what the encoder takes at once: the whole image, or a tile of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vision {
    /// Names and their formulas. Each may use `width`, `height` and the names before it.
    pub sizes: Vec<(String, String)>,
    /// The image is resized to each width and height in turn. These are formulas too.
    pub resizes: Vec<(String, String)>,
    pub filter: Filter,
    /// An image that is then larger than one such square is cut into them, and shrunk to one more as an overview.
    /// Pixels past the last whole patch of each are left out.
    #[serde(default)]
    pub tile: usize,
    pub patch: usize,
    /// A square of this many patches a side becomes one row of the prompt. Its patches are given to the encoder together.
    pub merge: usize,
    /// If not 0, squares are given window by window, each of up to this many a side. The entry then has one more input,
    /// with each patch's position in its window.
    #[serde(default)]
    pub window: usize,
    /// Whether a patch is ordered [y][x][channel], and not [channel][y][x].
    #[serde(default)]
    pub channels_last: bool,
    /// What the encoder is given for each channel's 256 levels.
    pub levels: Vec<f32>,
    /// The token that the chat template writes for an image.
    pub placeholder: String,
    /// The token that a processor of transformers writes for each of its rows, if that is another.
    #[serde(default)]
    pub row_placeholder: Option<String>,
    /// What `forward` has for the token of an image's row.
    #[serde(default)]
    pub row_token: u32,
    /// The text before the only view, before each tile by its row and column, before the overview, and after all.
    #[serde(default)]
    pub before: String,
    #[serde(default)]
    pub before_tiles: Vec<Vec<String>>,
    #[serde(default)]
    pub before_overview: String,
    #[serde(default)]
    pub after: String,
}

impl Vision {
    pub const ENTRY: &str = "see";
    pub const MAX_RESIZES: usize = 4;

    /// The statements of a C function that sets `sizes[i]` for each resize, from `size_width` and `size_height`.
    pub fn sizing_in_c(&self) -> Result<Vec<String>> {
        let (mut known, mut statements) = (vec!["width", "height"], Vec::new());
        for (name, formula) in &self.sizes {
            ensure!(size_formula::is_name(name) && !known.contains(&&**name), "{name:?} is no new name in lowercase");
            let (variable, value) = (size_formula::variable(name), size_formula::to_c(formula, &known)?);
            statements.push(format!("__attribute__((unused)) const double {variable} = ({value});"));
            known.push(name);
        }
        for (index, (width, height)) in self.resizes.iter().enumerate() {
            let (width, height) = (size_formula::to_c(width, &known)?, size_formula::to_c(height, &known)?);
            statements.push(format!("sizes[{index}][0] = ({width}), sizes[{index}][1] = ({height});"));
        }
        Ok(statements)
    }

    pub fn row_placeholder(&self) -> &str {
        self.row_placeholder.as_ref().unwrap_or(&self.placeholder)
    }

    /// The two placeholders, and then all the texts, in the order that exported C counts them.
    pub fn marks(&self) -> Vec<&str> {
        let single = [&self.placeholder, self.row_placeholder(), &self.before, &self.before_overview, &self.after];
        single.into_iter().chain(self.before_tiles.iter().flatten().map(String::as_str)).collect()
    }

    pub fn patch_bytes(&self) -> usize {
        3 * self.patch * self.patch
    }
}
