//! The flags that say where a job runs and on what, which `run` and `shell` share.

use std::path::{Path, PathBuf};

use super::inputs::{Inputs, any_bytes, pair};
use crate::{
    base::{Environment, FromText, Invalid, raw},
    cards::queue::Priority,
    plan::Request,
    report::{Destinations, actions::StepFiles},
};

#[derive(clap::Args)]
pub struct RunFlags {
    #[command(flatten)]
    pub inputs: Inputs,
    /// Set an environment variable for the phases; without a value, pass it on from here
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = any_bytes())]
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
    /// Which runners or pools to use, in order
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
        request.as_given.extend(config.map(|file| ("--config", raw::os_to_text(file))));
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

#[derive(clap::Args)]
pub struct DestinationFlags {
    /// Also write the result there
    #[arg(long, value_name = "FILE")]
    pub result: Option<PathBuf>,
    /// Put the artifacts there, in place of the run's record
    #[arg(long, value_name = "DIR")]
    pub artifacts: Option<PathBuf>,
}

impl DestinationFlags {
    /// Finds a destination that cannot work now, rather than after hours of building.
    pub fn destinations(&self, environment: &Environment) -> Result<Destinations, Invalid> {
        let absolute = |path: &Option<PathBuf>| path.as_ref().map(|path| environment.absolute(path));
        let destinations = Destinations {
            result: absolute(&self.result),
            artifacts: absolute(&self.artifacts),
            step: StepFiles::find(environment),
            umask: environment.umask,
        };
        if let Some(path) = destinations.result.as_ref().filter(|path| path.is_dir()) {
            return Err(Invalid::new(format!("--result: {} is a directory", path.display())));
        }
        let directories = [
            ("--result", destinations.result.as_deref().and_then(|path| path.parent())),
            ("--artifacts", destinations.artifacts.as_deref()),
        ];
        for (flag, directory) in directories.into_iter().filter_map(|(flag, directory)| Some((flag, directory?))) {
            std::fs::create_dir_all(directory)
                .map_err(|error| Invalid::new(format!("{flag}: cannot make {}: {error}", directory.display())))?;
        }
        Ok(destinations)
    }
}
