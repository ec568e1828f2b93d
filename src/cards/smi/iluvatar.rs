//! `ixsmi`'s table: two rows for each chip, then the processes.

use async_trait::async_trait;

use super::{
    nvidia,
    tool::{Detail, Reader, Survey, Tool, ToolFacts, leading_number, memory, rows},
};
use crate::{cards::card::Card, model::Fault, shell::Shell};

#[derive(Debug)]
pub struct Ixsmi;

#[async_trait]
impl Reader for Ixsmi {
    fn facts(&self) -> ToolFacts {
        ToolFacts {
            program: "ixsmi",
            list_command: "ixsmi",
            report_commands: &["ixsmi -q"],
            program_directories: &["/usr/local/corex/bin"],
            library_directories: &["/usr/local/corex/lib64"],
            ..ToolFacts::default()
        }
    }

    fn cards(&self, stdout: &str) -> Vec<Card> {
        if stdout.contains('|') { cards(stdout) } else { nvidia::cards(stdout) }
    }

    async fn add_details(
        &self,
        tool: Tool,
        machine: &dyn Shell,
        stdout: &str,
        survey: &mut Survey,
        detail: Detail,
    ) -> Result<(), Fault> {
        if detail == Detail::Numbering && !survey.cards.is_empty() {
            nvidia::apply_minors(&tool.run_for_detail(machine, "ixsmi -q").await?, &mut survey.cards);
        }
        survey.lost = nvidia::lost_card(stdout);
        Ok(())
    }
}

fn cards(text: &str) -> Vec<Card> {
    let (chips, processes) = text.split_once("| Processes:").unwrap_or((text, ""));
    let rows_of_three: Vec<_> = rows(chips).filter_map(|row| <[&str; 3]>::try_from(row).ok()).collect();
    let card = |pair: &[[&str; 3]]| {
        let [title, bus, _] = pair[0];
        let [_, usage, load] = pair[1];
        let utilization = leading_number(load);
        let (id, name) = title.split_once(' ')?;
        let (used_mib, memory_mib) = memory(usage);
        let unhealthy = pair.as_flattened().iter().any(|cell| cell.contains("ERR!")).then(|| "ixsmi shows ERR!".into());
        let name = Some(name.trim().to_owned());
        let bus = Some(bus.to_owned());
        Some(Card { name, bus, memory_mib, used_mib, utilization, unhealthy, ..Card::numbered(id.parse().ok()?) })
    };
    let mut cards: Vec<Card> = rows_of_three.windows(2).filter_map(card).collect();
    for row in rows(processes) {
        if let [id, pid, name, ..] = row[0].split_whitespace().collect::<Vec<_>>()[..]
            && let Some(card) = cards.iter_mut().find(|card| id.parse() == Ok(card.id))
        {
            card.add_process(pid, name);
        }
    }
    cards
}
