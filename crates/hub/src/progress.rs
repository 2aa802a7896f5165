//! Shows one file's download on stderr.

use std::sync::OnceLock;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

/// Smaller files arrive too quickly to be worth a line in a log.
const NOTABLE_BYTES: u64 = 16 << 20;

pub(crate) struct FileProgress {
    bar: ProgressBar,
    size: OnceLock<u64>,
}

impl FileProgress {
    pub fn new(file: &str) -> Self {
        let template = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style).with_message(file.to_owned());
        Self { bar: bar.with_finish(ProgressFinish::AndClear), size: OnceLock::new() }
    }

    /// The size that the hub announced, if it did.
    pub fn size(&self) -> Option<u64> {
        self.size.get().copied().filter(|&size| size > 0)
    }
}

impl ProgressHandler for FileProgress {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                self.bar.set_length(*self.size.get_or_init(|| *total_bytes));
                if self.bar.is_hidden() && *total_bytes >= NOTABLE_BYTES {
                    eprintln!("downloading {} ({})", self.bar.message(), HumanBytes(*total_bytes));
                }
            }
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.bar.set_position(file.bytes_completed));
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.bar.set_position(*bytes_completed),
            DownloadEvent::Complete => self.bar.finish_and_clear(),
        }
    }
}
