//! What a commit status says of a run that has failed. GitHub shows only 140 characters of it.

use crate::{
    base::text::plain,
    model::{Finding, RunResult, Status},
};

/// This leaves room for the label.
const MAX_NAME_LENGTH: usize = 70;

/// How many items have made the run fail, or else how many JUnit tests, and the first of them. None if none has.
pub fn failures(result: &RunResult) -> Option<String> {
    if !matches!(result.status, Status::Failed | Status::TimedOut) {
        return None;
    }
    let counting = || result.items().filter(|(phase, item)| !phase.allowed && !item.quarantined).map(|(_, item)| item);
    let items = Vec::from_iter(counting().filter(|item| item.has_failed()).map(|item| (&item.name, &item.finding)));
    if let Some(first) = first_of(&items) {
        let not_run = match counting().filter(|item| item.was_cut_off()).count() {
            0 => String::new(),
            count => format!(", {count} not run"),
        };
        return Some(format!("{} failed{not_run}; {first}", counted(items.len() as u64, "item")));
    }
    // A report does not say which script wrote it, so its tests may not be the cause. The reason names that.
    let tests = result.tests.as_ref()?;
    let first = first_of(&Vec::from_iter(tests.failures.iter().map(|test| (&test.name, &test.finding))))?;
    Some(format!("{} failed; {first}; {}", counted(tests.failed, "test"), result.reason.as_ref()?))
}

fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

fn first_of(failures: &[(&String, &Finding)]) -> Option<String> {
    let (name, finding) = failures.iter().min_by_key(|(_, finding)| finding.rank())?;
    let label = finding.label.map(|label| format!(" ({label})")).unwrap_or_default();
    let first = if failures.len() > 1 { "first " } else { "" };
    Some(format!("{first}{}{label}", end_of(&plain(name))))
}

/// A test's own name comes after its path.
fn end_of(name: &str) -> String {
    match name.char_indices().nth_back(MAX_NAME_LENGTH) {
        Some((start, _)) => format!("...{}", &name[start..]),
        None => name.to_owned(),
    }
}
