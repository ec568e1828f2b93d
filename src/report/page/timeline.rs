//! What happened when, as rows of bars: attempts, phases, their items, and when cards were held.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::Serialize;

use crate::{
    base::show_seconds as time,
    model::{ItemResult, PhaseResult, RunResult, Status, TryResult},
};

#[derive(Serialize)]
pub struct Row {
    /// `attempt`, `phase`, `items` or `card`.
    kind: &'static str,
    label: String,
    remark: String,
    bars: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    /// A status, `flaky` or `held`.
    look: String,
    text: String,
    /// What fits on the bar.
    short_text: String,
    /// In hundredths of the run.
    left: f64,
    width: f64,
}

/// Seconds from the run's start, and how many it lasted.
type Stretch = (f64, f64);

struct Scale(f64);

impl Scale {
    fn bar(&self, look: impl ToString, text: String, (start, seconds): Stretch) -> Bar {
        let share = |seconds: f64| (seconds / self.0 * 1e4).round() / 100.0;
        Bar {
            look: look.to_string(),
            short_text: short_name(&text).to_owned(),
            text,
            left: share(start),
            width: share(seconds),
        }
    }

    /// A phase, and below it its items.
    fn phase(&self, phase: &PhaseResult) -> Vec<Row> {
        let look =
            |status: Status, flaky| if flaky && status == Status::Passed { "flaky".into() } else { status.to_string() };
        let bar = self.bar(look(phase.status, phase.flaky), phase.status.to_string(), (phase.start, phase.seconds));
        let (remark, bars) =
            if phase.status == Status::Skipped { ("skipped".into(), vec![]) } else { (time(phase.seconds), vec![bar]) };
        let mut rows = vec![Row { kind: "phase", label: phase.name.clone(), remark, bars }];
        for (card, lane) in lanes(phase) {
            let bar = |(item, one): &(&ItemResult, TryResult)| {
                let status = if one.card_fault { Status::Fault } else { one.status };
                self.bar(look(status, item.flaky), item.name.clone(), (one.start, one.seconds))
            };
            let label = card.map_or("items".into(), |card| format!("on card {card}"));
            rows.push(Row { kind: "items", label, remark: String::new(), bars: lane.iter().map(bar).collect() });
        }
        rows
    }

    /// Cards that were under the same leases. A card is busy while a script runs that was told of it.
    fn cards(&self, ids: &[&str], leases: &[usize], result: &RunResult) -> Row {
        let held = Vec::from_iter(leases.iter().map(|index| &result.leases[*index]));
        let busy_seconds = |id: &&str| {
            let tries = result.all_tries().filter(|one| one.devices.iter().any(|device| device == id));
            united(tries.map(|one| (one.start, one.seconds)).collect()).iter().map(|(_, seconds)| seconds).sum::<f64>()
        };
        let busy: f64 = ids.iter().map(busy_seconds).sum();
        let whole = held.iter().map(|lease| lease.seconds).sum::<f64>() * ids.len() as f64;
        Row {
            kind: "card",
            label: format!("{} {}", if ids.len() == 1 { "card" } else { "cards" }, ids.join(",")),
            remark: format!("{:.0}% busy", (100.0 * busy / whole.max(0.001)).min(100.0)),
            bars: held.iter().map(|lease| self.bar("held", "held".into(), (lease.start, lease.seconds))).collect(),
        }
    }
}

type Lane<'a> = Vec<(&'a ItemResult, TryResult)>;

/// Each try of each item, on a row for each of its cards. A card has more rows only if it ran items side by side.
fn lanes(phase: &PhaseResult) -> Vec<(Option<String>, Lane<'_>)> {
    let tries = phase.items.iter().flat_map(|item| item.all_tries().into_iter().map(move |one| (item, one)));
    let mut tries = Vec::from_iter(tries);
    tries.sort_by(|(_, a), (_, b)| a.start.total_cmp(&b.start));
    let mut lanes: Vec<(Option<String>, Lane)> = Vec::new();
    for (item, one) in tries {
        let cards = if one.devices.is_empty() { vec![None] } else { one.devices.iter().cloned().map(Some).collect() };
        for card in cards {
            let has_room =
                |lane: &Lane| lane.last().is_some_and(|(_, last)| last.start + last.seconds <= one.start + 0.002);
            match lanes.iter_mut().find(|(its, lane)| *its == card && has_room(lane)) {
                Some((_, lane)) => lane.push((item, one.clone())),
                None => lanes.push((card, vec![(item, one.clone())])),
            }
        }
    }
    lanes.sort_by_key(|(card, _)| card.as_ref().map(|id| (id.len(), id.clone())));
    lanes
}

/// What a narrow bar shows of a name: for a path, only its end.
fn short_name(name: &str) -> &str {
    let path = name.split(['[', ' ', ':']).next().unwrap_or_default();
    path.trim_end_matches('/').rfind('/').map_or(name, |slash| &name[slash + 1..])
}

/// Joins those that overlap.
fn united(mut stretches: Vec<Stretch>) -> Vec<Stretch> {
    stretches.sort_by(|a, b| a.0.total_cmp(&b.0));
    stretches.dedup_by(|next, last| {
        let overlaps = next.0 <= last.0 + last.1;
        if overlaps {
            last.1 = last.1.max(next.0 + next.1 - last.0);
        }
        overlaps
    });
    stretches
}

pub fn of(result: &RunResult) -> Vec<Row> {
    let scale = Scale(result.seconds.max(0.001));
    let mut rows = Vec::new();
    let mut latest = Some(&result.phases);
    for (index, attempt) in result.attempts.iter().enumerate() {
        let bars = vec![scale.bar(attempt.status, attempt.status.to_string(), (attempt.start, attempt.seconds))];
        rows.push(Row {
            kind: "attempt",
            label: format!("on {}", attempt.runner),
            remark: time(attempt.seconds),
            bars,
        });
        let next = result.attempts.get(index + 1).map_or(f64::MAX, |next| next.start);
        let own = latest.take_if(|phases| phases.iter().all(|phase| phase.start < next));
        rows.extend(attempt.phases.iter().chain(own.into_iter().flatten()).flat_map(|phase| scale.phase(phase)));
    }
    rows.extend(latest.into_iter().flatten().flat_map(|phase| scale.phase(phase)));
    let cards: BTreeSet<(usize, &String)> =
        result.leases.iter().flat_map(|lease| &lease.devices).map(|id| (id.len(), id)).collect();
    let mut by_leases: IndexMap<Vec<usize>, Vec<&str>> = IndexMap::new();
    for (_, id) in cards {
        let leases = (0..result.leases.len()).filter(|index| result.leases[*index].devices.contains(id));
        by_leases.entry(leases.collect()).or_default().push(id);
    }
    rows.extend(by_leases.iter().map(|(leases, ids)| scale.cards(ids, leases, result)));
    rows
}

#[cfg(test)]
mod tests {

    #[test]
    fn two_items_on_one_card_keep_it_busy_once() {
        assert_eq!(super::united(vec![(5.0, 1.0), (0.0, 3.0), (1.0, 1.0), (2.0, 2.0)]), [(0.0, 4.0), (5.0, 1.0)]);
    }
}
