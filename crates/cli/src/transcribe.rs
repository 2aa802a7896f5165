//! `kerncast transcribe`

use std::{
    io::Write,
    ops::ControlFlow,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kerncast::{Format, Loaded, Transcription, read_audio};
use kerncast_media::read_audio_from_stdin;

use crate::{model_args::ModelArgs, output::write_file};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// A WAV, MP3, FLAC, Ogg, M4A, WebM or AIFF file, or - for standard input
    audio: PathBuf,
    /// The code of the spoken language, such as de, or auto to detect it [default: the model's own, or detected]
    #[arg(short, long, value_name = "CODE")]
    language: Option<String>,
    /// Writes English, whatever is spoken
    #[arg(long)]
    translate: bool,
    /// text, srt, vtt or json [default: by the ending of --output, or text]
    #[arg(short, long, value_parser = str::parse::<Format>)]
    format: Option<Format>,
    /// Adds the time of each word to JSON
    #[arg(long)]
    words: bool,
    /// Writes to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Text to go on from, such as the spelling of names
    #[arg(short, long, value_name = "TEXT", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    prompt: String,
    /// Prints the language and the speed, to stderr
    #[arg(long)]
    stats: bool,
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        let by_ending = self.output.as_ref().and_then(|path| path.extension()?.to_str()?.parse().ok());
        let format = self.format.or(by_ending).unwrap_or(Format::Text);
        ensure!(!self.words || format != Format::Text, "plain text has no times: --words needs --format json");
        let path = self.model.locate()?;
        let Loaded { model, text } =
            kerncast::load(path, &kerncast::Options { speculates: false, ..self.model.options() })?;
        let mut transcriber = model.transcriber(self.model.threads())?;
        let Self { language, translate: translates, words, prompt, .. } = self;
        let wanted = Transcription { language, translates, words, prompt, ..Default::default() };
        let wanted = wanted.for_format(format, model.speech().expect("it has a transcriber"));
        let rate = transcriber.sample_rate();
        let samples = if self.audio == Path::new("-") {
            // By this name, the output is kept from replacing a file that was redirected.
            self.audio = "/dev/stdin".into();
            read_audio_from_stdin(rate)?
        } else {
            read_audio(&self.audio, rate)?
        };

        let mut write = |out: &mut dyn Write| {
            let style = ProgressStyle::with_template("Transcribing [{bar:30}] {pos} of {len} s, {eta} left")?;
            let bar = ProgressBar::new((samples.len() / rate) as u64).with_style(style.progress_chars("=> "));
            let (bar, started) = (bar.with_finish(ProgressFinish::AndClear), Instant::now());
            bar.tick();
            let transcript = transcriber.transcribe(&text, &samples, &wanted, |_, done| {
                bar.set_position((done / rate) as u64);
                ControlFlow::Continue(())
            })?;
            drop(bar);
            if self.stats {
                let (language, seconds) =
                    (transcript.language.as_deref().unwrap_or("none"), started.elapsed().as_secs_f64());
                eprintln!("language: {language}; {:.1} s of audio in {seconds:.3} s", transcript.duration);
            }
            Ok(out.write_all(transcript.render(format).as_bytes())?)
        };
        // The file is opened first, so that a wrong path does not cost the work.
        match &self.output {
            Some(path) => {
                write_file(path, &self.model.inputs(&model.compilation.checkpoint)?.and([&*self.audio]), write)
            }
            None => write(&mut std::io::stdout()),
        }
    }
}
