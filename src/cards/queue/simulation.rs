//! Random runs on the real queue, with fake ledgers and paused time.
//!
//! Calls fail, hang or lose their reply. Tickets vanish. Runs are suspended and killed, and holders ask for more.
//! `PROPTEST_CASES` sets the number of cases.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::{OptionFuture, join_all};
use proptest::{option, prelude::*, sample::select};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    fake::{FakeBoard, INJECTED},
    ledger::Ledger,
    tests::Asker,
};
use crate::{
    base::testing::seeded,
    cards::card::{CardId, Count},
    model::{FOR_EVER, Fault},
};

const CARDS: u32 = 4;
/// Longer than all runs together can take, so a run that waits this long waits for nothing.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Times are in milliseconds.
#[derive(Debug, Clone)]
struct Case {
    clients: Vec<Client>,
    /// The share of the engine's calls that go wrong.
    trouble: f64,
    /// When all tickets vanish from one ledger.
    emptied: Option<(u64, Where)>,
    seed: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Where {
    Engine,
    Board,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Runner {
    /// It sees only the engine.
    Remote,
    Docker,
    /// It is a guest on the engine.
    Host,
    HostWithoutEngine,
}

#[derive(Debug, Clone)]
struct Client {
    runner: Runner,
    arrival: u64,
    count: Count,
    holds_for: u64,
    /// It then asks for this many more, and keeps its first cards meanwhile.
    more: Option<usize>,
    /// Counted from its arrival, so that the run may be waiting, in the gate or holding.
    killed_after: Option<u64>,
    /// From when after its arrival, and for how long.
    suspended: Option<(u64, u64)>,
    /// Whether its timeout lets others pass, and lets it pass them.
    has_timeout: bool,
}

#[derive(Debug)]
struct Use {
    client: usize,
    cards: Vec<CardId>,
    start: Instant,
    end: Instant,
}

fn client(runners: &'static [Runner], is_calm: bool) -> impl Strategy<Value = Client> {
    let count = prop_oneof![Just(Count::All), (1..=3usize).prop_map(Count::Exactly)];
    // Many arrive at the same moment, and race for a number and for the gate.
    let arrival = prop_oneof![0..100u64, 0..10_000u64];
    let soon = || prop_oneof![0..600u64, 0..8000u64];
    let oddities = (option::weighted(0.3, 1..=2usize), option::weighted(0.3, (soon(), 1000..60_000u64)));
    (select(runners), arrival, count, 1..6000u64, option::weighted(0.3, soon()), any::<bool>(), oddities).prop_map(
        move |(runner, arrival, count, holds_for, killed_after, has_timeout, (more, suspended))| Client {
            more: more.filter(|_| !is_calm && matches!(count, Count::Exactly(..=2))),
            suspended: suspended.filter(|_| !is_calm),
            runner,
            arrival,
            count,
            holds_for,
            killed_after,
            has_timeout,
        },
    )
}

fn cases(is_calm: bool) -> impl Strategy<Value = Case> {
    use Runner::{Docker, Host, HostWithoutEngine, Remote};

    // Each machine has its runners, and the ledgers that can be emptied while every run is still seen in the other.
    let machines: &[(&[Runner], &[Where])] = &[
        (&[Remote, Docker, Host], &[Where::Board]),
        (&[Docker, Host], &[Where::Engine, Where::Board]),
        (&[HostWithoutEngine], &[Where::Board]),
    ];
    select(machines.to_vec()).prop_flat_map(move |(runners, ledgers)| {
        let clients = proptest::collection::vec(client(runners, is_calm), 2..14);
        let emptied = option::of((0..15_000u64, select(ledgers)));
        (clients, select(vec![0.0, 0.02, 0.1]), emptied, any::<u64>()).prop_map(
            move |(mut clients, trouble, emptied, seed)| {
                // A suspended holder cannot put its only ticket back.
                if emptied.is_some() && runners == [HostWithoutEngine] {
                    clients.iter_mut().for_each(|client| client.suspended = None);
                }
                Case {
                    clients,
                    trouble: if is_calm { 0.0 } else { trouble },
                    emptied: emptied.filter(|_| !is_calm),
                    seed,
                }
            },
        )
    })
}

struct World {
    engine: FakeBoard,
    board: FakeBoard,
    uses: Mutex<Vec<Use>>,
}

impl World {
    fn ledgers(&self, client: &Client, arrival: Instant) -> Vec<Arc<dyn Ledger>> {
        let mut ledgers = [self.engine.ledger(), self.board.ledger()];
        ledgers[0].is_guest = client.runner == Runner::Host;
        for ledger in &mut ledgers {
            ledger.suspended = client.suspended.map(|(from, time)| arrival + ms(from)..arrival + ms(from + time));
        }
        let used = match client.runner {
            Runner::Remote => &ledgers[..1],
            Runner::Docker | Runner::Host => &ledgers[..],
            Runner::HostWithoutEngine => &ledgers[1..],
        };
        used.iter().map(|ledger| Arc::new(ledger.clone()) as _).collect()
    }

    /// Gives why the run did not get its cards, if it did not.
    async fn live(&self, index: usize, client: &Client) -> Option<String> {
        sleep(ms(client.arrival)).await;
        let arrival = Instant::now();
        let asker = Asker {
            run: index.to_string(),
            wait: LONGEST_WAIT,
            timeout: (client.has_timeout && client.more.is_none()).then(|| ms(client.holds_for + 1000)),
            killed_after: if client.more.is_none() { ms(client.holds_for + 6000) } else { FOR_EVER },
            blocks: &[2],
            ..Asker::of(client.count)
        };
        let mut held = Vec::new();
        let working = async {
            let mut take = async |asker: Asker| {
                let ticket = asker.acquire_in(&self.board, self.ledgers(client, arrival)).await?;
                let cards = ticket.hold().cards;
                held.push((ticket, Instant::now()));
                sleep(ms(client.holds_for)).await;
                Ok::<_, Fault>(cards)
            };
            let holds = take(asker.clone()).await?;
            if let Some(more) = client.more {
                take(Asker { count: Count::Exactly(more), holds, blocks: &[], ..asker.clone() }).await?;
            }
            Ok::<_, Fault>(())
        };
        let ended = tokio::select! {
            biased;
            ended = working => Some(ended),
            Some(()) = OptionFuture::from(client.killed_after.map(|time| sleep_until(arrival + ms(time)))) => None,
        };
        assert!(!asker.loss.is_declared(), "run {index} has lost its cards");
        let uses = held.iter().map(|(ticket, start)| Use {
            client: index,
            cards: ticket.hold().cards,
            start: *start,
            end: Instant::now(),
        });
        self.uses.lock().unwrap().extend(uses);
        let ended = ended?;
        join_all(held.iter().map(|(ticket, _)| ticket.close())).await;
        ended.err().map(|fault| fault.reason)
    }
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Gives each use of cards in the order that they began, and each client's fault.
fn simulate(case: &Case) -> (Vec<Use>, Vec<Option<String>>) {
    fastrand::seed(case.seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let engine = FakeBoard::new(CARDS, case.seed);
        engine.set_trouble(case.trouble);
        let world = World { engine, board: FakeBoard::new(CARDS, !case.seed).into_directory(), uses: Mutex::default() };
        let emptying = async {
            if let Some((time, ledger)) = case.emptied {
                sleep(ms(time)).await;
                if ledger == Where::Engine { &world.engine } else { &world.board }.remove_all_tickets();
            }
        };
        let lives = join_all(case.clients.iter().enumerate().map(|(index, client)| world.live(index, client)));
        let (faults, ()) = tokio::join!(lives, emptying);
        sleep(ms(1)).await;
        assert_eq!([world.engine.places(), world.board.places()], [[], []]);
        let mut uses = world.uses.into_inner().unwrap();
        uses.sort_by_key(|one| one.start);
        (uses, faults)
    })
}

fn pairs_that_share_a_card(uses: &[Use]) -> impl Iterator<Item = (&Use, &Use)> {
    let pairs = uses
        .iter()
        .enumerate()
        .flat_map(|(index, earlier)| uses[index + 1..].iter().map(move |later| (earlier, later)));
    pairs.filter(|(earlier, later)| earlier.cards.iter().any(|card| later.cards.contains(card)))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_card_has_two_holders_and_nobody_waits_for_nothing(case in cases(false)) {
        let (uses, faults) = simulate(&case);
        for (earlier, later) in pairs_that_share_a_card(&uses) {
            prop_assert!(earlier.end <= later.start, "{earlier:?} overlaps {later:?}");
        }
        let wanting_more = case.clients.iter().filter(|client| client.more.is_some()).count();
        for (client, fault) in case.clients.iter().zip(faults) {
            let Some(fault) = fault else { continue };
            let is_own_engines = fault == INJECTED && client.runner != Runner::Host;
            let is_in_cycle = fault.contains("would wait for the other") && client.more.is_some() && wanting_more > 1;
            prop_assert!(is_own_engines || is_in_cycle, "{client:?}: {fault}");
        }
    }

    #[test]
    fn on_a_calm_machine_each_run_gets_its_cards_in_its_turn(case in cases(true)) {
        let (uses, _) = simulate(&case);
        let clients = &case.clients;
        for (index, client) in clients.iter().enumerate().filter(|(_, client)| client.killed_after.is_none()) {
            let wanted = if client.count == Count::All { CARDS as usize } else { client.count.least() };
            prop_assert!(uses.iter().any(|one| one.client == index && one.cards.len() == wanted), "{index} got no cards");
        }
        for (earlier, later) in pairs_that_share_a_card(&uses) {
            prop_assert!(earlier.end <= later.start, "{earlier:?} overlaps {later:?}");
            // Runs that arrive close together may get their numbers in any order.
            let has_overtaken = clients[earlier.client].arrival > clients[later.client].arrival + 1500;
            // Without timeouts, nothing shows that passing does no harm.
            let may_overtake = clients.iter().any(|client| client.has_timeout);
            prop_assert!(may_overtake || !has_overtaken, "{earlier:?} overtook {later:?}");
        }
    }
}
