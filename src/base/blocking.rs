//! Runs blocking work on a thread that may block.

use std::any::Any;

type Work = Box<dyn FnOnce() -> Box<dyn Any + Send> + Send>;

/// Runs blocking work without holding up the runtime. It goes on if the future is dropped.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    *run(Box::new(|| Box::new(work()))).await.downcast().expect("the work returns a T")
}

/// This is not generic, so that tokio's code for a task is compiled once, and not for each of the many callers.
async fn run(work: Work) -> Box<dyn Any + Send> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
