//! Checks that the steps around an image encoder or a speech model fit the entries.

use anyhow::{Context, Result, ensure};

use crate::{Alignment, DType, Dim, Model, Speech, Type, Vision};

impl Vision {
    pub(crate) fn verify(&self, model: &Model) -> Result<()> {
        self.sizing_in_c()?;
        ensure!((1..=Self::MAX_RESIZES).contains(&self.resizes.len()), "it needs 1 to {} resizes", Self::MAX_RESIZES);
        let sides = [self.patch, self.merge];
        ensure!(sides.iter().all(|side| (1..=256).contains(side)), "patch and merge must be from 1 to 256");
        ensure!((self.tile / self.patch).is_multiple_of(self.merge), "the patches of a tile must be whole squares");
        ensure!(self.window <= 1 << 16, "a window has at most 65536 squares a side");
        let is_square = self.before_tiles.iter().all(|row| row.len() == self.before_tiles.len());
        ensure!(is_square, "before_tiles must have as many columns as rows");
        let are_levels = self.levels.len() == 3 * 256 && self.levels.iter().all(|level| level.is_finite());
        ensure!(are_levels, "levels must be 768 finite numbers");

        let graph = model.entry(Self::ENTRY).with_context(|| format!("there is no entry {:?}", Self::ENTRY))?;
        let (patches, rows) = (Dim::Run(0), Dim::Run(1));
        let fits = matches!(graph.input_types()[..], [pixels, y, x, squares, ref in_window @ ..]
            if *pixels == Type::floats(patches, self.patch_bytes())
                && y.is_indices(patches) && x.is_indices(patches) && squares.is_indices(rows)
                && in_window.len() == usize::from(self.window > 0)
                && in_window.iter().all(|positions| positions.is_indices(patches)));
        let is_plain = graph.dims.len() == 2 && graph.phases.len() == 1 && graph.segmented_dim().is_none();
        ensure!(fits && is_plain, "the entry {:?} does not have the ports of an image encoder", Self::ENTRY);
        Ok(())
    }
}

impl Speech {
    /// The encoder's outputs that the decoder attends to.
    pub fn memories(model: &Model) -> Result<Vec<&Type>> {
        let mut outputs = model.entry(Self::ENTRY).context("there is no entry \"hear\"")?.output_types();
        outputs.pop_if(|_| model.speech.as_ref().is_some_and(|speech| speech.alignment.is_some()));
        Ok(outputs)
    }

    /// Of the keys and the queries of all aligning heads; 0 if there are none.
    pub fn alignment_width(model: &Model) -> usize {
        model.entry(Self::ALIGN).and_then(|align| Some(align.output_types().first()?.width())).unwrap_or(0)
    }

    fn verify_alignment(&self, model: &Model, rows: usize) -> Result<()> {
        let Some(Alignment { heads, median_width }) = self.alignment else {
            ensure!(model.entry(Self::ALIGN).is_none(), "the entry {:?} needs an alignment", Self::ALIGN);
            return Ok(());
        };
        ensure!(median_width % 2 == 1 && median_width < 100, "median_width must be odd, and below 100");
        let align = model.entry(Self::ALIGN).context("there is no entry \"align\"")?;
        let keys = model.entry(Self::ENTRY).and_then(|hear| hear.output_types().pop());
        let width = Self::alignment_width(model);
        let inputs = align.input_types();
        let is_index = |ty: &&Type| ty.dtype == DType::Index && ty.shape == [Dim::Run(0)];
        let fits = heads > 0
            && width.is_multiple_of(heads)
            && keys == Some(&Type::floats(Dim::Fixed(rows), width))
            && align.output_types() == [&Type::floats(Dim::Run(0), width)]
            && align.dims.len() == 1
            && inputs.get(..2).is_some_and(|indices| indices.iter().all(is_index))
            && inputs[2..] == Self::memories(model)?;
        ensure!(fits, "{:?} does not have the ports of an alignment", Self::ALIGN);
        Ok(())
    }

    /// The samples in a frame, the features of one, the frames in a window, and the encoder's rows for those.
    pub fn sizes(model: &Model) -> Result<[usize; 4]> {
        let entry = |name: &str| model.entry(name).with_context(|| format!("there is no entry {name:?}"));
        let (features, hear) = (entry(Self::FEATURES)?, entry(Self::ENTRY)?);
        let misfit = || format!("{:?} and {:?} do not have the ports of a speech encoder", Self::FEATURES, Self::ENTRY);
        let (inputs, outputs) = (hear.input_types(), Self::memories(model)?);
        let (&[frames], &[bins], [_, counts @ ..], &[memory, ..], [], [phase], [_]) = (
            &features.input_types()[..],
            &features.output_types()[..],
            &inputs[..],
            &outputs[..],
            &hear.dims[..],
            &features.phases[..],
            &hear.phases[..],
        ) else {
            return None.with_context(misfit);
        };
        let (window, rows) = (inputs[0].shape[0].at(&[]), memory.shape[0].at(&[]));
        let counts_frames = |ty: &&Type| ty.dtype == DType::Index && ty.bytes(&[]) <= 4 * window;
        let fits = [frames, bins].iter().all(|ty| **ty == Type::floats(Dim::Run(0), ty.width()))
            && *inputs[0] == Type::floats(Dim::Fixed(window), bins.width())
            && phase.bounds == [window]
            && window.is_multiple_of(rows)
            && counts.iter().all(counts_frames)
            && outputs.iter().all(|output| *output == memory)
            && memory.bytes(&[]).is_multiple_of(4);
        ensure!(fits, misfit());
        Ok([frames.width(), bins.width(), window, rows])
    }

    pub(crate) fn verify(&self, model: &Model) -> Result<()> {
        let [frame, .., rows] = Self::sizes(model)?;
        self.verify_alignment(model, rows)?;
        let is_sane = (1..=frame).contains(&self.hop) && (1000..=1 << 20).contains(&self.sample_rate);
        ensure!(
            is_sane && (0.0..1e6).contains(&self.dynamic_range),
            "hop, sample_rate or dynamic_range is out of range"
        );
        let logits = model.entry("forward").and_then(|forward| forward.output_types().first().copied());
        let vocabulary = logits.context("there is no entry \"forward\" with an output")?.width();
        let single = [self.start, self.previous, self.no_speech, self.transcribe, self.translate, self.no_timestamps];
        let mut tokens =
            single.iter().chain(self.languages.values()).chain(&self.suppressed).chain(&self.suppressed_at_first);
        let fit = tokens.all(|&token| (token as usize) < vocabulary)
            && self.end < self.no_timestamps
            && self.no_timestamps as usize + 1 < vocabulary;
        ensure!(fit, "its tokens do not fit a vocabulary of {vocabulary}");
        let is_code = |code: &String| code.chars().all(|next| next.is_ascii_alphanumeric() || next == '-');
        ensure!(self.languages.keys().all(is_code), "a language's code has only letters, digits and -");
        let is_known = |token: u32| self.languages.values().any(|&known| known == token);
        ensure!(self.default_language.is_none_or(is_known), "default_language is none of the languages");
        ensure!(model.max_length >= 16, "a context of {} tokens is too short", model.max_length);
        Ok(())
    }
}
