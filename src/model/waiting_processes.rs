//! The processes that wait for cards through `jobrun wrap`, so that each can be told what it waits for.

use std::sync::{Arc, Mutex};

use nix::unistd::Pid;

use super::listener::Events;

#[derive(Clone, Default)]
pub struct WaitingProcesses(Arc<Mutex<Vec<Pid>>>);

impl WaitingProcesses {
    /// `process` counts as waiting until the listener has had all events of `work`. The future must not be dropped.
    pub async fn during<T>(&self, process: Option<Pid>, events: &Events, work: impl Future<Output = T>) -> T {
        self.0.lock().unwrap().extend(process);
        let done = work.await;
        events.flush().await;
        let mut all = self.0.lock().unwrap();
        if let Some(index) = all.iter().position(|other| Some(*other) == process) {
            all.remove(index);
        }
        done
    }

    /// None twice.
    pub fn all(&self) -> Vec<Pid> {
        let mut all = self.0.lock().unwrap().clone();
        all.sort();
        all.dedup();
        all
    }
}
