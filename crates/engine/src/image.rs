//! An image, sized and cut for one model's encoder.

use std::sync::Arc;

use anyhow::Context;
use kerncast_error::{Classify, ErrorKind, Result};
use kerncast_ir::Vision;
use kerncast_media::Pixels;

use crate::{Model, native::Places};

/// What the encoder takes at once: a tile, or the whole image.
#[derive(Clone, Debug)]
pub(crate) struct View {
    /// How many rows of a prompt it becomes, down and across.
    pub grid: [usize; 2],
    pub key: blake3::Hash,
    /// Dropped once a sequence has read them.
    pub patches: Option<Patches>,
}

#[derive(Clone, Debug)]
pub(crate) struct Patches {
    pub bytes: Arc<[u8]>,
    pub places: Arc<Places>,
}

impl View {
    pub fn rows(&self) -> usize {
        self.grid[0] * self.grid[1]
    }
}

/// What the encoder is given for these patches.
pub(crate) fn levels(vision: &Vision, patches: &[u8]) -> Vec<f32> {
    let run = if vision.channels_last { 1 } else { vision.patch * vision.patch };
    let runs = patches.chunks(run).zip(vision.levels.chunks(256).cycle());
    runs.flat_map(|(bytes, levels)| bytes.iter().map(|&byte| levels[usize::from(byte)])).collect()
}

/// Cheap to clone. It is encoded when a step first needs its rows.
#[derive(Clone, Debug)]
pub struct Image {
    /// Each with the text that stands before it.
    pub(crate) views: Vec<(String, View)>,
}

impl Image {
    /// The rows that it takes in a prompt, besides the text that marks its views.
    pub fn rows(&self) -> usize {
        self.views.iter().map(|(_, view)| view.rows()).sum()
    }

    /// All that the encoder is given, view after view.
    pub fn preprocessed(&self, vision: &Vision) -> Vec<f32> {
        let patches = self.views.iter().filter_map(|(_, view)| view.patches.as_ref());
        patches.flat_map(|patches| levels(vision, &patches.bytes)).collect()
    }
}

impl Model {
    pub(crate) fn needs_vision(&self) -> Result<&Vision> {
        let refusal = || match &self.compilation.lowered.model.image_obstacle {
            Some(obstacle) => format!("this model takes no images, since its encoder is refused: {obstacle}"),
            None => "this model takes no images. A GGUF model that can needs its mmproj file, beside it or named with \
                     --mmproj"
                .to_owned(),
        };
        self.vision().with_context(refusal).kind(ErrorKind::Input)
    }

    pub fn image(&self, pixels: &Pixels) -> Result<Image> {
        let vision = self.needs_vision()?;
        let (layout, patches) = self.library.cut_views(pixels).kind(ErrorKind::Input)?;
        let grid = [layout.height, layout.width].map(|side| side / (vision.patch * vision.merge));
        let tiles = vision.before_tiles[..layout.tiles_down].iter().flat_map(|row| &row[..layout.tiles_across]);
        let texts = tiles.chain([if layout.views > 1 { &vision.before_overview } else { &vision.before }]);
        let places = Arc::new(self.library.place_patches(grid, vision.merge).kind(ErrorKind::Input)?);
        let views = texts.zip(patches.chunks(patches.len() / layout.views)).map(|(text, bytes)| {
            let patches = Patches { bytes: bytes.into(), places: places.clone() };
            (text.clone(), View { grid, key: blake3::hash(bytes), patches: Some(patches) })
        });
        Ok(Image { views: views.collect() })
    }
}
