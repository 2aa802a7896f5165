//! A training run: from a model, a file of data and some choices to a folder that is a model too.

mod chat;
mod choices;
mod data_file;
mod encoder;
mod examples;
mod fields;
mod folder;
mod metrics;
mod order;
mod plot;
mod prepare;
mod ranks;
mod result;
mod rows;
mod run;
mod scoring;
mod state;

pub use choices::Choices;
pub use data_file::JSON_ENDINGS;
pub use examples::Example;
pub use prepare::{Job, train};
pub use run::{Ending, note};
pub use scoring::examples_to_score;
