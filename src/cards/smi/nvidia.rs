//! `nvidia-smi`'s CSV, which `ixsmi` can also write.

use std::collections::HashMap;

use async_trait::async_trait;

use super::tool::{Detail, Reader, Survey, Tool, ToolFacts, leading_number, usual_idle_mib};
use crate::{
    cards::card::{Card, CardId},
    model::Fault,
    shell::Shell,
};

const LIST_PROCESSES: &str = "nvidia-smi --query-compute-apps=gpu_uuid,gpu_bus_id,pid,process_name --format=csv";
const LIST_LINKS: &str = "nvidia-smi topo -m";
const BASIC_FIELDS: [&str; 4] = ["index", "name", "memory.total", "memory.used"];
const MORE_FIELDS: [&str; 7] = [
    "uuid",
    "pci.bus_id",
    "compute_cap",
    "utilization.gpu",
    "mig.mode.current",
    "ecc.errors.uncorrected.volatile.total",
    "gpu_recovery_action",
];
/// The memory of these cards is also the machine's, and Linux keeps its file cache there.
const WITH_SHARED_MEMORY: [&str; 4] = ["GH200", "GB10", "GB200", "GB300"];

type Row<'a> = HashMap<&'a str, &'a str>;

#[derive(Debug)]
pub struct NvidiaSmi;

#[async_trait]
impl Reader for NvidiaSmi {
    fn facts(&self) -> ToolFacts {
        ToolFacts {
            program: "nvidia-smi",
            list_command: "nvidia-smi --query-gpu=index,name,memory.total,memory.used,uuid --format=csv",
            report_commands: &["nvidia-smi", "nvidia-smi -q", LIST_LINKS],
            numbers_by_id: true,
            ..ToolFacts::default()
        }
    }

    fn cards(&self, stdout: &str) -> Vec<Card> {
        cards(stdout)
    }

    /// A driver refuses the whole query for one field that it does not know, and names that field.
    async fn list(&self, tool: Tool, machine: &dyn Shell) -> Result<Option<String>, Fault> {
        let mut more = MORE_FIELDS.to_vec();
        loop {
            let fields = [&BASIC_FIELDS, &more[..]].concat().join(",");
            let stdout = tool.run(machine, &format!("nvidia-smi --query-gpu={fields} --format=csv")).await?;
            let is_refused =
                |field: &&str| stdout.iter().any(|stdout| stdout.contains(&format!("\"{field}\" is not a valid")));
            match more.iter().position(is_refused) {
                Some(index) => drop(more.remove(index)),
                None => return Ok(stdout),
            }
        }
    }

    async fn add_details(
        &self,
        tool: Tool,
        machine: &dyn Shell,
        stdout: &str,
        survey: &mut Survey,
        detail: Detail,
    ) -> Result<(), Fault> {
        let Survey { cards, lost, layout, .. } = survey;
        if cards.is_empty() {
            return Ok(());
        }
        if detail != Detail::Health {
            apply_processes(&tool.run_for_detail(machine, LIST_PROCESSES).await?, cards);
        }
        if detail == Detail::Numbering {
            apply_minors(&tool.run_for_detail(machine, "nvidia-smi -q").await?, cards);
        }
        // The links only guide the choice, so a job does not need them.
        if detail == Detail::Numbering && cards.len() > 2 {
            layout.distances = distances(&tool.run_for_detail(machine, LIST_LINKS).await.unwrap_or_default());
        }
        *lost = lost_card(stdout);
        if lost.is_some() || cards.iter().any(|card| card.unhealthy.is_some()) {
            cards.iter_mut().for_each(|card| card.numbers_may_shift = true);
        }
        Ok(())
    }

    fn idle_mib(&self, card: &Card) -> u64 {
        let mut words = card.name.as_deref().unwrap_or_default().split([' ', '-']);
        if words.any(|word| WITH_SHARED_MEMORY.contains(&word)) { u64::MAX } else { usual_idle_mib(card) }
    }
}

/// The tool's words about a card that it can no longer list.
pub fn lost_card(stdout: &str) -> Option<String> {
    stdout.lines().find(|line| line.starts_with("Unable to determine")).map(str::to_owned)
}

/// Rows by their header's names. Without a header, the basic fields are known by their shape.
fn table(text: &str) -> Vec<Row<'_>> {
    let mut lines = text.lines().filter(|line| line.contains(", ")).map(|line| line.trim().split(", ")).peekable();
    let first: Vec<&str> = lines.peek().cloned().into_iter().flatten().collect();
    let header: Vec<&str> = match first[..] {
        [index, _, total, used, ..]
            if index.parse::<u32>().is_ok() && [total, used].iter().all(|cell| cell.ends_with("MiB")) =>
        {
            BASIC_FIELDS.to_vec()
        }
        _ => lines.next().into_iter().flatten().filter_map(|name| name.split(' ').next()).collect(),
    };
    lines
        .map(|cells| header.iter().copied().zip(cells).collect::<Row>())
        .filter(|row| row.len() == header.len())
        .collect()
}

