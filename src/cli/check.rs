//! `jobrun check`.

use std::path::PathBuf;

use super::{
    init,
    output::{print_invalid, print_line},
};
use crate::{
    base::{Environment, Invalid, Origin},
    model::EXIT_USAGE,
    plan::{check_job, secrets_of},
    spec::{
        config::Config,
        job::{self, Job},
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Paths or names [default: ./job.yml, or else the bundled jobs; and those in $JOBRUN_JOBS]
    jobs: Vec<String>,
}

pub fn execute(arguments: &Arguments, config: Option<PathBuf>, environment: &Environment) -> Result<u8, Invalid> {
    let config = Config::load(config, environment)?;
    let starter = environment.absolute(init::DEFAULT_FILE);
    let origins = match arguments.jobs.as_slice() {
        [] if starter.is_file() => {
            let own = job::visible(environment)?.into_values().filter(|origin| matches!(origin, Origin::Disk(_)));
            [Origin::Disk(starter)].into_iter().chain(own).collect()
        }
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
