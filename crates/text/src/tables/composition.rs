//! The tables of NFC. Each entry is asked of the tokenizer's own library, so that both know the same Unicode.

use anyhow::Result;
use serde_json::json;
use unicode_normalization::char::{canonical_combining_class, decompose_canonical};

use crate::encoder::Words;
use crate::pipeline::Pipeline;

#[derive(Default)]
pub(super) struct Composition {
    pub parts: Vec<[u32; 5]>,
    pub classes: Vec<[u32; 2]>,
    pub pairs: Vec<[u32; 3]>,
}

/// Marks of the lowest and of the highest combining class.
const EXTREMES: [char; 2] = ['\u{334}', '\u{345}'];

impl Composition {
    pub fn of_the_library() -> Result<Self> {
        let form = |name| Words::new(&Pipeline::new(&json!({"normalizer": {"type": name}, "model": {"type": "BPE"}}))?);
        let (nfd, nfc, mut tables) = (form("NFD")?, form("NFC")?, Self::default());
        for character in char::MIN..=char::MAX {
            let (class, mut decomposes) = (canonical_combining_class(character), false);
            decompose_canonical(character, |part| decomposes |= part != character);
            if decomposes {
                tables.add_decomposition(character, &nfd, &nfc)?;
            } else if class > 0 {
                let disordered = String::from_iter([EXTREMES[1], character, EXTREMES[0]]);
                if nfd.normalize(&disordered)? != disordered {
                    tables.classes.push([character.into(), class.into()]);
                }
            }
        }
        Ok(tables)
    }

    fn add_decomposition(&mut self, character: char, nfd: &Words, nfc: &Words) -> Result<()> {
        let mut parts = nfd.normalize(&character.to_string())?;
        let mut row = [character.into(), 0, 0, 0, 0];
        row[1..].iter_mut().zip(parts.chars()).for_each(|(slot, part)| *slot = part.into());
        self.parts.push(row);
        if nfc.normalize(&parts)? == character.to_string()
            && let Some(last) = parts.pop()
            && let Ok(first) = nfc.normalize(&parts)?.parse::<char>()
        {
            self.pairs.push([first, last, character].map(u32::from));
        }
        Ok(())
    }
}
