//! Who has or wants which turn, read from the board.

use ipnet::IpNet;
use jiff::Timestamp;

use crate::{
    cards::{
        CardId,
        queue::{Place, TicketInfo},
    },
    run::board::{SeenNotice, TurnInfo},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    Waiting,
    Holding,
    /// Beside any number of other runs.
    Using,
}

impl Stage {
    /// For the notice. A dead run's stays until its containers are gone if that is a holder's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "jobrun-turn.wait",
            Self::Holding => "jobrun-hold.turn",
            Self::Using => "jobrun-hold.use",
        }
    }
}

struct Claim {
    run: String,
    stage: Stage,
    info: TurnInfo,
}

/// A ticket in the queue for cards.
struct CardClaim {
    kind: String,
    place: Place,
    info: TicketInfo,
}

#[derive(Default)]
pub struct TurnView {
    /// The run that looks.
    run: String,
    claims: Vec<Claim>,
    tickets: Vec<CardClaim>,
    pub has_dead_holder: bool,
}

fn clash<'a>(ours: &[String], theirs: &'a [String]) -> Option<&'a String> {
    let subnet = |thing: &str| thing.strip_prefix("subnet ")?.parse::<IpNet>().ok();
    let covers = |wide: &str, other: &str| {
        wide == other
            || wide.strip_suffix('*').is_some_and(|start| other.starts_with(start))
            || subnet(wide).zip(subnet(other)).is_some_and(|(wide, other)| wide.contains(&other))
    };
    theirs.iter().find(|their| ours.iter().any(|our| covers(our, their) || covers(their, our)))
}

impl TurnView {
    pub fn new(run: &str, notices: Vec<SeenNotice>) -> Self {
        let mut view = Self { run: run.into(), ..Self::default() };
        for SeenNotice { notice, name, is_alive, .. } in notices {
            if !is_alive && !Place::is_holders(&name) {
                continue;
            }
            let stage = [Stage::Waiting, Stage::Holding, Stage::Using].into_iter().find(|stage| stage.name() == name);
            if let Some((info, stage)) = notice.turn.zip(stage) {
                view.has_dead_holder |= !is_alive;
                view.claims.push(Claim { run: notice.run, stage, info });
            } else if let Some(info) = notice.ticket {
                let kind = name.rsplit('.').next().unwrap_or_default();
                view.tickets.extend(Place::parse(&name, kind).map(|place| CardClaim {
                    kind: kind.into(),
                    place,
                    info,
                }));
            }
        }
        view.claims.sort_by(|a, b| (a.info.since, &a.run).cmp(&(b.info.since, &b.run)));
        view
    }

