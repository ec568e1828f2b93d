//! The flags that say where a job runs and on what, which `run` and `shell` share.

use std::path::Path;

use super::inputs::{Inputs, pair};
use crate::{
    base::{environment::Environment, from_text::FromText, input::Invalid},
    devices::queue::Priority,
    plan::Request,
};

#[derive(clap::Args)]
pub struct RunFlags {
    #[command(flatten)]
    pub inputs: Inputs,
    /// Set an environment variable for the phases; without a value, pass it on from here
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Replace a source; a directory is used as it is, without `strip`
    #[arg(long = "source", value_name = "NAME=DIR|FILE|URL", value_parser = pair)]
    sources: Vec<(String, String)>,
    /// Replace the image
    #[arg(long)]
    image: Option<String>,
    /// Append `docker run` flags
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    docker_options: Vec<String>,
    /// Which runners to use, in order
    #[arg(long = "runner", value_name = "A,B", value_delimiter = ',')]
    runners: Vec<String>,
    /// The job's priority in the queue for cards: high, normal or low
    #[arg(long, value_name = "LEVEL", value_parser = Priority::from_text)]
    priority: Option<Priority>,
}

impl RunFlags {
    /// `config` is the value of `--config`.
    pub fn request(&self, config: Option<&Path>, environment: &Environment) -> Result<Request, Invalid> {
        let split =
            |flags: &String| shlex::split(flags).ok_or_else(|| Invalid::new("--docker-options: a quote is not closed"));
        let variable = |text: &String| {
            let read = environment.assignment(text).and_then(|(name, value)| Ok((name.parse()?, value)));
            read.map_err(|why| Invalid::new(format!("-e: {why}")))
        };
        let mut request = self.inputs.request(".".as_ref(), environment)?;
        request.as_given.extend(self.env.iter().map(|text| ("-e", text.clone())));
        request.as_given.extend(self.docker_options.iter().map(|flags| ("--docker-options", flags.clone())));
        request.as_given.extend(config.map(|file| ("--config", file.display().to_string())));
        Ok(Request {
            env: self.env.iter().map(variable).collect::<Result<_, _>>()?,
            sources: self.sources.clone(),
            image: self.image.clone(),
            docker_options: self.docker_options.iter().map(split).collect::<Result<Vec<_>, _>>()?.concat(),
            runners: self.runners.clone(),
            priority: self.priority,
            ..request
        })
    }
}
