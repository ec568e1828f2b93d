//! Asks the vendors' tools for their cards, and reads the answers.

mod ascend;
mod iluvatar;
mod nvidia;
#[cfg(test)]
mod tests;

use super::{Card, Machine};
use crate::{
    base::from_text::{FromText, keyword},
    model::outcome::{Fault, FaultKind},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tool {
    Nvidia,
    Iluvatar,
    Ascend,
}

impl FromText for Tool {
    fn from_text(text: &str) -> Result<Self, String> {
        keyword(text, &[Self::Nvidia, Self::Iluvatar, Self::Ascend].map(|tool| (tool.program(), tool)))
    }
}

/// What a tool said at one moment.
#[derive(Debug, Default)]
pub struct Survey {
    pub cards: Vec<Card>,
    /// Its words about a card that it can no longer list.
    pub lost: Option<String>,
}

impl Tool {
    pub fn program(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia-smi",
            Self::Iluvatar => "ixsmi",
            Self::Ascend => "npu-smi",
        }
    }

    /// A command whose output [`Self::read`] understands.
    pub fn list_command(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia-smi --query-gpu=index,name,memory.total,memory.used,uuid --format=csv",
            Self::Iluvatar => "ixsmi",
            Self::Ascend => "npu-smi info",
        }
    }

    /// What the tool prints, unread, for a bug report. Nothing if it is not installed.
    pub async fn transcript(self, machine: &dyn Machine) -> Option<String> {
        let commands = match self {
            Self::Nvidia => &[self.list_command(), "nvidia-smi", "nvidia-smi -q"][..],
            Self::Iluvatar => &["ixsmi", "ixsmi -q"],
            Self::Ascend => &["npu-smi info", "npu-smi info -m"],
        };
        let mut transcript = String::new();
        for command in commands {
            let words: Vec<&str> = command.split(' ').collect();
            match machine.tool(&words).await {
                Ok(said) => transcript += &format!("$ {command}{}", said?),
                Err(fault) => return Some(format!("{transcript}$ {command}\n{fault}\n")),
            }
        }
        Some(transcript)
    }

    /// Nothing if the tool is not installed. `numbering` asks for what is slow to find and never changes.
    pub async fn survey(self, machine: &dyn Machine, numbering: bool) -> Result<Option<Survey>, Fault> {
        let said = match self {
            Self::Nvidia => nvidia::query(machine).await?,
            Self::Iluvatar => machine.tool(&["ixsmi"]).await?,
            Self::Ascend => machine.tool(&["npu-smi", "info"]).await?,
        };
        let Some(said) = said else { return Ok(None) };
        let mut cards = self.read(&said);
        // These only add detail, so an older tool may refuse them.
        let more = async |arguments: &[&str]| {
            machine.tool(&[&[self.program()], arguments].concat()).await.map(Option::unwrap_or_default)
        };
        if self == Self::Ascend && numbering && said.contains("| NPU") {
            ascend::apply_map(&more(&["info", "-m"]).await?, &mut cards);
        }
        if cards.is_empty() {
            return Err(self.refusal(&said));
        }
        if self == Self::Nvidia {
            nvidia::apply_processes(&more(&[nvidia::PROCESSES, "--format=csv"]).await?, &mut cards);
        }
        if numbering && self != Self::Ascend {
            nvidia::apply_minors(&more(&["-q"]).await?, &mut cards);
        }
        let lost = said.lines().find(|line| line.starts_with("Unable to determine")).map(str::to_owned);
        if self == Self::Nvidia && (lost.is_some() || cards.iter().any(|card| card.unhealthy.is_some())) {
            cards.iter_mut().for_each(|card| card.numbers_may_shift = true);
        }
        Ok(Some(Survey { cards, lost }))
    }

    pub fn read(self, said: &str) -> Vec<Card> {
        let mut cards = match self {
            Self::Nvidia => nvidia::cards(said),
            Self::Iluvatar if said.contains('|') => iluvatar::cards(said),
            Self::Iluvatar => nvidia::cards(said),
            Self::Ascend => ascend::cards(said),
        };
        // The tools do not list processes of other PID namespaces, but the memory gives them away.
        for card in cards.iter_mut().filter(|card| card.busy.is_none()) {
            let idle = match self {
                // An idle 910 shows about 3 GB, and an idle 950 about 5 of its 128.
                Self::Ascend => (card.memory_mib.unwrap_or(0) / 16).max(6144),
                _ => (card.memory_mib.unwrap_or(0) / 10).clamp(1024, 2048),
            };
            card.busy = card.used_mib.filter(|used| *used > idle).map(|used| format!("{used} MiB of it are in use"));
        }
        cards
    }

    fn refusal(self, said: &str) -> Fault {
        let lines: Vec<&str> = said.lines().map(str::trim).filter(|line| line.contains(char::is_alphabetic)).collect();
        let cause = lines.iter().find(|line| line.contains("ret is -")).or(lines.first()).unwrap_or(&"nothing");
        let cause: String = cause.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(200).collect();
        FaultKind::Device.because(format!("{} lists no cards; it said: {cause}", self.program()))
    }
}

/// The cells of each row of a table that is drawn with bars.
fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    let inside = table.lines().filter_map(|line| line.trim().strip_prefix('|')?.strip_suffix('|'));
    inside.filter(|row| !row.starts_with(['-', '='])).map(|row| row.split('|').map(str::trim).collect())
}

/// The number that a text starts with, as in `81559 MiB`.
fn leading_number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.trim().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The last `used / total` in a cell.
fn memory(cell: &str) -> (Option<u64>, Option<u64>) {
    let (before, total) = cell.rsplit_once('/').unwrap_or_default();
    (before.split_whitespace().last().and_then(leading_number), leading_number(total))
}

fn process(pid: &str, name: &str) -> String {
    format!("process {pid} {name}").trim_end().to_owned() + " is using it"
}
