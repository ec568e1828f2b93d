//! Keeps work that blocks away from async code.

use tokio::sync::{mpsc, oneshot};

/// Runs blocking work without holding up the runtime. It goes on if the future is dropped.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

type Call<T> = Box<dyn FnOnce(&mut T) + Send>;

/// Owns a value, and makes the calls on it in order, on a thread that may block.
///
/// The value is dropped when all clones of this are gone and all calls are made.
pub struct Worker<T> {
    calls: mpsc::UnboundedSender<Call<T>>,
}

impl<T> Clone for Worker<T> {
    fn clone(&self) -> Self {
        Self { calls: self.calls.clone() }
    }
}

impl<T: Send + 'static> Worker<T> {
    pub fn start(mut value: T) -> Self {
        let (calls, mut queue) = mpsc::unbounded_channel::<Call<T>>();
        tokio::spawn(async move {
            while let Some(first) = queue.recv().await {
                (value, queue) = blocking(move || {
                    first(&mut value);
                    while let Ok(next) = queue.try_recv() {
                        next(&mut value);
                    }
                    (value, queue)
                })
                .await;
            }
        });
        Self { calls }
    }

    /// Queues a call, and does not wait for it.
    pub fn post(&self, call: impl FnOnce(&mut T) + Send + 'static) {
        self.calls.send(Box::new(call)).ok();
    }

    /// Makes a call after all that are queued. Once queued, it is made even if the future is dropped.
    pub async fn call<R: Send + 'static>(&self, call: impl FnOnce(&mut T) -> R + Send + 'static) -> R {
        let (sender, answer) = oneshot::channel();
        self.post(move |value| _ = sender.send(call(value)));
        answer.await.expect("no call has panicked")
    }
}
