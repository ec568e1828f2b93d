//! `jobrun list`.

use serde_json::json;

use super::output::print_line;
use crate::{
    base::{Environment, Invalid, text::plain},
    report::{padded, widest},
    spec::job::{self, Job},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON, with each job's parameters
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: &Arguments, environment: &Environment) -> Result<u8, Invalid> {
    let jobs: Vec<_> =
        job::visible(environment)?.into_iter().map(|(name, origin)| (name, Job::load(&origin), origin)).collect();
    if arguments.json {
        let describe = jobs.iter().map(|(name, job, origin)| match job {
            Ok(job) => {
                json!({"name": name, "file": origin.to_string(), "description": job.description, "params": job.params})
            }
            Err(invalid) => json!({"name": name, "file": origin.to_string(), "error": invalid.to_string()}),
        });
        print_line(format!("{:#}", describe.collect::<serde_json::Value>()));
        return Ok(0);
    }
    let width = widest(jobs.iter().map(|(name, ..)| name));
    for (name, job, _) in &jobs {
        let about = match job {
            Ok(job) => job.description.clone().unwrap_or_default(),
            Err(invalid) => format!("(cannot be run: {invalid})"),
        };
        print_line(plain(format!("{}  {about}", padded(name, width)).trim_end()));
    }
    Ok(0)
}
