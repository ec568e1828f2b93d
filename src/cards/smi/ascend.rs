//! `npu-smi`'s table and its map of ids. Each chip counts as a card.
//!
//! `NPU` is a board, which may hold several chips. The layouts differ by family and are told apart
//! by their headers.

use async_trait::async_trait;

use super::tool::{Detail, Reader, Survey, Tool, ToolFacts, leading_number, memory, rows};
use crate::{
    cards::{
        card::{Card, ids},
        layout::Layout,
    },
    model::Fault,
    shell::Shell,
};

const UNREADABLE: &str = "jobrun cannot read its health in the table of `npu-smi info`";

#[derive(Debug)]
pub struct NpuSmi;

#[async_trait]
impl Reader for NpuSmi {
    fn facts(&self) -> ToolFacts {
        ToolFacts {
            program: "npu-smi",
            list_command: "npu-smi info",
            report_commands: &["npu-smi info -m"],
            library_directories: &["/usr/local/Ascend/driver/lib64/common", "/usr/local/Ascend/driver/lib64/driver"],
            error_words: Some("ret is -"),
            avoids_visible_env: true,
            ..ToolFacts::default()
        }
    }

    fn cards(&self, stdout: &str) -> Vec<Card> {
        cards(stdout)
    }

    async fn add_details(
        &self,
        tool: Tool,
        machine: &dyn Shell,
        stdout: &str,
        survey: &mut Survey,
        detail: Detail,
    ) -> Result<(), Fault> {
        if detail == Detail::Numbering && stdout.contains("| NPU") {
            apply_map(&tool.run_for_detail(machine, "npu-smi info -m").await?, &mut survey.cards);
        }
        survey.layout = layout(stdout, &survey.cards);
        Ok(())
    }

    /// An idle 910 shows about 3 GB, and an idle 950 about 5 of its 128.
    fn idle_mib(&self, card: &Card) -> u64 {
        (card.memory_mib.unwrap_or(0) / 16).max(6144)
    }
}

/// By Huawei's rules for scheduling on each family.
pub fn layout(table: &str, cards: &[Card]) -> Layout {
    let name = cards.iter().find_map(|card| card.name.as_deref()).unwrap_or_default();
    let name = name.trim_start_matches("Ascend");
    match name.strip_prefix("910") {
        // A3: two chips on each module.
        Some(_) if table.contains("Phy-ID") => Layout::with_blocks(&[2]),
        // A2: rings of eight. Only the Box16 has two.
        Some(model) if model.strip_prefix('B').is_some_and(|rest| rest.starts_with(char::is_numeric)) => {
            Layout { is_mirrored: true, ..Layout::with_blocks(&[8]) }
        }
        // The first 910: rings of four.
        Some("A" | "B" | "ProA" | "ProB" | "PremiumA") => Layout::with_blocks(&[4]),
        // The Atlas 350: meshes of four. The table does not tell whether a server has them.
        None if name.starts_with("950PR") => Layout::with_blocks(&[4]),
        None if name.starts_with("310") => boards(table),
        _ => Layout::default(),
    }
}

/// An Atlas 300I has four chips, and a 300I Duo has two. Other boards have the same chips, but only one.
fn boards(table: &str) -> Layout {
    // A chip's second row begins with its place on the board and its id, and then has its bus.
    let chips = rows(table).filter(|row| row.get(1).is_some_and(|bus| bus.contains(':')));
    let places = chips.filter_map(|row| <[u32; 2]>::try_from(numbers(row[0])?).ok());
    match places.max() {
        Some([last_chip @ 1..=3, id]) => {
            let size = (last_chip + 1).next_power_of_two();
            Layout { first_id: id.saturating_sub(last_chip) % size, ..Layout::with_blocks(&[size as usize]) }
        }
        _ => Layout::default(),
    }
}

fn numbers(cell: &str) -> Option<Vec<u32>> {
    cell.split_whitespace().map(|word| word.parse().ok()).collect()
}

