//! The queue on a fake ledger, with paused time.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{
    fake::FakeBoard,
    holder::HeldTicket,
    ledger::{JointTicket, Ledger},
    request::LeaseRequest,
    terms::LeaseTerms,
    ticket::{Hold, Place, Priority, Ticket, TicketInfo},
    view::QueueView,
};
use crate::{
    base::Secrets,
    cards::{
        card::{Card, CardId, Count},
        kind::Kinds,
        layout::Layout,
    },
    model::{Events, FOR_EVER, Fault, Loss},
};

const CARDS: u32 = 4;
const HOUR: Duration = Duration::from_secs(3600);

/// A run that asks for cards.
#[derive(Clone)]
pub struct Asker {
    pub run: String,
    pub count: Count,
    pub wait: Duration,
    pub timeout: Option<Duration>,
    pub priority: Priority,
    pub blocks: &'static [usize],
    /// The cards that it has already.
    pub holds: Vec<CardId>,
    /// From the start of its lease.
    pub killed_after: Duration,
    pub loss: Loss,
}

impl Asker {
    pub fn of(count: Count) -> Self {
        Self {
            run: format!("{:x}", fastrand::u64(..)),
            count,
            wait: 48 * HOUR,
            timeout: None,
            priority: Priority::Normal,
            blocks: &[],
            holds: Vec::new(),
            killed_after: FOR_EVER,
            loss: Loss::default(),
        }
    }

    pub async fn acquire(self, board: &FakeBoard) -> Result<HeldTicket, Fault> {
        self.acquire_in(board, vec![Arc::new(board.ledger())]).await
    }

    pub async fn acquire_in(self, board: &FakeBoard, ledgers: Vec<Arc<dyn Ledger>>) -> Result<HeldTicket, Fault> {
        let Self { run, count, wait, timeout, priority, blocks, holds, killed_after, loss } = self;
        let pool = &mut board.pool(Kinds::default().find("cuda").unwrap()).await;
        pool.layout = Layout::with_blocks(blocks);
        pool.leave_out_own_cards(&holds);
        let events = &Events::ignored(Secrets::default());
        let terms =
            &LeaseTerms { demand: count.into(), longest_hold: timeout, priority, wait, ..LeaseTerms::default() };
        let ticket = JointTicket::new(ledgers, terms.ticket_info(&run, "a test", pool));
        let (_, hold) = LeaseRequest { ticket: &ticket, pool, shell: board, terms, events }.acquire().await?;
        Ok(HeldTicket::new(ticket, hold, tokio::sync::watch::channel(Instant::now() + killed_after).1, loss))
    }
}

async fn acquire(board: &FakeBoard, run: &str, count: Count, wait: Duration) -> Result<HeldTicket, Fault> {
    Asker { run: run.into(), wait, ..Asker::of(count) }.acquire(board).await
}

fn holding(cards: &[CardId]) -> Place {
    Place::Holding(Hold::new(cards.to_vec(), None))
}

/// A run that comes at this second and keeps its cards for `holds` seconds. Gives the second at which it got them.
async fn visit(board: &FakeBoard, arrives: u64, asker: Asker, holds: u64) -> u64 {
    let began = Instant::now();
    sleep(Duration::from_secs(arrives)).await;
    let ticket = asker.acquire(board).await.unwrap();
    let got = began.elapsed().as_secs();
    sleep(Duration::from_secs(holds)).await;
    ticket.close().await;
    got
}

fn cards(count: usize) -> Asker {
    Asker::of(Count::Exactly(count))
}

#[test]
fn a_name_says_its_place_to_its_own_kind_alone() {
    for place in
        [Place::Waiting(7), Place::Gate, holding(&[0, 12]), Place::Holding(Hold::new(vec![3], Some(Timestamp::now())))]
    {
        assert_eq!(Place::parse(&place.name("x.pu", "tag"), "x.pu").as_ref(), Some(&place));
        assert_eq!(Place::parse(&place.name("x.pu", "tag"), "pu"), None);
    }
}

