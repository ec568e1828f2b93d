//! A ticket that holds cards. It stays in every ledger for as long as the run's processes may live.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{
    sync::{Mutex, Notify, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    ledger::{JointTicket, Part},
    ticket::{Hold, Place, Ticket},
};
use crate::{
    cards::card::{CardId, named},
    model::{FaultKind, Loss},
};

/// How often a holder looks whether its ticket is intact.
const CHECK: Duration = Duration::from_millis(500);
/// A ticket outlasts its run's processes by this much.
const MARGIN: Duration = Duration::from_secs(2);
/// A run that has only just claimed our cards gives way within this time.
const GIVING_WAY: Duration = Duration::from_secs(2);
/// A check that comes this late shows that jobrun was suspended.
const SUSPENSION: Duration = Duration::from_secs(2);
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
        let restored = Notify::new();
        let renewing = async {
            loop {
                let end = *kill_time.borrow_and_update();
                part.renew((end + MARGIN).saturating_duration_since(Instant::now())).await;
                tokio::select! {
                    Ok(()) = kill_time.changed() => {}
                    () = self.until_removed(part, end) => {
                        if self.restore(index).await {
                            restored.notify_one();
                        }
                    }
                }
            }
        };
        // A look can take seconds, in which the ticket may be removed again.
        let checking = async {
            loop {
                restored.notified().await;
                self.check_for_rival(part).await;
            }
        };
        tokio::join!(renewing, checking);
    }

    /// Also resolves while the part has no ticket. After `end`, the ticket is meant to go.
    async fn until_removed(&self, part: &Part, end: Instant) {
        loop {
            let last_check = Instant::now();
            sleep(CHECK).await;
            match part.ticket() {
                _ if Instant::now() >= end => {}
                Some(ticket) if ticket.is_intact() => {}
                Some(_) if last_check.elapsed() > SUSPENSION => {
                    return self.lose(
                        "its ticket was removed while jobrun was suspended, so another run may have had its cards"
                            .into(),
                    );
                }
                _ => return,
            }
        }
    }

    /// Returns whether the part is back.
    async fn restore(&self, index: usize) -> bool {
        let part = &self.ticket.parts[index];
        let is_back = matches!(part.repair(&self.ticket.info).await, Ok(true)) && self.claim(index).await;
        if is_back {
            tracing::debug!("the ticket had gone from a ledger, and is back");
        } else {
            part.discard();
        }
        is_back
    }

    async fn check_for_rival(&self, part: &Part) {
        if self.rival(part).await.is_some() {
            sleep(GIVING_WAY).await;
            if let Some(rival) = self.rival(part).await {
                self.lose(format!(
                    "its ticket was removed, and run {} has taken {}",
                    rival.info.run,
                    named(rival.held_cards())
                ));
            }
        }
    }

    async fn rival(&self, part: &Part) -> Option<Ticket> {
        loop {
            if let Ok(tickets) = part.tickets().await {
                return self.ticket.rival_for(&self.hold.borrow().cards, &tickets).cloned();
            }
            sleep(CHECK).await;
        }
    }

    fn lose(&self, reason: String) {
        self.loss.declare(FaultKind::Device.because(reason).into());
    }
}
