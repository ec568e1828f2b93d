//! Holds an agent back while runs wait for the machine's cards.
//!
//! GitHub's `timeout-minutes` counts from when an agent takes a job. While none does, the job waits at GitHub for free.

use std::{io::Write, time::Duration};

use tokio::time::{sleep, timeout};

use crate::{
    cards::queue::Place,
    machine::{Machine, TurnView, Visit},
    run::board,
    wrap::settings::WrapSettings,
};

const POLL: Duration = Duration::from_millis(500);

/// An engine that cannot be asked holds nobody back. The job will tell what is wrong with it.
pub async fn until_nobody_waits(settings: &WrapSettings) {
    let WrapSettings { config, environment, endpoint, .. } = settings;
    let machine = match endpoint.is_loopback() {
        true => Machine::local(Some(endpoint.clone()), config, environment, None),
        // It makes nothing there, so it need not be closed.
        false => match Visit::to(&settings.runner.config.kind, config, environment).await {
            Ok(Some(visit)) => visit.machine,
            _ => return,
        },
    };
    let mut is_told = false;
    while let Ok(Some(run)) = timeout(config.limits.idle, first_waiter(&machine, settings)).await {
        if !std::mem::replace(&mut is_told, true) {
            writeln!(std::io::stderr(), "jobrun: the agent starts when no run waits for this machine; run {run} does")
                .ok();
        }
        sleep(POLL.mul_f32(0.5 + fastrand::f32())).await;
    }
}

async fn first_waiter(machine: &Machine, settings: &WrapSettings) -> Option<String> {
    for kind in settings.config.kinds.iter() {
        let mut tickets = machine.tickets(kind).await.ok()?.into_iter();
        if let Some(ticket) = tickets.find(|ticket| matches!(ticket.place, Place::Waiting(_) | Place::Gate)) {
            return Some(ticket.info.run);
        }
    }
    TurnView::new("", board::notices().await.ok()?).first_waiter()
}
