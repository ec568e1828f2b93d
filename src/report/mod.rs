//! Turns events into the log file and the console's output.

mod console;
mod log_file;
mod spool;
mod summary;
mod text;

use std::io;

pub use console::Console;
pub use log_file::LogFile;
pub use spool::Spool;
pub use summary::headline;
use text::{Style, Text};
pub use text::{brief, plain, table};

use crate::event::{Event, Listener};

/// How many warnings a result repeats.
const MOST_WARNINGS: usize = 50;

pub struct Reporter {
    pub log: LogFile,
    console: Console,
    log_text: Text,
    console_text: Text,
    pub warnings: Vec<String>,
}

impl Reporter {
    pub fn new(log: LogFile, console: Console) -> Self {
        let style = Style::for_stdout();
        Self { log, console, log_text: Text::new(Style::Stamped), console_text: Text::new(style), warnings: Vec::new() }
    }
}

impl Listener for Reporter {
    fn hear(&mut self, event: Event<'_>) {
        if let Event::Warning(text) = event
            && self.warnings.len() < MOST_WARNINGS
            && !self.warnings.iter().any(|earlier| earlier == text)
        {
            self.warnings.push(text.to_owned());
        }
        self.log.write(&self.log_text.render(event));
        self.console.write(&self.console_text.render(event));
    }
}

/// For commands whose stdout is their answer: notes and warnings go to stderr.
pub struct Remarks;

impl Listener for Remarks {
    fn hear(&mut self, event: Event<'_>) {
        io::Write::write_all(&mut io::stderr(), &Text::new(Style::Terminal).render(event)).ok();
    }
}
