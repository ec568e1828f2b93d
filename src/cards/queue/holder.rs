//! A ticket that holds cards. It stays in every ledger for as long as the run's processes may live.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    joint::{JointTicket, Part},
    ticket::{Hold, Place, Ticket, WAITER_LIFE},
};
use crate::{
    cards::card::{CardId, named},
    model::{Loss, outcome::FaultKind},
};

/// How often a holder looks whether its ticket is intact.
const CHECK: Duration = Duration::from_millis(500);
/// A ticket outlasts its run's processes by this much.
const MARGIN: Duration = Duration::from_secs(2);
/// A run that has only just claimed our cards gives way within this time.
const GIVING_WAY: Duration = Duration::from_secs(2);
/// The ticket goes anyway, even if its ledger does not answer.
const MAX_LEAVING: Duration = Duration::from_secs(2);

/// Dropping it abandons the ticket.
pub struct HeldTicket {
    holder: Arc<Holder>,
    upkeep: AbortOnDropHandle<()>,
}

struct Holder {
    ticket: JointTicket,
    hold: watch::Sender<Hold>,
    /// One for each part, so that its moves come in order.
    turns: Vec<Mutex<()>>,
    loss: Loss,
}

impl HeldTicket {
    /// At `kill_time` the run's processes end, even if jobrun is suspended. `loss` hears if another run gets the cards.
    pub fn new(ticket: JointTicket, hold: Hold, kill_time: watch::Receiver<Instant>, loss: Loss) -> Self {
        let turns = ticket.parts.iter().map(|_| Mutex::default()).collect();
        let holder = Arc::new(Holder { ticket, hold: watch::Sender::new(hold), turns, loss });
        let shared = holder.clone();
        // One ledger that hangs must not hold up the other.
        let keeping_up = async move {
            _ = join_all((0..shared.turns.len()).map(|index| shared.keep_up(index, kill_time.clone()))).await
        };
        Self { holder, upkeep: AbortOnDropHandle::new(tokio::spawn(keeping_up.in_current_span())) }
    }

    pub fn hold(&self) -> Hold {
        self.holder.hold.borrow().clone()
    }

    /// The run that holds a card now, as far as the ledgers tell.
    pub async fn holder_of(&self, card: CardId) -> Option<String> {
        let lists = join_all(self.holder.ticket.parts.iter().map(Part::tickets)).await;
        lists
            .into_iter()
            .flatten()
            .flatten()
            .find(|ticket| ticket.held_cards().contains(&card))
            .map(|ticket| ticket.info.run)
    }

    /// Frees all cards but these. In a ledger where that fails, they go with the rest.
    pub async fn shrink(&self, cards: &[CardId]) {
        self.holder.hold.send_modify(|hold| hold.cards.retain(|id| cards.contains(id)));
        join_all((0..self.holder.turns.len()).map(|index| self.holder.claim(index))).await;
    }

    /// Frees all cards.
    pub async fn close(&self) {
        self.upkeep.abort();
        let tickets = Vec::from_iter(self.holder.ticket.parts.iter().filter_map(Part::discard));
        timeout(MAX_LEAVING, join_all(tickets.iter().map(|ticket| ticket.leave()))).await.ok();
    }
}

impl Drop for HeldTicket {
    fn drop(&mut self) {
        self.holder.ticket.parts.iter().filter_map(Part::discard).for_each(|ticket| ticket.abandon());
    }
}

impl Holder {
    async fn claim(&self, index: usize) -> bool {
        let _turn = self.turns[index].lock().await;
        let place = Place::Holding(self.hold.borrow().clone());
        matches!(self.ticket.parts[index].move_to(&place).await, Ok(true))
    }

    async fn keep_up(&self, index: usize, mut kill_time: watch::Receiver<Instant>) {
        let part = &self.ticket.parts[index];
        loop {
            let end = *kill_time.borrow_and_update() + MARGIN;
            part.renew(end.saturating_duration_since(Instant::now())).await;
            loop {
                tokio::select! {
                    Ok(()) = kill_time.changed() => break,
                    () = sleep(CHECK) => {}
                }
                if Instant::now() + MARGIN < end && self.restore(index).await {
                    break;
                }
            }
        }
    }

    /// Returns whether the part had gone, and is back. Another run may have taken the cards meanwhile.
    async fn restore(&self, index: usize) -> bool {
        let part = &self.ticket.parts[index];
        if !matches!(part.repair(&self.ticket.info).await, Ok(true)) {
            return false;
        }
        tracing::debug!("the ticket had gone from a ledger, and is put back");
        if !self.claim(index).await {
            part.discard();
            return false;
        }
        if self.rival(part).await.is_some() {
            sleep(GIVING_WAY).await;
            if let Some(rival) = self.rival(part).await {
                let reason = format!(
                    "its ticket was removed, and run {} has taken {}",
                    rival.info.run,
                    named(rival.held_cards())
                );
                self.loss.declare(FaultKind::Device.because(reason).into());
            }
        }
        true
    }

    async fn rival(&self, part: &Part) -> Option<Ticket> {
        loop {
            if let Ok(tickets) = part.tickets().await {
                return self.ticket.rival_for(&self.hold.borrow().cards, &tickets).cloned();
            }
            sleep(CHECK).await;
            part.renew(WAITER_LIFE).await;
        }
    }
}