/// A cell, unless it holds one of the many ways to say "not available".
fn known<'a>(row: &Row<'a>, field: &str) -> Option<&'a str> {
    row.get(field).copied().filter(|cell| !cell.starts_with('[') && *cell != "N/A")
}

pub fn cards(text: &str) -> Vec<Card> {
    let card = |(position, row): (u32, Row)| {
        let id = match row.get("index") {
            Some(index) => index.parse().ok()?,
            None => row.contains_key("name").then_some(position)?,
        };
        let text = |field| known(&row, field).map(str::to_owned);
        Some(Card {
            name: text("name"),
            uuid: text("uuid"),
            bus: text("pci.bus_id"),
            capability: text("compute_cap"),
            memory_mib: known(&row, "memory.total").and_then(leading_number),
            used_mib: known(&row, "memory.used").and_then(leading_number),
            utilization: known(&row, "utilization.gpu").and_then(leading_number),
            unhealthy: health_problem(&row),
            ..Card::numbered(id)
        })
    };
    (0..).zip(table(text)).filter_map(card).collect()
}

fn health_problem(row: &Row) -> Option<String> {
    let alarm = ["[GPU requires reset]", "[GPU is lost]", "[Unknown Error]"];
    let is_alarming = |alarm: &&str| BASIC_FIELDS.iter().chain(&MORE_FIELDS).any(|field| row.get(field) == Some(alarm));
    if let Some(alarm) = alarm.into_iter().find(is_alarming) {
        Some(alarm.trim_matches(['[', ']']).to_owned())
    } else if let Some(action) = known(row, "gpu_recovery_action").filter(|action| *action != "None") {
        Some(format!("it needs this to recover: {action}"))
    } else if let Some(count) = known(row, "ecc.errors.uncorrected.volatile.total").filter(|count| *count != "0") {
        Some(format!("it has had {count} uncorrected memory errors"))
    } else {
        (known(row, "mig.mode.current") == Some("Enabled"))
            .then(|| "it is in MIG mode, and jobrun leases whole cards".into())
    }
}

pub fn apply_processes(text: &str, cards: &mut [Card]) {
    for row in table(text) {
        let Some(pid) = known(&row, "pid") else { continue };
        let is_its = |card: &&mut Card| match (known(&row, "gpu_bus_id"), known(&row, "gpu_uuid")) {
            (Some(bus), _) if card.bus.is_some() => card.bus.as_deref() == Some(bus),
            (_, uuid) => uuid.is_some() && card.uuid.as_deref() == uuid,
        };
        if let Some(card) = cards.iter_mut().find(is_its) {
            card.add_process(pid, known(&row, "process_name").unwrap_or_default());
        }
    }
}

/// Reads the matrix of `topo -m`. Its columns begin with the cards, in the order of its rows.
pub fn distances(matrix: &str) -> HashMap<(CardId, CardId), u32> {
    let row = |line| {
        let mut cells = str::split_whitespace(line);
        let id: CardId = cells.next()?.strip_prefix("GPU")?.parse().ok()?;
        let cells = Vec::from_iter(cells);
        // The header has no cell for a card itself.
        cells.contains(&"X").then_some((id, cells))
    };
    let rows = Vec::from_iter(matrix.lines().filter_map(row));
    let mut distances = HashMap::new();
    for (from, cells) in &rows {
        for ((to, _), link) in rows.iter().zip(cells).filter(|((to, _), _)| to != from) {
            distances.insert((*from, *to), slowness(link));
        }
    }
    distances
}

/// NVLink is the fastest, by its number of links. The others are ways through PCIe.
fn slowness(link: &str) -> u32 {
    match link {
        "PIX" => 100,
        "PXB" => 200,
        "PHB" => 300,
        "NODE" => 400,
        _ => link.strip_prefix("NV").and_then(leading_number).map_or(800, |links| 50u32.saturating_sub(links)),
    }
}

/// Only `-q` tells which node a card has.
pub fn apply_minors(report: &str, cards: &mut [Card]) {
    for section in report.split("\nGPU ").skip(1) {
        let minor = section.lines().find_map(|line| line.trim().strip_prefix("Minor Number")?.split_once(':'));
        let is_its = |card: &&mut Card| card.bus.as_deref() == section.split_whitespace().next();
        if let (Some(card), Some(minor)) = (cards.iter_mut().find(is_its), minor.and_then(|(_, n)| leading_number(n))) {
            card.minor = minor;
            card.minor_is_known = true;
        }
    }
}
