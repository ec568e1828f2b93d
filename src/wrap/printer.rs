//! What `jobrun wrap` shows. The console is the command's, so it says little, and only on stderr.

use std::io::{self, Write};

use jiff::Timestamp;

use super::callers::Callers;
use crate::{
    base::Secrets,
    model::{Event, Listener, Status},
    report::{
        Style, Text, headline,
        words::{self, Message},
    },
};

pub struct WrapPrinter {
    text: Text,
    /// Present under an agent. Our own stderr is then the service's log, and theirs is the step's.
    callers: Option<Callers>,
}

impl WrapPrinter {
    pub fn new(secrets: Secrets, callers: Option<Callers>) -> Self {
        Self { text: Text::new(Style::Terminal, secrets), callers }
    }
}

impl Listener for WrapPrinter {
    fn on_event(&mut self, event: &Event, time: Timestamp) {
        let is_for_a_service = self.callers.is_some();
        let line = match event {
            Event::Finished { result, .. } if is_for_a_service => {
                format!("jobrun: run {}: {}\n", result.run, headline(result)).into_bytes()
            }
            // The command has spoken for itself.
            Event::Finished { result, .. } if matches!(result.status, Status::Passed | Status::Failed) => return,
            Event::Finished { result, .. } => format!("jobrun: {}\n", headline(result)).into_bytes(),
            Event::QueueChanged { .. }
            | Event::LeaseTaken { .. }
            | Event::CardSkipped { .. }
            | Event::ClientTold(_) => self.text.render(event, time).into_owned(),
            _ if matches!(words::message(event), Some(Message::Warning(_))) => {
                self.text.render(event, time).into_owned()
            }
            _ => return,
        };
        io::stderr().write_all(&line).ok();
        self.callers.iter().for_each(|callers| callers.write_to_stderr(&line));
    }
}
