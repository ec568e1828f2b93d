//! What the readers of all vendors' tools share.

use std::{collections::BTreeSet, fmt::Debug};

use async_trait::async_trait;

use crate::{
    cards::{card::Card, layout::Layout},
    model::{Fault, FaultKind},
    shell::{Program, Shell, scripts},
};

#[async_trait]
pub trait Reader: Debug + Sync {
    fn facts(&self) -> ToolFacts;

    /// The cards in the output of the list command.
    fn cards(&self, stdout: &str) -> Vec<Card>;

    /// Runs the list command. None if the tool is not installed.
    async fn list(&self, tool: Tool, machine: &dyn Shell) -> Result<Option<String>, Fault> {
        tool.run(machine, tool.facts().list_command).await
    }

    /// Adds what the list command does not tell. `stdout` is its output, from which `survey` was read.
    async fn add_details(
        &self,
        tool: Tool,
        machine: &dyn Shell,
        stdout: &str,
        survey: &mut Survey,
        detail: Detail,
    ) -> Result<(), Fault>;

    /// The card counts as busy if more of its memory than this is in use.
    fn idle_mib(&self, card: &Card) -> u64 {
        usual_idle_mib(card)
    }
}

pub fn usual_idle_mib(card: &Card) -> u64 {
    (card.memory_mib.unwrap_or(0) / 10).clamp(1024, 2048)
}

#[derive(Default)]
pub struct ToolFacts {
    pub program: &'static str,
    /// Its output is what [`Tool::read`] understands.
    pub list_command: &'static str,
    /// More commands whose output belongs in a bug report.
    pub report_commands: &'static [&'static str],
    /// Where the vendor installs the tool, beside the usual places.
    pub program_directories: &'static [&'static str],
    /// Where the libraries are that the tool needs, if the loader may not know.
    pub library_directories: &'static [&'static str],
    /// What marks the line with the cause when the tool fails, if that is not its first line.
    pub error_words: Option<&'static str>,
    /// Whether a process that can open every card knows each by its id, and not by its position.
    pub numbers_by_id: bool,
    /// Whether the visibility variable is left out where it adds nothing. Some of Ascend's code takes it for the
    /// host's ids, and Ray refuses to start with AMD's.
    pub avoids_visible_env: bool,
    /// Whether it reads the kernel's files, and runs no program. It then has the last word on which nodes are cards,
    /// and on their ids.
    pub reads_kernel: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Tool(pub &'static dyn Reader);

/// How much to ask a tool. Each step can take more calls.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Detail {
    Health,
    /// Also which processes use the cards.
    Users,
    /// Also what never changes.
    Numbering,
}

/// What a tool said at one moment.
#[derive(Debug, Default)]
pub struct Survey {
    pub cards: Vec<Card>,
    /// Its words about a card that it can no longer list.
    pub lost: Option<String>,
    /// It is complete only if the survey was asked for [`Detail::Numbering`].
    pub layout: Layout,
    /// The ids of the groups that a user needs to open the cards.
    pub groups: BTreeSet<u64>,
}

impl Tool {
    pub fn facts(self) -> ToolFacts {
        self.0.facts()
    }

    pub fn program(self) -> &'static str {
        self.facts().program
    }

    /// What the tool prints, unread, for a bug report. Nothing if it is not installed.
    pub async fn transcript(self, machine: &dyn Shell) -> Option<String> {
        let facts = self.facts();
        if facts.reads_kernel {
            return self.0.list(self, machine).await.unwrap_or_else(|fault| Some(fault.to_string()));
        }
        let mut transcript = String::new();
        for command in [facts.list_command].iter().chain(facts.report_commands) {
            match self.run(machine, command).await {
                Ok(stdout) => transcript += &format!("$ {command}{}", stdout?),
                Err(fault) => return Some(format!("{transcript}$ {command}\n{fault}\n")),
            }
        }
        Some(transcript)
    }

    /// Nothing if the tool is not installed.
    pub async fn survey(self, machine: &dyn Shell, detail: Detail) -> Result<Option<Survey>, Fault> {
        let Some(stdout) = self.0.list(self, machine).await? else { return Ok(None) };
        let mut survey = Survey { cards: self.read(&stdout), ..Survey::default() };
        self.0.add_details(self, machine, &stdout, &mut survey, detail).await?;
        if survey.cards.is_empty() {
            return Err(self.refusal(&stdout));
        }
        Ok(Some(survey))
    }

    pub fn read(self, stdout: &str) -> Vec<Card> {
        let mut cards = self.0.cards(stdout);
        for card in &mut cards {
            card.judge_by_memory(self.0.idle_mib(card));
        }
        cards
    }

    /// All that a command of the tool prints, or nothing if it is not installed.
    pub async fn run(self, machine: &dyn Shell, command: &str) -> Result<Option<String>, Fault> {
        let facts = self.facts();
        let program = Program::new()
            .list("command", command.split(' '))
            .list("program_directories", facts.program_directories)
            .list("library_directories", facts.library_directories)
            .then(scripts::TOOL);
        Ok(machine.ask_in_time(facts.program, program).await?.strip_prefix("found").map(str::to_owned))
    }

    /// For a command that only adds detail, and that an older tool may refuse.
    pub async fn run_for_detail(self, machine: &dyn Shell, command: &str) -> Result<String, Fault> {
        self.run(machine, command).await.map(Option::unwrap_or_default)
    }

    pub fn refusal(self, stdout: &str) -> Fault {
        let lines: Vec<&str> =
            stdout.lines().map(str::trim).filter(|line| line.contains(char::is_alphabetic)).collect();
        let error = lines.iter().find(|line| self.facts().error_words.is_some_and(|words| line.contains(words)));
        let cause = error.or(lines.first()).unwrap_or(&"nothing");
        let cause: String = cause.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(200).collect();
        FaultKind::Device.because(format!("{} lists no cards; it said: {cause}", self.program()))
    }
}

/// The cells of each row of a table that is drawn with bars.
pub fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    let inside = table.lines().filter_map(|line| line.trim().strip_prefix('|')?.strip_suffix('|'));
    inside.filter(|row| !row.starts_with(['-', '='])).map(|row| row.split('|').map(str::trim).collect())
}

/// The number that a text starts with, as in `81559 MiB`.
pub fn leading_number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.trim().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The last `used / total` in a cell.
pub fn memory(cell: &str) -> (Option<u64>, Option<u64>) {
    let (before, total) = cell.rsplit_once('/').unwrap_or_default();
    (before.split_whitespace().last().and_then(leading_number), leading_number(total))
}
