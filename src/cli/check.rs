//! `jobrun check`.

use std::path::PathBuf;

use super::{print_invalid, print_line};
use crate::{
    base::{environment::Environment, invalid::Invalid},
    model::outcome::EXIT_USAGE,
    plan::{check_job, secrets_of},
    spec::{
        config::Config,
        job::{self, Job},
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Paths or names [default: every job that has a name]
    jobs: Vec<String>,
}

pub fn execute(arguments: &Arguments, config: Option<PathBuf>, environment: &Environment) -> Result<u8, Invalid> {
    let config = Config::load(config, environment)?;
    let origins = match arguments.jobs.as_slice() {
        [] => job::visible(environment)?.into_values().collect(),
        named => named.iter().map(|name| job::find(name, environment)).collect::<Result<Vec<_>, _>>()?,
    };
    let mut code = 0;
    for origin in origins {
        match Job::load(&origin).and_then(|job| check_job(job, config.clone(), environment)) {
            Ok(()) => print_line(format!("{origin}: ok")),
            Err(invalid) => {
                print_invalid(&invalid, &secrets_of(None, environment));
                code = EXIT_USAGE;
            }
        }
    }
    Ok(code)
}
