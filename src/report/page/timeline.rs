//! What happened when, as rows of bars: attempts, phases, their items, and cards.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    base::units::show_seconds as time,
    model::{
        outcome::Status,
        result::{ItemResult, PhaseResult, RunResult},
    },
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
    /// A status, `flaky`, `held` or `busy`.
    look: String,
    text: String,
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
        Bar { look: look.to_string(), text, left: share(start), width: share(seconds) }
    }

    /// A phase, and below it its items, in as few rows as they fit.
    fn phase(&self, phase: &PhaseResult) -> Vec<Row> {
        let look =
            |status: Status, flaky| if flaky && status == Status::Passed { "flaky".into() } else { status.to_string() };
        let bar = self.bar(look(phase.status, phase.flaky), phase.status.to_string(), (phase.start, phase.seconds));
        let (remark, bars) =
            if phase.status == Status::Skipped { ("skipped".into(), vec![]) } else { (time(phase.seconds), vec![bar]) };
        let mut items = Vec::from_iter(&phase.items);
        let mut lanes = Vec::<Vec<&ItemResult>>::new();
        items.sort_by(|a, b| a.start.total_cmp(&b.start));
        for item in items {
            let is_free =
                |last: &&ItemResult| last.devices == item.devices && last.start + last.seconds <= item.start + 0.002;
            match lanes.iter_mut().find(|lane| lane.last().is_some_and(is_free)) {
                Some(lane) => lane.push(item),
                None => lanes.push(vec![item]),
            }
        }
        let bar =
            |item: &&ItemResult| self.bar(look(item.status, item.flaky), item.item.clone(), (item.start, item.seconds));
        let lane = |lane: &Vec<&ItemResult>| Row {
            kind: "items",
            label: if lane[0].devices.is_empty() {
                "items".into()
            } else {
                format!("on card {}", lane[0].devices.join(","))
            },
            remark: String::new(),
            bars: lane.iter().map(bar).collect(),
        };
        [Row { kind: "phase", label: phase.name.clone(), remark, bars }]
            .into_iter()
            .chain(lanes.iter().map(lane))
            .collect()
    }

    /// A card is busy while a script runs that was told of it.
    fn card(&self, id: &String, result: &RunResult) -> Row {
        let held =
            result.leases.iter().filter(|lease| lease.devices.contains(id)).map(|lease| (lease.start, lease.seconds));
        let phases = || result.attempts.iter().flat_map(|attempt| &attempt.phases).chain(&result.phases);
        let whole = phases().filter(|phase| phase.items.is_empty() && phase.devices.contains(id));
        let items = phases().flat_map(|phase| &phase.items).filter(|item| item.devices.contains(id));
        let busy = whole.map(|phase| (phase.start, phase.seconds)).chain(items.map(|item| (item.start, item.seconds)));
        let held = Vec::from_iter(held);
        let busy = united(busy.collect());
        let sum = |stretches: &[Stretch]| stretches.iter().map(|(_, seconds)| seconds).sum::<f64>();
        let remark = format!("{:.0}% busy", (100.0 * sum(&busy) / sum(&held).max(0.001)).min(100.0));
        let bars = [("held", held), ("busy", busy)].into_iter();
        let bars =
            bars.flat_map(|(look, all)| all.into_iter().map(move |stretch| self.bar(look, String::new(), stretch)));
        Row { kind: "card", label: format!("card {id}"), remark, bars: bars.collect() }
    }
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
    rows.extend(cards.into_iter().map(|(_, id)| scale.card(id, result)));
    rows
}

#[cfg(test)]
mod tests {
    #[test]
    fn two_items_on_one_card_keep_it_busy_once() {
        assert_eq!(super::united(vec![(5.0, 1.0), (0.0, 3.0), (1.0, 1.0), (2.0, 2.0)]), [(0.0, 4.0), (5.0, 1.0)]);
    }
}
