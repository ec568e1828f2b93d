//! The listeners that show events to a person, or to a CI agent.

use std::io::{self, Write};

use jiff::Timestamp;

use super::{
    console::Console,
    layout::Paint,
    sections::Sections,
    text::{Style, Text},
};
use crate::{
    base::mask::Secrets,
    forge::ci_agent::Agent,
    model::{event::Event, listener::Listener},
};

/// Who reads a run's output.
#[derive(Debug, Clone, Default)]
pub struct Audience {
    pub agent: Option<Agent>,
    /// Text from the agent's event that a script may print, and that must never be taken for a command to the agent.
    pub outside_text: Vec<String>,
    pub is_terminal: bool,
    /// Whether the terminal can draw bars and erase a line.
    pub can_draw: bool,
    pub wants_colour: bool,
}

/// Writes a run's events to its console.
pub struct Printer {
    console: Console,
    text: Text,
    sections: Option<Sections>,
}

impl Printer {
    pub fn new(console: Console, audience: &Audience, secrets: Secrets) -> Self {
        // The agents that we know keep the time themselves.
        let style = if audience.is_terminal || audience.agent.is_some() { Style::Terminal } else { Style::Stamped };
        let paint = Paint { bars: audience.can_draw, colour: audience.wants_colour };
        Self {
            console,
            text: Text::new(style, secrets).painted(paint),
            sections: audience.agent.map(|agent| Sections::new(agent, &audience.outside_text)),
        }
    }
}

impl Listener for Printer {
    fn on_event(&mut self, event: &Event, time: Timestamp) {
        if self.console.shows_live(event) {
            return;
        }
        let text = self.text.render(event, time);
        match &mut self.sections {
            Some(sections) => self.console.write(&sections.frame(event, &text)),
            None => self.console.write(&text),
        }
    }
}

/// For commands whose stdout is their answer: notes and warnings go to stderr.
pub struct StderrPrinter(Text);

impl StderrPrinter {
    pub fn new(secrets: Secrets) -> Self {
        Self(Text::new(Style::Terminal, secrets))
    }
}

impl Listener for StderrPrinter {
    fn on_event(&mut self, event: &Event, time: Timestamp) {
        io::stderr().write_all(&self.0.render(event, time)).ok();
    }
}
