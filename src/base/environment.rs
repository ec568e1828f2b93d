//! What a process inherits, as a value: environment variables, the working directory and the user.
//!
//! Only `cli/` reads these from the process. All other code is given an [`Environment`].

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fmt::{self, Debug},
    fs::File,
    io,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use super::{
    input::{self, Invalid, read_text},
    raw,
};

/// Where the GitHub token may be, in order. No job gets these unless it lists them as secrets.
pub const TOKEN_VARIABLES: [&str; 2] = ["GITHUB_TOKEN", "GH_TOKEN"];

/// Sources are cached, so their modes must not depend on who fetched them.
pub const USUAL_UMASK: u32 = 0o022;

#[derive(Clone)]
pub struct Environment {
    pub variables: Arc<BTreeMap<OsString, OsString>>,
    pub working_directory: PathBuf,
    pub home_directory: Option<PathBuf>,
    pub account: Account,
    /// The caller's. A run itself works under [`USUAL_UMASK`].
    pub umask: u32,
    /// Where jobrun is installed.
    pub program: PathBuf,
    /// The program of this very process, even if an upgrade has replaced it.
    pub running_program: PathBuf,
}

/// The user who started jobrun.
#[derive(Debug, Clone, Default)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub name: Option<String>,
    pub hostname: String,
}

/// As `user@host`.
impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name}@{}", self.hostname),
            None => write!(f, "{}@{}", self.uid, self.hostname),
        }
    }
}

/// An environment with no variables, in which a watchdog does nothing.
impl Default for Environment {
    fn default() -> Self {
        Self {
            variables: Arc::default(),
            working_directory: "/".into(),
            home_directory: None,
            account: Account::default(),
            umask: USUAL_UMASK,
            program: PathBuf::new(),
            running_program: "true".into(),
        }
    }
}

impl Environment {
    /// A variable's value. An empty one counts as unset.
    pub fn get(&self, name: &str) -> Option<String> {
        self.get_even_if_empty(name).filter(|value| !value.is_empty())
    }

    pub fn get_even_if_empty(&self, name: &str) -> Option<String> {
        self.variables.get(OsStr::new(name)).map(raw::os_to_text)
    }

    pub fn github_token(&self) -> Option<String> {
        TOKEN_VARIABLES.into_iter().find_map(|name| self.get(name))
    }

    /// What expressions see as `host_env`.
    pub fn visible_to_jobs(&self) -> BTreeMap<&str, String> {
        let all = self.variables.iter().filter_map(|(name, value)| Some((name.to_str()?, raw::os_to_text(value))));
        all.filter(|(name, value)| !value.is_empty() && !TOKEN_VARIABLES.contains(name)).collect()
    }

    /// Reads `NAME=VALUE`, or a bare `NAME`, which takes its value from this environment.
    pub fn assignment(&self, text: &str) -> Result<(String, Option<String>), String> {
        match text.split_once('=') {
            Some((name, value)) => Ok((name.to_owned(), Some(value.to_owned()))),
            None if TOKEN_VARIABLES.contains(&text) => Err(format!("to give {text} to a job, list it under `secrets`")),
            None => Ok((text.to_owned(), self.get_even_if_empty(text))),
        }
    }

    /// `path` as seen from the working directory.
    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        self.working_directory.join(raw::on_disk(path)).components().collect()
    }

    /// For an engine, or for a record that takes only UTF-8.
    pub fn absolute_text(&self, path: impl AsRef<Path>) -> Result<String, String> {
        let not_utf8 = |path| format!("the path {} is not UTF-8, which it must be here", raw::os_to_text(path));
        self.absolute(path).into_os_string().into_string().map_err(not_utf8)
    }

    /// Fails if there is nothing at `path`.
    pub fn is_directory(&self, path: impl AsRef<Path>) -> io::Result<bool> {
        Ok(self.absolute(path).metadata()?.is_dir())
    }

    /// Reads a file that a person wrote.
    pub fn read_text(&self, path: &str) -> Result<String, Invalid> {
        let file = File::open(self.absolute(path)).map_err(|error| input::unreadable(path, error))?;
        read_text(path, file, input::MAX_BYTES)
    }

    /// A command that inherits these variables.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter());
        command
    }
}

impl Environment {
    /// None unsets a variable.
    pub fn with_variables(mut self, values: impl IntoIterator<Item = (String, Option<String>)>) -> Self {
        let variables = Arc::make_mut(&mut self.variables);
        for (name, value) in values {
            match value {
                Some(value) => variables.insert(name.into(), raw::os_from_text(&value)),
                None => variables.remove(std::ffi::OsStr::new(&name)),
            };
        }
        self
    }
}
