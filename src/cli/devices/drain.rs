//! `jobrun devices drain` and `undrain`.

use std::sync::Arc;

use futures::future::join_all;

use crate::{
    base::{Environment, Invalid},
    cards::{CardId, CardPool, Drain, Kind, named},
    cli::fleet::endpoint_of,
    cli::output::{print_error, print_line},
    engine::{Endpoint, Engine},
    machine::Visit,
    model::{EXIT_FAULT, Fault},
    spec::config::{Config, NamedRunner, RunnerKind},
};

#[derive(clap::Args)]
pub struct Target {
    /// The cards, such as cuda:2,3 or cuda:all
    #[arg(value_name = "KIND:ID[,ID]|KIND:all")]
    cards: String,
    /// The runner that has them; it is needed only if the config has several machines
    #[arg(long = "runner", value_name = "NAME", value_delimiter = ',')]
    runners: Vec<String>,
}

pub enum Change {
    Drain { reason: Option<String> },
    Undrain,
}

enum Cards {
    /// Every card of the kind that the machine has or will have, whichever runner lists it.
    All,
    Ids(Vec<CardId>),
}

/// `more_runners` are those that were named before the word `drain`.
pub async fn execute(
    target: &Target,
    change: &Change,
    more_runners: &[String],
    config: &Config,
    environment: &Environment,
) -> Result<u8, Invalid> {
    let (kind, cards) = parse(&target.cards, config)?;
    let runners = runners(&[more_runners, &target.runners].concat(), config, environment).await?;
    let change_on = async |runner: &NamedRunner| match Visit::to(&runner.config.kind, config, environment).await {
        Ok(Some(visit)) => Changer { visit, runner, kind, cards: &cards }.apply(change, environment).await,
        Ok(None) => {
            let error = Invalid::new(format!("the runner {} is a cluster, which gives out its own cards", runner.name));
            Err(error.help("`kubectl cordon` takes a node out of service"))
        }
        Err(fault) => Ok(Err(fault)),
    };
    let outcomes = join_all(runners.iter().map(change_on)).await;

    let which = match &cards {
        Cards::All => format!("all {} cards", kind.name),
        Cards::Ids(ids) => format!("{} {}", kind.name, named(ids)),
    };
    let state = if matches!(change, Change::Undrain) { "in service" } else { "drained" };
    let mut code = Ok(0);
    for (runner, outcome) in runners.iter().zip(outcomes) {
        match outcome {
            Ok(Ok(())) => print_line(format!("{}: {which}: {state}", runner.name)),
            Ok(Err(fault)) => {
                print_error(format!("{}: {fault}", runner.name));
                code = code.and(Ok(EXIT_FAULT));
            }
            Err(invalid) => code = code.and(Err(invalid)),
        }
    }
    code
}

fn parse<'a>(text: &str, config: &'a Config) -> Result<(&'a Arc<Kind>, Cards), Invalid> {
    let wrong = || {
        Invalid::new(format!("`{text}` does not name cards")).help("write KIND:ID[,ID], such as cuda:2,3, or KIND:all")
    };
    let (kind, cards) = text.split_once(':').ok_or_else(wrong)?;
    let id = |word: &str| word.trim().parse().ok().filter(|id| *id != Drain::ALL_CARDS);
    let cards = if cards.trim().eq_ignore_ascii_case("all") {
        Cards::All
    } else {
        Cards::Ids(cards.split(',').map(id).collect::<Option<_>>().ok_or_else(wrong)?)
    };
    Ok((config.kinds.find(kind.trim())?, cards))
}

