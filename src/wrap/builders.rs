//! buildx stores `DOCKER_HOST` in each builder, and with the choice of one. Our socket must not get into the user's files.
//!
//! So the command has a copy of buildx's settings, with the socket's address in place of the engine's. What a run has
//! changed there is written back at its end. Runs side by side also keep their own choice of a builder in this way.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Mutex,
};

use sha2::{Digest, Sha256};

use super::directory::PrivateDirectory;
use crate::{
    base::{Environment, files},
    engine::{Endpoint, client_directory},
};

pub const BUILDX_VARIABLE: &str = "BUILDX_CONFIG";

pub struct Builders {
    pub copy: Settings,
    users: Settings,
    /// The copy as it was when it last agreed with the user's files.
    agreed: Mutex<Files>,
}

pub struct Settings {
    pub directory: PathBuf,
    /// What buildx calls the engine there.
    engine: String,
}

/// By their paths. [`ENGINE`] stands for the engine in both.
type Files = BTreeMap<String, String>;

/// A directory that shows that the copy is the one that jobrun made.
const MARKER: &str = "from-jobrun";
const ENGINE: &str = "\0";

impl Settings {
    /// The file for an engine's default builder is named for that engine.
    fn default_file(&self) -> String {
        format!("defaults/{}", hex::encode(&Sha256::digest(&self.engine)[..10]))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.join(if name == ENGINE { self.default_file() } else { name.into() })
    }

    fn read(&self) -> Files {
        let in_directory = |below: &'static str| {
            let entries = fs::read_dir(self.directory.join(below)).into_iter().flatten().flatten();
            entries.filter_map(move |entry| Some(format!("{below}{}", entry.file_name().to_str()?)))
        };
        let names =
            in_directory("").chain(in_directory("instances/")).chain([ENGINE.into()]).filter(|name| name != ".lock");
        let read = |name: String| Some((name.clone(), fs::read_to_string(self.path(&name)).ok()?));
        names
            .filter_map(read)
            .map(|(name, text)| (name, text.replace(&format!("\"{}\"", self.engine), ENGINE)))
            .collect()
    }

    /// A builder that cannot be copied is one that the command makes anew.
    fn change(&self, from: &Files, to: &Files) {
        for name in from.keys().filter(|name| !to.contains_key(*name)) {
            fs::remove_file(self.path(name)).ok();
        }
        for (name, text) in to.iter().filter(|(name, text)| from.get(*name) != Some(text)) {
            let path = self.path(name);
            fs::create_dir_all(path.parent().unwrap_or(Path::new("."))).ok();
            files::write_atomically_with_mode(
                &path,
                text.replace(ENGINE, &format!("\"{}\"", self.engine)).as_bytes(),
                0o600,
            )
            .ok();
        }
    }
}

impl Builders {
    /// `address` is the socket's.
    pub fn new(directory: &PrivateDirectory, address: &str, engine: &Endpoint, outside: &Environment) -> Self {
        let given = outside.get(BUILDX_VARIABLE).map(|given| outside.absolute(given));
        let users = given.unwrap_or_else(|| client_directory(outside).join("buildx"));
        Self {
            copy: Settings { directory: directory.path.join("buildx"), engine: address.into() },
            users: Settings { directory: users, engine: engine.address.clone() },
            agreed: Mutex::default(),
        }
    }

    /// For the beginning of a run.
    pub fn copy_in(&self) -> io::Result<()> {
        self.copy.change(&self.copy.read(), &self.users.read());
        *self.agreed.lock().unwrap() = self.copy.read();
        fs::create_dir_all(self.copy.directory.join(MARKER))
    }

    /// For its end.
    pub fn write_back(&self) {
        // A step that has emptied the temporary directories has removed no builder of the user's.
        if self.copy.directory.join(MARKER).exists() {
            self.users.change(&self.agreed.lock().unwrap(), &self.copy.read());
        }
    }
}
