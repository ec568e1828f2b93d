//! Starts tasks in the background.

use futures::FutureExt;
use tokio::task::JoinHandle;

/// As `tokio::spawn`. With the box, all tasks that return the same type share tokio's code, which shortens the build.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(work.boxed())
}
