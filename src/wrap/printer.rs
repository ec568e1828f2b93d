//! What `jobrun wrap` shows. The console is the command's, so it says little, and only on stderr.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use nix::unistd::Pid;

use crate::{
    base::Secrets,
    model::{Event, Events, Listener, Status},
    report::{
        Style, Text, headline,
        words::{self, Message},
    },
};

pub struct WrapPrinter {
    text: Text,
    /// Present under an agent. Our own stderr is then the service's log, and theirs is the step's.
    waiting: Option<WaitingProcesses>,
}

impl WrapPrinter {
    pub fn new(secrets: Secrets, waiting: Option<WaitingProcesses>) -> Self {
        Self { text: Text::new(Style::Terminal, secrets), waiting }
    }
}

impl Listener for WrapPrinter {
    fn on_event(&mut self, event: &Event, time: Timestamp) {
        let is_for_a_service = self.waiting.is_some();
        let line = match event {
            Event::Finished { result, .. } if is_for_a_service => {
                format!("jobrun: run {}: {}\n", result.run, headline(result)).into_bytes()
            }
            // The command has spoken for itself.
            Event::Finished { result, .. } if matches!(result.status, Status::Passed | Status::Failed) => return,
            Event::Finished { result, .. } => format!("jobrun: {}\n", headline(result)).into_bytes(),
            Event::QueueChanged { .. } | Event::LeaseTaken { .. } => self.text.render(event, time).into_owned(),
            _ if matches!(words::message(event), Some(Message::Warning(_))) => {
                self.text.render(event, time).into_owned()
            }
            _ => return,
        };
        io::stderr().write_all(&line).ok();
        for process in self.waiting.iter().flat_map(WaitingProcesses::all) {
            // Its reader may be gone or slow, and must not hold us up.
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
            let stderr = File::options().append(true).custom_flags(flags).open(format!("/proc/{process}/fd/2"));
            stderr.and_then(|mut stderr| stderr.write_all(&line)).ok();
        }
    }
}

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

    /// Without duplicates.
    pub fn all(&self) -> Vec<Pid> {
        let mut all = self.0.lock().unwrap().clone();
        all.sort();
        all.dedup();
        all
    }
}