/// The 950 has the board's id and name in two cells. This gives its rows the layout of the other families.
fn joined_cells(row: &[&str]) -> Vec<String> {
    match row {
        ["", "", "Bus-Id", usage] => vec!["Chip".into(), "Bus-Id".into(), usage.to_string()],
        ["", "", bus, usage] => vec!["0".into(), bus.to_string(), usage.to_string()],
        [board, name, health, power] => vec![format!("{board} {name}"), health.to_string(), power.to_string()],
        _ => row.iter().map(|cell| cell.to_string()).collect(),
    }
}

fn cards(text: &str) -> Vec<Card> {
    let rows: Vec<_> = rows(text).collect();
    let first_process = rows.iter().position(|row| row.contains(&"Process id")).unwrap_or(rows.len());
    let (chips, processes) = rows.split_at(first_process);
    let chips: Vec<_> = chips.iter().map(|row| joined_cells(row)).collect();
    let Some(header) = chips.iter().position(|row| row.len() == 3 && row[0].starts_with("Chip")) else {
        return Vec::new();
    };
    let has_own_id = chips[header][0].contains("Phy-ID") || chips[header][0].contains("Device");
    let pairs = chips[header + 1..].as_chunks().0;
    let mut cards: Vec<Card> = pairs.iter().filter_map(|pair| card(pair, has_own_id, processes)).collect();
    cards.sort_by_key(|card| card.id);
    (0..).zip(&mut cards).for_each(|(ordinal, card)| card.ordinal = ordinal);
    cards
}

fn card([first, second]: &[Vec<String>; 2], has_own_id: bool, processes: &[Vec<&str>]) -> Option<Card> {
    let ([title, health, _], [place, bus, usage]) = (&first[..], &second[..]) else { return None };
    let (board, name) = title.split_once(' ')?;
    let board = board.parse().ok()?;
    let place = numbers(place)?;
    let chip = *place.first()?;
    let id = if has_own_id { *place.get(1)? } else { board };
    // The 950 names only the board.
    let is_on_it = |owner: Vec<u32>| owner == [board, chip] || owner == [board];
    let users = processes.iter().filter(|row| row.len() > 2 && numbers(row[0]).is_some_and(is_on_it));
    let (used_mib, memory_mib) = memory(usage);
    let mut card = Card {
        name: Some(name.trim().to_owned()),
        bus: (bus != "NA").then(|| bus.to_owned()),
        memory_mib,
        used_mib,
        utilization: leading_number(usage),
        unhealthy: (!["OK", "Warning"].contains(&health.as_str())).then(|| format!("its health is {health}")),
        minor_is_known: true,
        ..Card::numbered(id)
    };
    users.for_each(|row| card.add_process(row[1], row[2]));
    Some(card)
}

/// Takes the logical ids from `npu-smi info -m`. A chip that only the map shows is added as unhealthy.
pub fn apply_map(text: &str, cards: &mut Vec<Card>) {
    let mut lines = text.lines().skip_while(|line| !line.contains("NPU ID"));
    let header = lines.next().unwrap_or_default();
    let column = |name: &str| header.find(name).map(|at| header[..at].matches("ID").count());
    let id_column = column("Chip Phy-ID").or(column("NPU ID"));
    let chips = lines.filter(|line| !line.trim_end().ends_with("Mcu")).filter_map(|line| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let number = |column: Option<usize>| words.get(column?)?.parse::<u32>().ok();
        Some((number(id_column)?, number(column("Chip Logic ID")), words.get(column("Chip Name")?..)?.join(" ")))
    });
    let chips: Vec<_> = chips.collect();
    // Without a physical id, a board of several chips does not say which row is which.
    if !chips.is_sorted_by(|a, b| a.0 < b.0) {
        return;
    }
    for (position, (id, logical, name)) in (0..).zip(chips) {
        if !ids(cards).contains(&id) {
            cards.push(Card { name: Some(name), unhealthy: Some(UNREADABLE.into()), ..Card::numbered(id) });
        }
        if let Some(card) = cards.iter_mut().find(|card| card.id == id) {
            card.ordinal = logical.unwrap_or(position);
        }
    }
}
