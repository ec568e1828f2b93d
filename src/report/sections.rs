//! Folds each phase in a CI agent's log.

use super::{actions, commands::Commands};
use crate::{
    base::text::plain,
    forge::ci_agent::Agent,
    model::{event::Event, outcome::Status},
};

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
