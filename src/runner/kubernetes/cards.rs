//! Works out which cards the cluster gave to a pod.

use std::sync::Arc;

use super::{
    job::{Placed, SubmittedJob},
    pod::RunningPod,
};
use crate::{
    cards::{Card, CardPool, Count, Layout, count_from_zero, ids},
    machine::Lease,
    model::{Fault, FaultKind},
    runner::contract::{Allocation, JobCards},
    shell::Shell,
};

/// None if the job wants no cards. `told` is what the device plugin put in the vendor's variable.
pub async fn of_pod(
    job: &SubmittedJob,
    placed: &Placed,
    pod: &Arc<RunningPod>,
    told: &str,
) -> Result<Option<JobCards>, Fault> {
    let Some(plan) = &job.runner_plan.devices else { return Ok(None) };
    let privileged = job.runner_plan.container.options.host.privileged;
    let mut pool = CardPool::find_with_retries(&plan.kind, None, &**pod).await?;
    let mut seen = pool.cards.clone();
    if plan.kind.is_found_in_kernel() {
        // Without a device cgroup, the kernel's files also show the cards of other pods.
        seen = pool.seen.iter().filter(|card| pool.has_node(card.minor)).cloned().collect();
    }
    pool.cards = allotted(&seen, told, job.cards, privileged).map_err(|why| FaultKind::Device.because(why))?;
    // The cluster has chosen them, and inside a pod their ids may not be the machine's.
    if pool.layout.choose(&ids(&pool.cards), job.cards).is_none() {
        pool.layout = Layout::default();
    }
    pool.check_enough(&pool.cards, Count::Exactly(job.cards))?;
    let shell: Arc<dyn Shell> = pod.clone();
    let mut lease = Lease::of_pod(placed.since, placed.waited, &shell, &job.context.tenant(None), &pool);
    lease.confined = !privileged;
    Ok(Some(JobCards { pool, shell, allocation: Allocation::Fixed(lease) }))
}

/// `seen` are those that the pod can see.
///
/// A privileged pod sees its whole node, and must keep off the cards of other pods.
fn allotted(seen: &[Card], told: &str, count: usize, privileged: bool) -> Result<Vec<Card>, String> {
    let find = |word: &str| {
        let known = seen.iter().find(|card| word.parse() == Ok(card.id) || card.uuid.as_deref() == Some(word));
        known.cloned().or(word.parse().ok().map(Card::numbered))
    };
    let named: Option<Vec<Card>> = told.split(',').map(|word| find(word.trim())).collect();
    let mut cards = match named.filter(|named| named.len() == count) {
        _ if seen.len() == count => seen.to_vec(),
        _ if (1..count).contains(&seen.len()) => {
            return Err(format!("the pod asked for {count} cards, and has {}", seen.len()));
        }
        Some(named) => named,
        None if privileged && seen.len() > count => {
            let all = seen.len();
            return Err(format!(
                "the pod is privileged and sees {all} cards, and the device plugin does not say which {count} are its own"
            ));
        }
        None => (0..count as u32).map(Card::numbered).collect(),
    };
    if !privileged {
        count_from_zero(&mut cards);
    }
    cards.sort_by_key(|card| card.id);
    Ok(cards)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_told_of_its_own_cards_in_its_own_numbering() {
        let node: Vec<Card> = (0..4).map(|id| Card { uuid: Some(format!("GPU-{id}")), ..Card::numbered(id) }).collect();
        let own = |seen: &[Card], told, privileged| {
            allotted(seen, told, 2, privileged)
                .map(|cards| cards.iter().map(|card| (card.id, card.ordinal)).collect::<Vec<_>>())
        };
        assert_eq!(own(&node, "GPU-3,GPU-1", true), Ok(vec![(1, 1), (3, 3)]));
        assert_eq!(own(&node[2..], "void", false), Ok(vec![(2, 0), (3, 1)]));
        assert_eq!(own(&[], "5,4", false), Ok(vec![(4, 0), (5, 1)]));
        assert_eq!(own(&[], "", false), Ok(vec![(0, 0), (1, 1)]));
        assert!(own(&node[..1], "0,1", false).unwrap_err().contains("and has 1"));
        assert!(own(&node, "void", true).unwrap_err().contains("sees 4 cards"));
    }
}
