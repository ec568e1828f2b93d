//! `npu-smi`'s table and its map of ids. Each chip counts as a card.
//!
//! `NPU` is a board, which may hold several chips. The layouts differ by family and are told apart
//! by their headers.

use super::{memory, process, rows};
use crate::devices::Card;

fn numbers(cell: &str) -> Option<Vec<u32>> {
    cell.split_whitespace().map(|word| word.parse().ok()).collect()
}

pub fn cards(text: &str) -> Vec<Card> {
    let rows: Vec<_> = rows(text).collect();
    let (chips, processes) =
        rows.split_at(rows.iter().position(|row| row.contains(&"Process id")).unwrap_or(rows.len()));
    let Some(header) = chips.iter().position(|row| row.len() == 3 && row[0].starts_with("Chip")) else {
        return Vec::new();
    };
    let has_own_id = chips[header][0].contains("Phy-ID") || chips[header][0].contains("Device");
    let card = |[first, second]: &[Vec<&str>; 2]| {
        let (&[title, health, _], &[place, bus, usage]) = (&first[..], &second[..]) else { return None };
        let (board, name) = title.split_once(' ')?;
        let (board, place) = (board.parse().ok()?, numbers(place)?);
        let (id, chip) = (if has_own_id { *place.get(1)? } else { board }, *place.first()?);
        let user = processes.iter().find(|row| row.len() > 2 && numbers(row[0]) == Some(vec![board, chip]));
        let (used_mib, memory_mib) = memory(usage);
        Some(Card {
            name: Some(name.trim().to_owned()),
            bus: (bus != "NA").then(|| bus.to_owned()),
            memory_mib,
            used_mib,
            sick: (!["OK", "Warning"].contains(&health)).then(|| format!("its health is {health}")),
            busy: user.map(|row| process(row[1], row[2])),
            ..Card::numbered(id)
        })
    };
    let mut cards: Vec<Card> = chips[header + 1..].as_chunks().0.iter().filter_map(card).collect();
    cards.sort_by_key(|card| card.id);
    (0..).zip(&mut cards).for_each(|(ordinal, card)| card.ordinal = ordinal);
    cards
}

/// Takes the logical ids from `npu-smi info -m`. With `may_add`, the map also stands in for a table
/// whose layout is unknown.
pub fn apply_map(text: &str, cards: &mut Vec<Card>, may_add: bool) {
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
    let adds = may_add && cards.is_empty();
    for (position, (id, logical, name)) in (0..).zip(chips) {
        if adds {
            cards.push(Card { name: Some(name), ..Card::numbered(id) });
        }
        if let Some(card) = cards.iter_mut().find(|card| card.id == id) {
            card.ordinal = logical.unwrap_or(position);
        }
    }
}
