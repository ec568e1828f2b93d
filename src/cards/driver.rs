//! The files of a vendor's driver on the cards' machine.

use indexmap::IndexMap;

use super::kind::Kind;
use crate::{
    model::outcome::Fault,
    shell::{Program, Shell, scripts},
};

#[derive(Debug, Clone, Default)]
pub struct Driver {
    /// Those of the kind's `mounts` that the machine has.
    pub mounts: Vec<String>,
    /// The kind's `driver_files`, as file names with their paths. Empty if the main library is not among them.
    pub files: IndexMap<String, String>,
}

impl Driver {
    pub async fn find(kind: &Kind, machine: &dyn Shell) -> Result<Self, Fault> {
        let mut driver = Self::default();
        if !kind.mounts.is_empty() {
            driver.mounts = machine.existing(kind.mounts.clone()).await?;
        }
        if !kind.driver_files.is_empty() {
            let program = Program::new().list("names", &kind.driver_files).then(scripts::FIND_DRIVER);
            driver.files = by_name(&machine.ask_in_time("the search for the driver", program).await?);
        }
        if kind.driver_library.as_ref().is_some_and(|library| !driver.files.contains_key(library)) {
            driver.files.clear();
        }
        Ok(driver)
    }
}

/// As for the loader, the first file of a name counts. A path with `:` cannot be mounted.
fn by_name(paths: &str) -> IndexMap<String, String> {
    let mut files = IndexMap::new();
    for path in paths.lines().filter(|path| !path.contains(':')) {
        if let Some((_, name)) = path.rsplit_once('/') {
            files.entry(name.to_owned()).or_insert(path.to_owned());
        }
    }
    files
}
