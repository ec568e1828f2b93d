//! `jobrun init`.

mod cards;
mod line;
pub mod starter;
mod workflow;

use std::{fs::File, io::Write, path::PathBuf};

use super::output::{print_error, print_line};
use crate::{
    base::{Environment, Invalid, MAX_BYTES, Origin, read_text},
    lang::yaml,
    plan::check_job,
    spec::{
        config::Config,
        job::{Job, is_yaml},
    },
};

pub const DEFAULT_FILE: &str = "job.yml";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write the job; `-` prints it
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// Make the job from a `docker run` line, in single quotes; - is stdin
    #[arg(long, value_name = "LINE")]
    from_docker: Option<String>,
}

/// No job is written that `jobrun check` would refuse.
fn check(text: &str, config: &Config, environment: &Environment) -> Result<(), Invalid> {
    let origin = Origin::Disk("the job from this line".into());
    let job = Job::from_tree(&origin, &yaml::parse(origin.clone(), text.into())?)?;
    check_job(job, config.clone(), environment)
}

pub fn execute(
    Arguments { file, from_docker }: &Arguments,
    config: &Config,
    environment: &Environment,
) -> Result<u8, Invalid> {
    let (text, remarks) = match from_docker {
        Some(line) => {
            let line = if line == "-" { read_text("stdin", std::io::stdin(), MAX_BYTES)? } else { line.clone() };
            let (text, remarks) = starter::from_docker(&line, &config.kinds, environment)?;
            check(&text, config, environment)?;
            (text, remarks)
        }
        None => (starter::COMMENTED.to_owned(), Vec::new()),
    };
    remarks.iter().for_each(print_error);
    if file.as_os_str() == "-" {
        print_line(text.trim_end());
        return Ok(0);
    }
    let name = file.display();
    if !is_yaml(file) {
        return Err(Invalid::new(format!("{name}: a job file's name ends in .yml or .yaml")));
    }
    let made = file.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| File::create_new(file));
    made.and_then(|mut new| new.write_all(text.as_bytes()))
        .map_err(|error| Invalid::new(format!("cannot make {name}: {error}")))?;
    print_line(format!(
        "Wrote {name}. See what it would do with `jobrun {name} --dry-run`, and run it with `jobrun {name}`."
    ));
    Ok(0)
}