/// Card 3 of one machine has nothing to do with card 3 of another, so with several the caller must choose.
async fn runners(wanted: &[String], config: &Config, environment: &Environment) -> Result<Vec<NamedRunner>, Invalid> {
    let mut runners = config.runners(wanted)?;
    if !wanted.is_empty() || runners.len() == 1 {
        return Ok(runners);
    }
    runners.retain(|runner| !matches!(runner.config.kind, RunnerKind::Kubernetes(_)));
    let mut engines = Vec::from_iter(runners.iter().filter_map(|runner| endpoint_of(runner, environment)));
    engines.dedup();
    let is_elsewhere = async |endpoint: &Endpoint| {
        // An address on this machine may be a tunnel to another.
        let connecting = Engine::connect(endpoint.clone(), config.limits.idle, environment);
        !endpoint.is_loopback()
            || engines.len() > 1 && connecting.await.is_ok_and(|engine| !engine.is_on_this_machine())
    };
    if runners.is_empty() || runners.len() > 1 && join_all(engines.iter().map(is_elsewhere)).await.contains(&true) {
        return Err(Invalid::new("the config has several machines").help("say with --runner which one has these cards"));
    }
    Ok(runners)
}

struct Changer<'a> {
    visit: Visit,
    runner: &'a NamedRunner,
    kind: &'a Arc<Kind>,
    cards: &'a Cards,
}

impl Changer<'_> {
    /// The outer error is the caller's, and the inner one the machine's.
    async fn apply(self, change: &Change, environment: &Environment) -> Result<Result<(), Fault>, Invalid> {
        let changed = match change {
            Change::Drain { reason } => {
                let drain = Drain::new(self.kind, Drain::ALL_CARDS, reason.clone(), environment.account.to_string());
                match self.cards {
                    Cards::All => Ok(self.drain_all(&drain).await),
                    Cards::Ids(ids) => match self.check_cards_exist(ids).await {
                        Ok(()) => Ok(self.drain_each(ids, &drain).await),
                        Err(invalid) => Err(invalid),
                    },
                }
            }
            Change::Undrain => Ok(self.undrain().await),
        };
        let closed = self.visit.close().await;
        Ok(changed?.and(closed))
    }

    fn listed(&self) -> Option<Vec<CardId>> {
        self.runner.config.listed(&self.kind.name)
    }

    /// A broken card may stop the vendor's tool, and must still be drained. So a failure is no error.
    async fn pool(&self) -> Option<CardPool> {
        CardPool::find(self.kind, self.listed().as_deref(), &*self.visit.machine.shell).await.ok()
    }

    async fn check_cards_exist(&self, ids: &[CardId]) -> Result<(), Invalid> {
        let Some(pool) = self.pool().await else { return Ok(()) };
        let Some(id) = ids.iter().find(|id| !pool.may_have(**id)) else { return Ok(()) };
        let error = Invalid::new(format!("the runner {} has no {} card {id}", self.runner.name, self.kind.name));
        Err(error.help("`jobrun devices` shows its cards"))
    }

    async fn drain_all(&self, drain: &Drain) -> Result<(), Fault> {
        self.visit.machine.drain(drain).await?;
        if self.pool().await.is_none_or(|pool| pool.is_absent()) {
            let (runner, kind) = (&self.runner.name, &self.kind.name);
            print_error(format!("warning: {runner} shows no {kind} card now; the drain holds for those that appear"));
        }
        Ok(())
    }

    async fn drain_each(&self, ids: &[CardId], drain: &Drain) -> Result<(), Fault> {
        for &card in ids {
            self.visit.machine.drain(&Drain { card, ..drain.clone() }).await?;
        }
        Ok(())
    }

    async fn undrain(&self) -> Result<(), Fault> {
        let machine = &self.visit.machine;
        for mut drain in machine.drains().await?.into_iter().filter(|drain| drain.is_of(self.kind)) {
            match self.cards {
                Cards::Ids(ids) if drain.card == Drain::ALL_CARDS => {
                    drain.except.retain(|id| !ids.contains(id));
                    drain.except.extend(ids);
                    machine.drain(&drain).await?;
                }
                Cards::Ids(ids) if !ids.contains(&drain.card) => {}
                Cards::Ids(_) | Cards::All => machine.undrain(&drain).await?,
            }
        }
        Ok(())
    }
}
