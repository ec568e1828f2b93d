//! Asks the vendor's tool now and then whether a run uses the cards that it holds, and no others.

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};

use super::tenant::Tenant;
use crate::{
    cards::{Card, CardId, CardPool, Detail, ids, queue::HeldTicket},
    model::{Event, Message, Outcome},
    run::board,
    shell::{Program, Shell, scripts},
};

/// The pause grows with the lease, so that a short one has samples and a long one costs little.
const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct UseSampler {
    pub pool: CardPool,
    pub shell: Arc<dyn Shell>,
    pub tenant: Tenant,
    pub held: Arc<Mutex<Vec<CardId>>>,
    pub ticket: Weak<HeldTicket>,
}

impl UseSampler {
    pub async fn run(self) {
        let began = Instant::now();
        let mut named = Vec::new();
        loop {
            let pause = (began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            sleep(pause).await;
            let asked = Instant::now();
            let held_before = self.held.lock().unwrap().clone();
            match timeout(self.shell.idle_timeout(), self.pool.refresh(&*self.shell, Detail::Users)).await {
                Ok(Ok(cards)) => {
                    self.report_use(&cards, pause + asked.elapsed());
                    let others = Vec::from_iter(cards.into_iter().filter(|card| !held_before.contains(&card.id)));
                    for card in self.used_by_tenant(&others).await {
                        self.report_trespass(card, &mut named).await;
                    }
                }
                Ok(Err(_)) if asked.elapsed() < SHORTEST_PAUSE => {}
                // A tool that hangs would leave one more process each time.
                _ => return,
            }
        }
    }

    fn report_use(&self, cards: &[Card], period: Duration) {
        let held = self.held.lock().unwrap().clone();
        let own = cards.iter().filter(|card| held.contains(&card.id) && self.pool.is_listed_by_tool(card.id));
        let (in_use, idle): (Vec<_>, Vec<_>) = own.cloned().partition(Card::is_working);
        self.tenant.run.events.send(Event::CardsSampled { in_use: ids(&in_use), idle: ids(&idle), period });
    }

    /// Those of `cards` that have a process with the run's mark.
    async fn used_by_tenant(&self, cards: &[Card]) -> Vec<CardId> {
        let users =
            Vec::from_iter(cards.iter().flat_map(|card| card.processes.iter().map(|process| (card.id, process))));
        if users.is_empty() {
            return Vec::new();
        }
        let program = Program::new().list("processes", users.iter().map(|(_, process)| process.to_string()));
        let limits =
            self.shell.ask_in_time("a look at processes", program.then(scripts::SHOW_LIMITS)).await.unwrap_or_default();
        let own = users.iter().zip(limits.lines()).filter(|(_, limits)| self.tenant.mark.is_innermost_in(limits));
        own.map(|((card, _), _)| *card).collect()
    }

    /// `named` are the cards that have had their warning.
    async fn report_trespass(&self, card: CardId, named: &mut Vec<CardId>) {
        let Some(ticket) = self.ticket.upgrade() else { return };
        let run = &self.tenant.run;
        match ticket.holder_of(card).await {
            Some(holder) if holder == run.id => {}
            Some(holder) => {
                if board::tell(&holder, Message::Intruded).await != Ok(true) {
                    for backend in run.cleanup.connections() {
                        backend.tell(&holder, Message::Intruded).await.ok();
                    }
                }
                self.tenant.loss.declare(Outcome::failed(format!(
                    "a process of this run used card {card}, which run {holder} holds"
                )));
            }
            None if named.contains(&card) => {}
            None => {
                named.push(card);
                run.events.warn(format!("a process of this run uses card {card}, which the run has not leased"));
            }
        }
    }
}
