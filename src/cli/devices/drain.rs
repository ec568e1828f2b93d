//! `jobrun devices drain` and `undrain`.

use std::sync::Arc;

use crate::{
    base::{Environment, Invalid},
    cards::{CardId, Drain, Kind, Pool, named},
    cli::output::{print_error, print_line},
    engine::Endpoint,
    machine::Visit,
    model::{EXIT_FAULT, Fault},
    spec::config::{Config, NamedRunner, RunnerKind},
};

#[derive(clap::Args)]
pub struct Target {
    /// The cards, such as cuda:2,3
    #[arg(value_name = "KIND:ID[,ID]")]
    cards: String,
    /// The runner that has them; it is needed only if the config has several machines
    #[arg(long = "runner", value_name = "NAME", value_delimiter = ',')]
    runners: Vec<String>,
}

pub enum Change {
    Drain { reason: Option<String> },
    Undrain,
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
    let mut code = 0;
    for runner in runners(&[more_runners, &target.runners].concat(), config, environment)? {
        let changed = match Visit::to(&runner.config.kind, config, environment).await {
            Ok(Some(visit)) => {
                Changer { visit, runner: &runner, kind, cards: &cards }.apply(change, environment).await?
            }
            Ok(None) => {
                let error =
                    Invalid::new(format!("the runner {} is a cluster, which gives out its own cards", runner.name));
                return Err(error.help("`kubectl cordon` takes a node out of service"));
            }
            Err(fault) => Err(fault),
        };
        let state = if matches!(change, Change::Undrain) { "in service" } else { "drained" };
        match changed {
            Ok(()) => print_line(format!("{}: {} {}: {state}", runner.name, kind.name, named(&cards))),
            Err(fault) => {
                print_error(format!("{}: {fault}", runner.name));
                code = EXIT_FAULT;
            }
        }
    }
    Ok(code)
}

fn parse<'a>(text: &str, config: &'a Config) -> Result<(&'a Arc<Kind>, Vec<CardId>), Invalid> {
    let wrong = || Invalid::new(format!("`{text}` does not name cards")).help("write KIND:ID[,ID], such as cuda:2,3");
    let (kind, cards) = text.split_once(':').ok_or_else(wrong)?;
    let cards = cards.split(',').map(|id| id.trim().parse().map_err(|_| wrong())).collect::<Result<_, _>>()?;
    Ok((config.kinds.find(kind.trim())?, cards))
}

/// Card 3 of one machine has nothing to do with card 3 of another, so with several the caller must choose.
fn runners(wanted: &[String], config: &Config, environment: &Environment) -> Result<Vec<NamedRunner>, Invalid> {
    let mut runners = config.runners(wanted)?;
    if !wanted.is_empty() || runners.len() == 1 {
        return Ok(runners);
    }
    runners.retain(|runner| !matches!(runner.config.kind, RunnerKind::Kubernetes(_)));
    let is_remote = |runner: &NamedRunner| match &runner.config.kind {
        RunnerKind::Docker(docker) => {
            !Endpoint::resolve(docker, environment).is_ok_and(|endpoint| endpoint.is_loopback())
        }
        _ => false,
    };
    if runners.len() > 1 && runners.iter().any(is_remote) || runners.is_empty() {
        return Err(Invalid::new("the config has several machines").help("say with --runner which one has these cards"));
    }
    Ok(runners)
}

struct Changer<'a> {
    visit: Visit,
    runner: &'a NamedRunner,
    kind: &'a Arc<Kind>,
    cards: &'a [CardId],
}

impl Changer<'_> {
    /// The outer error is the caller's, and the inner one the machine's.
    async fn apply(self, change: &Change, environment: &Environment) -> Result<Result<(), Fault>, Invalid> {
        let changed = match change {
            Change::Drain { reason } => match self.check_cards_exist().await {
                Ok(()) => Ok(self.drain(reason, environment).await),
                Err(invalid) => Err(invalid),
            },
            Change::Undrain => Ok(self.undrain().await),
        };
        let closed = self.visit.close().await;
        Ok(changed?.and(closed))
    }

    async fn check_cards_exist(&self) -> Result<(), Invalid> {
        let Self { visit, runner, kind, cards } = self;
        // A broken card may stop the vendor's tool, and must still be drained.
        let Ok(pool) = Pool::find(kind, runner.config.listed(&kind.name).as_deref(), &*visit.machine.shell).await
        else {
            return Ok(());
        };
        let Some(id) = cards.iter().find(|id| !pool.may_have(**id)) else { return Ok(()) };
        let error = Invalid::new(format!("the runner {} has no {} card {id}", runner.name, kind.name));
        Err(error.help("`jobrun devices` shows its cards"))
    }

    async fn drain(&self, reason: &Option<String>, environment: &Environment) -> Result<(), Fault> {
        for id in self.cards {
            self.visit
                .machine
                .drain(&Drain::new(self.kind, *id, reason.clone(), environment.account.to_string()))
                .await?;
        }
        Ok(())
    }

    async fn undrain(&self) -> Result<(), Fault> {
        for drain in self.visit.machine.drains().await? {
            if self.cards.iter().any(|id| drain.is_for(self.kind, *id)) {
                self.visit.machine.undrain(&drain).await?;
            }
        }
        Ok(())
    }
}
