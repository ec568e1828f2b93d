//! How long phases can take by their own timeouts.

use std::time::Duration;

use crate::{lang::expr::Scope, spec::job::Phase};

/// None if it has no timeout, or that is not known yet. `scripts` is how many items it has, or 1.
pub fn longest_time(phase: &Phase, scope: &Scope, scripts: usize) -> Option<Duration> {
    let retry = &phase.retry;
    let is_pending = retry.attempts.iter().any(|attempts| scope.waits_for(&attempts.template))
        || retry.delay.iter().any(|delay| scope.waits_for(&delay.template));
    if is_pending {
        return None;
    }
    let one_try = scope.get(&phase.timeout).ok()?? + scope.get(&retry.delay).ok()?.unwrap_or_default();
    let one_try = one_try + scope.get(&phase.grace).ok()?.unwrap_or_default();
    let attempts = scope.get(&retry.attempts).ok()?.map_or(1, u32::from);
    one_try.checked_mul(attempts)?.checked_mul(scripts.try_into().ok()?)
}
