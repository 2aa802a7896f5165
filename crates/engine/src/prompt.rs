//! Tokens, and what stands among them or beside them.

use std::{ops::Range, sync::Arc};

use kerncast_error::{Result, require};
use kerncast_text::Text;

use crate::{Image, Model, image::View};

#[derive(Clone, Debug)]
pub(crate) struct Placed {
    pub start: usize,
    pub view: View,
}

impl Placed {
    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.view.rows()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// With a placeholder for each row of an image.
    pub tokens: Vec<u32>,
    pub(crate) views: Vec<Placed>,
    /// For a speech model, the samples that the tokens are about. Only its first window counts.
    pub clip: Option<Arc<[f32]>>,
}

impl<T: AsRef<[u32]>> From<T> for Prompt {
    fn from(tokens: T) -> Self {
        Self { tokens: tokens.as_ref().to_vec(), ..Self::default() }
    }
}

impl Prompt {
    /// Appends the views of an image. `mark` adds the text before each to the tokens.
    pub fn push_image(
        &mut self,
        image: &Image,
        placeholder: u32,
        mut mark: impl FnMut(&mut Vec<u32>, &str) -> Result<()>,
    ) -> Result<()> {
        for (text, view) in &image.views {
            mark(&mut self.tokens, text)?;
            self.views.push(Placed { start: self.tokens.len(), view: view.clone() });
            self.tokens.extend(vec![placeholder; view.rows()]);
        }
        Ok(())
    }

    /// The tokens that each view stands for.
    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.views.iter().map(Placed::span)
    }

    /// For tokens that have a placeholder for each row already.
    fn already_expanded(tokens: &[u32], images: &[Image], placeholder: u32) -> Result<Self> {
        let (mut prompt, mut end) = (Self::from(tokens), 0);
        for (_, view) in images.iter().flat_map(|image| &image.views) {
            let start = end + tokens[end..].iter().take_while(|&&token| token != placeholder).count();
            end = start + view.rows();
            let is_whole = tokens.get(start..end).is_some_and(|run| run.iter().all(|&token| token == placeholder));
            require!(is_whole, Input, "the image at token {start} needs {} placeholders in a row", view.rows());
            prompt.views.push(Placed { start, view: view.clone() });
        }
        Ok(prompt)
    }
}

/// Line breaks that meet are encoded as one text, as they would be if an image's marks were written into the prompt.
fn append(text: &Text, tokens: &mut Vec<u32>, mut more: &[u32]) -> Result<()> {
    let line_breaks = |token: Option<&u32>| {
        let bytes = text.bytes_of(*token?);
        (!bytes.is_empty() && bytes.iter().all(|&byte| byte == b'\n')).then_some(bytes.len())
    };
    if let (Some(last), Some(first)) = (line_breaks(tokens.last()), line_breaks(more.first())) {
        tokens.pop();
        tokens.extend(text.encode(&"\n".repeat(last + first))?);
        more = &more[1..];
    }
    tokens.extend(more);
    Ok(())
}

impl Model {
    /// The token that stands for an image.
    pub fn placeholder(&self, text: &Text) -> Result<u32> {
        text.control_token(&self.needs_vision()?.placeholder)
    }

    /// Puts each image where the tokens have the next placeholder, as a chat template writes them. Tokens that
    /// have one for each row of the images, as a processor of transformers writes them, stay as they are.
    pub fn prompt(&self, text: &Text, tokens: &[u32], images: &[Image]) -> Result<Prompt> {
        if images.is_empty() {
            return Ok(tokens.into());
        }
        let (vision, placeholder) = (self.needs_vision()?, self.placeholder(text)?);
        let pieces: Vec<&[u32]> = tokens.split(|&token| token == placeholder).collect();
        let (places, given) = (pieces.len() - 1, images.len());
        let for_rows = text.control_token(vision.row_placeholder())?;
        let is_expanded = match for_rows == placeholder {
            true => places > given && places == images.iter().map(Image::rows).sum::<usize>(),
            false => tokens.contains(&for_rows),
        };
        if is_expanded {
            return Prompt::already_expanded(tokens, images, for_rows);
        }
        require!(places == given, Input, "the prompt has {places} of {} for {given} images", vision.placeholder);
        let mut prompt = Prompt::from(pieces[0]);
        for (image, piece) in images.iter().zip(&pieces[1..]) {
            prompt.push_image(image, for_rows, |tokens, mark| append(text, tokens, &text.encode(mark)?))?;
            prompt.tokens.extend(text.encode(&vision.after)?);
            append(text, &mut prompt.tokens, piece)?;
        }
        Ok(prompt)
    }
}
