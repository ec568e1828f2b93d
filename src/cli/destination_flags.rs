//! The flags that say where a run's result and artifacts go, which `run` and `rerun` share.

use std::path::PathBuf;

use crate::{
    base::{environment::Environment, input::Invalid},
    report::{Destinations, actions::StepFiles},
};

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
        let folders = [
            ("--result", destinations.result.as_deref().and_then(|path| path.parent())),
            ("--artifacts", destinations.artifacts.as_deref()),
        ];
        for (flag, folder) in folders.into_iter().filter_map(|(flag, folder)| Some((flag, folder?))) {
            std::fs::create_dir_all(folder)
                .map_err(|error| Invalid::new(format!("{flag}: cannot make {}: {error}", folder.display())))?;
        }
        Ok(destinations)
    }
}
