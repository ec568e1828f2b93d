//! The listeners that show events to a person, or to a CI agent.

use std::io::{self, Write};

use jiff::Timestamp;

use super::{
    actions,
    commands::Commands,
    console::Console,
    layout::Paint,
    text::{Style, Text},
};
use crate::{
    base::{Secrets, text::plain},
    forge::ci_agent::Agent,
    model::{Event, Listener, Status},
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

pub struct Sections {
    agent: Agent,
    commands: Commands,
    count: usize,
}

impl Sections {
    /// A script may print `outside_text`, which must never be taken for a command to the agent.
    pub fn new(agent: Agent, outside_text: &[String]) -> Self {
        let mut commands = Commands::default();
        commands.distrust(outside_text);
        Self { agent, commands, count: 0 }
    }

    /// `text` is the event as any console would show it. It starts with a line break if one is due.
    pub fn frame(&mut self, event: &Event, text: &[u8]) -> Vec<u8> {
        if let Event::ChangeKnown { outside_text, .. } = event {
            self.commands.distrust(outside_text);
        }
        let mut framed = Vec::new();
        if self.agent == Agent::GitHub {
            if let Event::Output(_) = event {
                self.commands.pass(text, &mut framed);
                return framed;
            } else if let Event::MaskAdded(value) = event {
                self.commands.pass_mask(value, &mut framed);
                return framed;
            } else if text.is_empty() {
                return framed;
            }
            self.commands.end_line(&mut framed);
        }
        let (line_break, text) =
            text.split_at(usize::from(text.starts_with(b"\n") && !matches!(event, Event::Output(_))));
        let (before, after) = self.marks(event);
        [&framed, line_break, before.as_bytes(), text, after.as_bytes()].concat()
    }

    /// What goes before an event's text, and after it.
    fn marks(&mut self, event: &Event) -> (String, String) {
        let now = jiff::Timestamp::now().as_second();
        let none = String::new();
        self.count += usize::from(matches!(event, Event::PhaseStarted { .. }));
        let section = |edge: &str| format!("\x1b[0Ksection_{edge}:{now}:phase_{}", self.count);
        match (self.agent, event) {
            (Agent::GitHub, Event::PhaseStarted { name }) => (self.commands.open(name), none),
            (Agent::GitHub, Event::PhaseEnded { .. }) => (self.commands.close(), none),
            (Agent::GitHub, Event::Finished { result, .. }) => (self.commands.close(), actions::annotations(result)),
            (Agent::GitLab, Event::PhaseStarted { name }) => {
                (format!("{}[collapsed=true]\r\x1b[0K{}\n", section("start"), plain(name)), none)
            }
            (Agent::GitLab, Event::PhaseEnded { .. }) => (format!("{}\r\x1b[0K\n", section("end")), none),
            (Agent::Buildkite, Event::PhaseStarted { name }) => (format!("--- {}\n", plain(name)), none),
            (Agent::Buildkite, Event::PhaseEnded { status, .. }) if *status != Status::Passed => {
                (none, "^^^ +++\n".into())
            }
            (Agent::Buildkite, Event::Finished { .. }) => ("+++ Summary\n".into(), none),
            _ => (none.clone(), none),
        }
    }
}
