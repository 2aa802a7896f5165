//! The model's thread. Requests take turns to fill each batch, so a short one does not wait for a long one to end.

use std::{collections::VecDeque, sync::mpsc::Receiver, vec};

use kerncast_engine::{EmbeddingInput, TokenEmbedder};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::{error::ApiError, metrics::Metrics};

/// About two steps.
const BATCH_TOKENS: usize = 1024;

pub type Vectors = Vec<Vec<f32>>;

pub struct Job {
    pub inputs: vec::IntoIter<EmbeddingInput>,
    pub vectors: Vectors,
    pub reply: oneshot::Sender<Result<Vectors, ApiError>>,
    pub _place: OwnedSemaphorePermit,
}

/// One input of each job in turn, with the index of its job.
fn fill_batch(jobs: &mut VecDeque<Job>) -> (Vec<usize>, Vec<EmbeddingInput>) {
    let (mut owners, mut inputs, mut tokens) = (Vec::new(), Vec::new(), 0);
    for owner in (0..jobs.len()).cycle() {
        if tokens >= BATCH_TOKENS || jobs.iter().all(|job| job.inputs.len() == 0) {
            break;
        }
        if let Some(input) = jobs[owner].inputs.next() {
            tokens += input.tokens.len();
            owners.push(owner);
            inputs.push(input);
        }
    }
    (owners, inputs)
}

/// The vectors of a batch. An input that fails does not fail the others.
fn run(embedder: &mut TokenEmbedder, inputs: &[EmbeddingInput]) -> Vec<kerncast_error::Result<Vec<f32>>> {
    match embedder.run(inputs) {
        Ok(vectors) => vectors.into_iter().map(Ok).collect(),
        Err(_) => inputs.chunks(1).map(|alone| Ok(embedder.run(alone)?.remove(0))).collect(),
    }
}

/// Returns once no more jobs can come. A client that hangs up stops its own.
pub fn work(mut embedder: TokenEmbedder, queue: &Receiver<Job>, metrics: &Metrics) {
    let mut jobs: VecDeque<Job> = VecDeque::new();
    loop {
        if jobs.is_empty() {
            let Ok(job) = queue.recv() else { return };
            jobs.push_back(job);
        }
        jobs.extend(queue.try_iter());
        let open = jobs.len();
        jobs.retain(|job| !job.reply.is_closed());
        metrics.abandoned.add(open - jobs.len());

        let (owners, inputs) = fill_batch(&mut jobs);
        metrics.prompt_tokens.add(inputs.iter().map(|input| input.tokens.len()).sum());
        let mut failures: Vec<Option<ApiError>> = vec![None; jobs.len()];
        for (&owner, result) in owners.iter().zip(run(&mut embedder, &inputs)) {
            match result {
                Ok(vector) => jobs[owner].vectors.push(vector),
                Err(error) => failures[owner] = Some(ApiError::failure(error.into())),
            }
        }
        // Those that had a turn go to the back.
        let served = owners.iter().max().map_or(0, |last| last + 1);
        for failure in failures.into_iter().take(served) {
            let Some(job) = jobs.pop_front() else { break };
            match failure {
                Some(failure) => drop(job.reply.send(Err(failure))),
                None if job.inputs.len() == 0 => drop(job.reply.send(Ok(job.vectors))),
                None => jobs.push_back(job),
            }
        }
        metrics.running.set(jobs.len());
    }
}