#[test]
fn only_holders_and_earlier_waiters_for_the_same_cards_are_in_the_way() {
    let ticket = |place, pool: &[CardId]| Ticket {
        place,
        info: TicketInfo { run: "other".into(), pool: pool.to_vec(), ..Default::default() },
    };
    let tickets = [
        ticket(holding(&[0]), &[]),
        ticket(Place::Waiting(1), &[2, 9]),
        ticket(Place::Waiting(2), &[8, 9]),
        ticket(Place::Waiting(6), &[3]),
    ];
    let QueueView { held, ahead, .. } =
        QueueView::new(&tickets, 5, &TicketInfo { pool: vec![0, 1, 2, 3], ..Default::default() });
    assert_eq!((held, ahead), (vec![(0, None)], 1));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_runs_out_of_time_names_the_holder_and_leaves_the_queue() {
    let board = FakeBoard::new(CARDS, 0);
    let _first = acquire(&board, "first", Count::Exactly(3), HOUR).await.unwrap();
    let fault = acquire(&board, "second", Count::Exactly(2), Duration::from_secs(60)).await.err().unwrap();
    assert_eq!(fault.reason, "2 of the cuda cards did not become free within 1m: run first (a test) holds cards 0,1,2");
    assert_eq!(board.places(), [holding(&[0, 1, 2])]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_wants_all_waits_a_moment_for_a_busy_card_and_then_goes_without() {
    for (busy_seconds, expected) in [(2, vec![0, 1, 2, 3]), (60, vec![0, 2, 3])] {
        let board = FakeBoard::new(CARDS, 0);
        board.change_card(1, |card| card.busy = Some("a process is using it".into()));
        let (cards, ()) = tokio::join!(acquire(&board, "run", Count::All, HOUR), async {
            sleep(Duration::from_secs(busy_seconds)).await;
            board.change_card(1, |card| card.busy = None);
        });
        assert_eq!(cards.unwrap().hold().cards, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspended_waiter_holds_the_others_up_only_for_a_while() {
    let board = FakeBoard::new(CARDS, 0);
    let holder = acquire(&board, "holder", Count::All, HOUR).await.unwrap();
    let mut waiting = std::pin::pin!(acquire(&board, "suspended", Count::All, HOUR));
    // From here on nothing polls it.
    assert!(tokio::time::timeout(Duration::from_secs(5), &mut waiting).await.is_err());
    holder.close().await;
    assert_eq!(acquire(&board, "next", Count::Exactly(1), Duration::from_secs(20)).await.unwrap().hold().cards, [0]);
}

#[tokio::test(start_paused = true)]
async fn priority_counts_for_an_hour_of_waiting() {
    let with = |priority| Asker { priority, ..cards(4) };
    // The turns of the low, the normal and the high one.
    for (high_arrives, expected) in [(20, [2, 1, 0]), (3700, [2, 0, 1])] {
        let board = FakeBoard::new(CARDS, 0);
        let (_, low, normal, high) = tokio::join!(
            visit(&board, 0, cards(4), 4000),
            visit(&board, 5, with(Priority::Low), 100),
            visit(&board, 10, with(Priority::Normal), 100),
            visit(&board, high_arrives, with(Priority::High), 100),
        );
        assert_eq!([low, normal, high].map(|second| (second - 4000) / 100), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_a_foreign_process_or_a_drain_blocks_keeps_no_card_idle_and_keeps_its_place() {
    let blocks: [fn(&mut Card); 2] =
        [|card| card.busy = Some("a process is using it".into()), |card| card.drained = Some("drained".into())];
    for block in blocks {
        let board = FakeBoard::new(CARDS, 0);
        board.change_card(3, block);
        let (first, second, last, ()) = tokio::join!(
            visit(&board, 0, cards(4), 10),
            visit(&board, 10, cards(2), 600),
            visit(&board, 400, cards(1), 10),
            async {
                sleep(Duration::from_secs(300)).await;
                board.change_card(3, |card| *card = Card::numbered(3));
            }
        );
        assert!(second < 15 && (610..620).contains(&first) && last > first, "{first} {second} {last}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_card_that_looks_busy_just_after_its_holder_costs_the_first_waiter_nothing() {
    let board = FakeBoard::new(CARDS, 0);
    let (_, first, second, ()) = tokio::join!(
        visit(&board, 0, cards(4), 60),
        visit(&board, 5, cards(4), 60),
        visit(&board, 9, cards(1), 600),
        async {
            sleep(Duration::from_secs(30)).await;
            board.change_card(0, |card| card.busy = Some("9000 MiB of it are in use".into()));
            sleep(Duration::from_secs(32)).await;
            board.change_card(0, |card| card.busy = None);
        }
    );
    assert!(first < 65 && second > 120, "{first} {second}");
}

#[tokio::test(start_paused = true)]
async fn cards_that_come_free_together_are_handed_out_together_however_slow_the_tool() {
    let board = FakeBoard::new(8, 0);
    board.slow_tool_down(Duration::from_secs(2));
    let waiters = join_all((10..18).map(|second| visit(&board, second, cards(1), 600)));
    let (got, waiters) = tokio::join!(visit(&board, 0, cards(8), 60), waiters);
    assert!(waiters.iter().all(|second| *second <= got + 60 + 5), "{got} {waiters:?}");
}

#[tokio::test(start_paused = true)]
async fn a_job_for_which_no_legal_set_is_healthy_faults_at_once() {
    let board = FakeBoard::new(CARDS, 0);
    for id in [0, 3] {
        board.change_card(id, |card| card.unhealthy = Some("it is lost".into()));
    }
    let fault = Asker { blocks: &[2], ..cards(2) }.acquire(&board).await.err().unwrap();
    assert!(fault.reason.contains("but no 2 of them can work together: they come in blocks of 2"), "{fault}");
}

#[tokio::test(start_paused = true)]
async fn a_guest_waits_while_it_cannot_read_a_ledger() {
    let (engine, board) = (FakeBoard::new(CARDS, 0), FakeBoard::new(CARDS, 1).into_directory());
    let as_guest = |wait| {
        let mut guest = engine.ledger();
        guest.is_guest = true;
        Asker { wait, ..cards(1) }.acquire_in(&board, vec![Arc::new(guest), Arc::new(board.ledger())])
    };
    engine.set_trouble(1.0);
    let fault = as_guest(Duration::from_secs(60)).await.err().unwrap();
    assert!(fault.reason.contains("jobrun cannot tell which cards are free"), "{fault}");
    let (ticket, ()) = tokio::join!(as_guest(HOUR), async {
        sleep(Duration::from_secs(60)).await;
        engine.set_trouble(0.0);
    });
    assert_eq!([engine.places(), board.places()], [[holding(&[0])], [holding(&[0])]]);
    drop(ticket);
}

#[tokio::test(start_paused = true)]
async fn a_holder_whose_cards_were_taken_while_its_ticket_was_gone_is_told() {
    let board = FakeBoard::new(CARDS, 0);
    let (first, mut ledger) = (cards(4), board.ledger());
    let loss = first.loss.clone();
    ledger.suspended = Some(Instant::now() + Duration::from_secs(5)..Instant::now() + Duration::from_secs(20));
    let _first = first.acquire_in(&board, vec![Arc::new(ledger)]).await.unwrap();
    sleep(Duration::from_secs(6)).await;
    board.remove_all_tickets();
    let _second = acquire(&board, "second", Count::Exactly(1), HOUR).await.unwrap();
    let outcome = tokio::time::timeout(HOUR, loss.heard()).await.unwrap();
    assert_eq!(outcome.reason(), Some("its ticket was removed, and run second has taken card 0"));
}

#[tokio::test(start_paused = true)]
async fn of_two_holders_that_wait_for_each_other_the_later_one_gives_up() {
    let board = FakeBoard::new(CARDS, 0);
    let two_then_one = async |run: &str, pause| {
        let first = acquire(&board, run, Count::Exactly(2), HOUR).await.unwrap();
        sleep(Duration::from_secs(pause)).await;
        let more = Asker { run: run.into(), holds: first.hold().cards, ..cards(1) }.acquire(&board).await;
        more.map(drop).map_err(|fault| fault.reason)
    };
    let began = Instant::now();
    let (early, late) = tokio::join!(two_then_one("early", 10), two_then_one("late", 20));
    assert_eq!(early, Ok(()));
    assert!(late.unwrap_err().contains("and so does run early"));
    assert!(began.elapsed() < Duration::from_secs(30));
}