    fn of_others(&self, stage: Stage) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(move |claim| claim.stage == stage && claim.run != self.run)
    }

    /// Since when other runs have held or used this thing. None if none does.
    pub fn used_since(&self, thing: &str) -> Option<Timestamp> {
        let claims = self.of_others(Stage::Holding).chain(self.of_others(Stage::Using));
        claims.filter(|claim| claim.info.things.iter().any(|its| its == thing)).map(|claim| claim.info.since).min()
    }

    /// For a person, if another run has any of these things.
    pub fn holder_of(&self, things: &[String]) -> Option<String> {
        self.of_others(Stage::Holding).find_map(|Claim { run, info, .. }| {
            Some(format!("run {run} ({}) has {}", info.about, clash(things, &info.things)?))
        })
    }

    /// For a person, if any other run waits for a turn.
    pub fn first_waiter(&self) -> Option<String> {
        self.of_others(Stage::Waiting).next().map(|claim| claim.run.clone())
    }

    /// For a person, what keeps our run from this turn. One that holds something must not wait behind those who need that.
    pub fn obstacle(&self, wanted: &TurnInfo) -> Option<String> {
        self.holder_of(&wanted.things).or_else(|| {
            let is_holder = self.holds_anything(&self.run);
            let is_ahead = |claim: &&Claim| !is_holder && (claim.info.since, &claim.run) < (wanted.since, &self.run);
            self.of_others(Stage::Waiting).filter(is_ahead).find_map(|Claim { run, info, .. }| {
                Some(format!("run {run} ({}) is ahead for {}", info.about, clash(&wanted.things, &info.things)?))
            })
        })
    }

    fn holds_anything(&self, run: &str) -> bool {
        self.claims.iter().any(|claim| claim.run == run && claim.stage == Stage::Holding)
            || self.tickets.iter().any(|ticket| ticket.info.run == run && matches!(ticket.place, Place::Holding(_)))
    }

    /// Whether our run can never be served, and has a turn that another such run waits for.
    pub fn is_in_the_way(&self) -> bool {
        let stuck = self.stuck();
        let mut own = self.claims.iter().filter(|claim| claim.run == self.run && claim.stage == Stage::Holding);
        let is_awaited = |own: &Claim| {
            self.of_others(Stage::Waiting).any(|other| clash(&own.info.things, &other.info.things).is_some())
        };
        stuck.contains(&self.run.as_str()) && own.any(is_awaited)
    }

    /// Of the runs in a cycle, the last to ask for a turn gives up.
    pub fn must_give_up(&self) -> bool {
        let stuck = self.stuck();
        let is_in_cycle = |claim: &&Claim| {
            let others = Vec::from_iter(stuck.iter().copied().filter(|run| *run != claim.run));
            let is_needed = |run: &&str| self.is_blocked(run, &[&claim.run]) || !self.is_blocked(run, &others);
            claim.stage == Stage::Waiting && stuck.contains(&claim.run.as_str()) && others.iter().any(is_needed)
        };
        self.claims.iter().rfind(is_in_cycle).is_some_and(|claim| claim.run == self.run)
    }

    /// The runs that wait, directly or not, for each other. Any other run ends by itself, and frees what it has.
    fn stuck(&self) -> Vec<&str> {
        let runs = self.claims.iter().map(|claim| &claim.run).chain(self.tickets.iter().map(|ticket| &ticket.info.run));
        let mut stuck = Vec::from_iter(runs.map(String::as_str));
        while let Some(free) = stuck.iter().copied().find(|run| !self.is_blocked(run, &stuck)) {
            stuck.retain(|run| *run != free);
        }
        stuck
    }

    /// Whether `run` waits for something that it cannot get while these runs stay as they are.
    fn is_blocked(&self, run: &str, staying: &[&str]) -> bool {
        let stays = |other: &str| other != run && staying.contains(&other);
        let held = || self.claims.iter().filter(|claim| claim.stage == Stage::Holding && stays(&claim.run));
        let mut wanted = self.claims.iter().filter(|claim| claim.run == run && claim.stage == Stage::Waiting);
        let lacks_cards = |own: &CardClaim| {
            let Place::Waiting(number) = own.place else { return false };
            let others = self.tickets.iter().filter(|other| other.kind == own.kind && stays(&other.info.run));
            let taken = Vec::<CardId>::from_iter(others.flat_map(|other| match &other.place {
                Place::Holding(hold) => hold.cards.clone(),
                // It may have reserved them all.
                Place::Waiting(earlier) if *earlier < number => other.info.pool.clone(),
                _ => Vec::new(),
            }));
            let left = own.info.pool.iter().filter(|id| !taken.contains(id)).count();
            left < own.info.demand.most.unwrap_or(usize::MAX).min(own.info.pool.len())
        };
        wanted.any(|own| held().any(|other| clash(&own.info.things, &other.info.things).is_some()))
            || self.tickets.iter().filter(|ticket| ticket.info.run == run).any(lacks_cards)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cards::{Count, queue::Hold};

    /// Each claim is a run, `has` or `wants`, and a thing. `cards` stands for both of the machine's.
    fn view(run: &str, claims: &[&str]) -> TurnView {
        let mut view = TurnView { run: run.into(), ..TurnView::default() };
        for (index, claim) in claims.iter().enumerate() {
            let [run, verb, thing] = claim.split(' ').collect::<Vec<_>>()[..] else { panic!("{claim}") };
            if thing == "cards" {
                let demand = Count::Exactly(2).into();
                let info = TicketInfo { run: run.into(), pool: vec![0, 1], demand, ..TicketInfo::default() };
                let hold = Place::Holding(Hold::new(vec![0, 1], None));
                let place = if verb == "has" { hold } else { Place::Waiting(index as u64) };
                view.tickets.push(CardClaim { kind: "cuda".into(), place, info });
            } else {
                let stage = if verb == "has" { Stage::Holding } else { Stage::Waiting };
                view.claims.push(Claim { run: run.into(), stage, info: info(thing, index) });
            }
        }
        view
    }

    fn info(thing: &str, second: usize) -> TurnInfo {
        let since = Timestamp::from_second(second as i64).unwrap();
        TurnInfo { things: vec![thing.into()], about: "job".into(), since }
    }

    #[test]
    fn turns_go_in_order_but_a_holder_waits_only_for_holders() {
        let obstacle = |claims: &[&str]| view("b", claims).obstacle(&info("port", 9));
        assert_eq!(obstacle(&["a has port"]).unwrap(), "run a (job) has port");
        assert_eq!(obstacle(&["a has p*"]).unwrap(), "run a (job) has p*");
        assert_eq!(obstacle(&["a wants port"]).unwrap(), "run a (job) is ahead for port");
        assert_eq!(obstacle(&["a wants port", "b has cards"]), None);
        let wide = ["subnet 10.9.0.0/16".to_owned()];
        let clashes = ["subnet 10.9.1.0/24", "subnet 10.8.0.0/24"].map(|ours| clash(&[ours.into()], &wide).is_some());
        assert_eq!(clashes, [true, false]);
        assert_eq!(obstacle(&["a has other", "b has port"]), None);
    }

    #[test]
    fn one_run_of_a_cycle_gives_up_and_none_that_only_waits_behind_it() {
        let losers = |claims: &[&str]| {
            Vec::from_iter(["a", "b", "c"].into_iter().filter(|run| view(run, claims).must_give_up()))
        };
        assert_eq!(losers(&["a has x", "b has y", "a wants y", "b wants x", "c wants x"]), ["b"]);
        assert_eq!(losers(&["a has x", "b has cards", "b wants x", "a wants cards"]), ["b"]);
        assert_eq!(losers(&["a has x", "b has y", "a wants y", "c wants x"]), [""; 0]);
        assert_eq!(losers(&["a has x", "c has cards", "b wants x", "a wants cards"]), [""; 0]);
    }

    #[test]
    fn a_turn_is_in_the_way_only_while_its_run_waits_for_the_cards_of_one_that_wants_it() {
        assert!(view("a", &["a has x", "b has cards", "b wants x", "a wants cards"]).is_in_the_way());
        assert!(!view("a", &["a has x", "c has cards", "b wants x", "a wants cards"]).is_in_the_way());
    }
}
