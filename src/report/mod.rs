//! Turns events into the log file and the console's output.

pub mod actions;
mod commands;
mod console;
mod junit;
mod live;
mod log_file;
mod page;
mod sections;
mod spool;
mod summary;
mod text;
mod words;

use std::io::{self, IsTerminal};

pub use console::Console;
use jiff::Timestamp;
pub use log_file::LogFile;
pub use page::page;
use sections::Sections;
pub use spool::Spool;
pub use summary::{headline, matrix_summary};
pub use text::table;
use text::{Paint, Style, Text};
use words::Message;

use crate::{
    base::{environment::Environment, mask::Secrets},
    forge::ci_agent::Agent,
    model::{event::Event, listener::Listener},
};

/// How many warnings a result repeats.
const MAX_WARNINGS: usize = 50;

pub struct Reporter {
    pub log: LogFile,
    console: Console,
    log_text: Text,
    console_text: Text,
    sections: Option<Sections>,
    pub warnings: Vec<String>,
}

fn is_terminal(environment: &Environment) -> bool {
    io::stdout().is_terminal() && environment.get("TERM").is_none_or(|name| name != "dumb")
}

impl Reporter {
    pub fn new(log: LogFile, console: Console, environment: &Environment, secrets: &Secrets) -> Self {
        let console_text = Text::new(Style::for_stdout(environment), secrets.clone()).painted(Paint {
            bars: is_terminal(environment),
            colour: is_terminal(environment) && environment.get("NO_COLOR").is_none(),
        });
        let sections = Agent::detect(environment).map(Sections::new);
        Self {
            log,
            console,
            log_text: Text::new(Style::Stamped, secrets.clone()),
            console_text,
            sections,
            warnings: Vec::new(),
        }
    }

    /// Names text that a phase may print, and that must never be taken for a command to the agent.
    pub fn distrust(&mut self, texts: Vec<String>) {
        self.sections.iter_mut().for_each(|sections| sections.distrust(&texts));
    }
}

impl Listener for Reporter {
    fn on_event(&mut self, event: &Event, time: Timestamp) {
        if let Some(Message::Warning(text)) = words::message(event)
            && self.warnings.len() < MAX_WARNINGS
            && !self.warnings.contains(&text)
        {
            self.warnings.push(text);
        }
        self.log.record(event, &self.log_text.render(event, time));
        if self.console.shows_live(event) {
            return;
        }
        let text = self.console_text.render(event, time);
        match &mut self.sections {
            Some(sections) => self.console.write(&sections.frame(event, &text)),
            None => self.console.write(&text),
        }
    }
}

/// For commands whose stdout is their answer: notes and warnings go to stderr.
pub struct StderrListener(Text);

impl StderrListener {
    pub fn new(secrets: Secrets) -> Self {
        Self(Text::new(Style::Terminal, secrets))
    }
}

impl Listener for StderrListener {
    fn on_event(&mut self, event: &Event, time: Timestamp) {
        io::Write::write_all(&mut io::stderr(), &self.0.render(event, time)).ok();
    }
}
