//! Checks that a link leads to what the run really said, and that a rerun of a link speaks only for itself.

use serde_json::json;

use super::{
    Tally,
    case::{JobShape, Trouble},
    oracle::{Claims, Truth, count, ensure},
};
use crate::model::RunResult;

pub fn check(job: &JobShape, truth: &Truth, claims: &Claims, tally: &mut Tally) -> Result<(), String> {
    let Claims { result, status, published, .. } = claims;
    let status_link = status.as_ref().and_then(|status| status.link.as_ref());
    for link in result.link.iter().chain(status_link) {
        ensure(published.is_some() && link.contains(&result.run), || format!("the link {link} is dead"))?;
    }
    if truth.is_foreign {
        return check_rerun_of_link(claims, tally);
    }
    if !job.publishes || truth.is_store_down {
        if job.publishes {
            count(tally, "store was down");
        }
        return ensure(published.is_none(), || "it was published, and could not be".into());
    }
    if matches!(truth.trouble, Some(Trouble::KilledAtSecond(_) | Trouble::CancelledAtSecond(_))) {
        return Ok(());
    }
    count(tally, "published run");
    let published = published.as_ref().ok_or("it was not published")?;
    ensure(what_is_said(published) == what_is_said(result), || "what was published is not its result".into())?;
    let has_status = status.as_ref().is_some_and(|status| status.status.is_verdict());
    ensure(result.link.is_some() && (!has_status || status_link.is_some()), || "nothing links to its page".into())
}

fn what_is_said(result: &RunResult) -> serde_json::Value {
    json!([result.status, result.exit_code, result.reason, result.phases, result.link])
}

fn check_rerun_of_link(claims: &Claims, tally: &mut Tally) -> Result<(), String> {
    let Claims { result, status, published, .. } = claims;
    if result.status.is_verdict() {
        count(tally, "rerun of a link");
    }
    if result.items().any(|(_, item)| item.reused.is_some()) {
        count(tally, "item reused from a link");
    }
    let is_silent = status.is_none() && published.is_none() && result.exports.is_empty();
    ensure(is_silent, || "a job from elsewhere has posted, published or exported".into())
}
