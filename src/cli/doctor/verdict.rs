//! Judges what the phases of `doctor --image` have seen.

use std::time::Duration;

use super::finding::Finding;
use crate::{
    base::units::show_duration,
    devices::{Card, Kind},
    model::result::{PhaseResult, RunResult},
};

pub const REPORT_IT: &str = "send jobrun's developers the output of this command with --json";

/// The phase that holds the card.
const LEASED: &str = "leased";

fn output<'a>(phase: &'a PhaseResult, name: &str) -> &'a str {
    phase.outputs.get(name).map_or("", |value| value.trim())
}

/// Nothing for a kind that names no library.
pub fn driver(check: &str, kind: &Kind, phases: &[PhaseResult]) -> Option<Finding> {
    let library = kind.driver_library.as_ref()?;
    let Some(phase) = phases.iter().find(|phase| output(phase, "driver") != "loads") else {
        return Some(Finding::ok(check, format!("{library} loads before, under and after the lease")));
    };
    Some(match output(phase, "driver") {
        "" => Finding::warning(
            check,
            format!("the image has no program that could load {library}"),
            "use the image that the jobs use",
        ),
        complaint => Finding::failed(
            check,
            format!("{library} does not load in the phase `{}`: {complaint}", phase.name),
            "use an image for this kind of card, and install the vendor's container toolkit",
        ),
    })
}

/// Whether the job had just the card `leased`, which is absent if nothing is known of it.
pub fn visibility(check: &str, kind: &Kind, leased: Option<&Card>, phases: &[PhaseResult], confined: bool) -> Finding {
    let mistake = |phase: &PhaseResult| {
        let why = match phase.name == LEASED {
            true => wrong_under_lease(kind, leased, phase, confined)?,
            false if confined => format!("has {}", output(phase, "nodes").lines().next()?),
            false => return None,
        };
        Some(format!("the phase `{}` {why}", phase.name))
    };
    match phases.iter().find_map(mistake) {
        Some(mistake) => Finding::failed(check, mistake, REPORT_IT),
        None if confined => Finding::ok(check, "the job sees just its card, and only while it holds it"),
        None => Finding::ok(check, "the job sees its card; on this runner it may see others too"),
    }
}

fn wrong_under_lease(kind: &Kind, leased: Option<&Card>, phase: &PhaseResult, confined: bool) -> Option<String> {
    let is_right_count = |count: usize| count == 1 || count > 1 && !confined;
    let nodes: Vec<&str> = output(phase, "nodes").lines().collect();
    if kind.node(0).is_some() && !is_right_count(nodes.len()) {
        return Some(format!("has {} device nodes for one card: {}", nodes.len(), nodes.join(" ")));
    }
    let own_node = leased.filter(|card| card.minor_is_known).and_then(|card| kind.node(card.minor));
    if let Some(node) = own_node.filter(|node| !nodes.contains(&node.as_str())) {
        return Some(format!("lacks its card's node, {node}"));
    }
    // An image need not have the vendor's tool.
    let listing = Some(output(phase, "listing")).filter(|listing| !listing.is_empty())?;
    let tool = kind.tool?;
    let listed = tool.read(listing);
    if !is_right_count(listed.len()) {
        return Some(format!("is shown {} cards by {}", listed.len(), tool.program()));
    }
    let uuid = leased?.uuid.as_ref()?;
    let is_another = |card: &Card| card.uuid.as_ref().is_some_and(|its| its != uuid);
    listed.iter().all(is_another).then(|| format!("is shown another card than its own, {uuid}"))
}

/// How long it took from the lease until its phase began. The health check is within that, and may take `limit`.
pub fn readiness(check: &str, result: &RunResult, limit: Duration) -> Option<Finding> {
    let phase = result.phases.iter().find(|phase| phase.name == LEASED)?;
    let took = Duration::from_secs_f64((phase.start - result.leases.last()?.start).max(0.0));
    let detail = format!("the card was ready and checked in {}", show_duration(took));
    if took < limit / 2 {
        return Some(Finding::ok(check, detail));
    }
    let detail = format!("{detail}; a check that takes over {} makes a card count as unhealthy", show_duration(limit));
    Some(Finding::warning(check, detail, "raise limits.idle"))
}
