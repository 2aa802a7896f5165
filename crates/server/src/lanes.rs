//! Keeps slow work off the HTTP thread, and small requests from waiting behind large ones.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::ApiError;

/// Large work is done one piece at a time, which bounds its memory. Small work passes it.
pub struct Lanes {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

pub async fn turns(semaphore: &Arc<Semaphore>, count: usize) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_many_owned(count as u32).await.expect("the semaphore is never closed")
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ApiError::internal("the request could not be read"))?
}

impl Lanes {
    pub fn new() -> Self {
        Self { small: Arc::new(Semaphore::new(2)), large: Arc::new(Semaphore::new(1)) }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        is_large: bool,
        work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        // The turn goes along, since the work outlasts a client that hangs up.
        let turn = turns(if is_large { &self.large } else { &self.small }, 1).await;
        blocking(move || {
            let _turn = turn;
            Ok(work()?)
        })
        .await
    }
}
