//! `jobrun devices`.

mod drain;
mod listing;

use super::fleet::RunnerFilter;
use crate::{
    base::{Environment, Invalid},
    spec::config::Config,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    filter: RunnerFilter,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Take cards out of service; a job that holds one finishes first
    Drain {
        #[command(flatten)]
        target: drain::Target,
        /// Why, for those who see the card in `jobrun devices`
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Put drained cards back into service
    Undrain(drain::Target),
}

pub async fn execute(arguments: &Arguments, config: &Config, environment: &Environment) -> Result<u8, Invalid> {
    let (target, change) = match &arguments.action {
        None => return listing::execute(&arguments.filter, config, environment).await,
        Some(Action::Drain { target, reason }) => (target, drain::Change::Drain { reason: reason.clone() }),
        Some(Action::Undrain(target)) => (target, drain::Change::Undrain),
    };
    drain::execute(target, &change, &arguments.filter.runners, config, environment).await
}
