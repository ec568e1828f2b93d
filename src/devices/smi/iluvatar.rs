//! `ixsmi`'s table: two rows for each chip, then the processes.

use super::{memory, process, rows};
use crate::devices::Card;

pub fn cards(text: &str) -> Vec<Card> {
    let (chips, processes) = text.split_once("| Processes:").unwrap_or((text, ""));
    let rows_of_three: Vec<_> = rows(chips).filter_map(|row| <[&str; 3]>::try_from(row).ok()).collect();
    let card = |pair: &[[&str; 3]]| {
        let ([title, bus, _], [_, usage, _]) = (pair[0], pair[1]);
        let (id, name) = title.split_once(' ')?;
        let (used_mib, memory_mib) = memory(usage);
        let unhealthy = pair.as_flattened().iter().any(|cell| cell.contains("ERR!")).then(|| "ixsmi shows ERR!".into());
        let (name, bus) = (Some(name.trim().to_owned()), Some(bus.to_owned()));
        Some(Card { name, bus, memory_mib, used_mib, unhealthy, ..Card::numbered(id.parse().ok()?) })
    };
    let mut cards: Vec<Card> = rows_of_three.windows(2).filter_map(card).collect();
    for row in rows(processes) {
        if let [id, pid, name, ..] = row[0].split_whitespace().collect::<Vec<_>>()[..]
            && let Some(card) = cards.iter_mut().find(|card| id.parse() == Ok(card.id))
        {
            card.busy = Some(process(pid, name));
        }
    }
    cards
}
