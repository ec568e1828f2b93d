//! What earlier runs have shown, in SQLite. It is an index of the records, and is kept for longer than they are.
//!
//! Several users may share one, so it has no logs, outputs or values of parameters. Machines never share one: each makes
//! its own from the records of all.

mod attempts;
mod card_time;
mod imports;
mod labels;
mod open_failures;
mod rows;
mod stats;
mod verdicts;

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use jiff::Timestamp;
use rusqlite::{Connection, TransactionBehavior, params};
use verdicts::Passes;

use super::home::Home;
use crate::model::{RunResult, Subject, title_of};

/// Each makes the next version from the one before.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("upgrade_to_2.sql")];
const VERSION: u32 = MIGRATIONS.len() as u32;
/// "JRun", which tells this file from other programs' databases.
const APPLICATION_ID: u32 = 0x4a52_756e;
/// How long to wait for another run's write.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

pub struct History {
    connection: Connection,
    home: Home,
}

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("{0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not a history of version {VERSION} or earlier")]
    Foreign,
}

impl HistoryError {
    /// A whole sentence, with the cure if there is one.
    pub fn explain(&self, home: &Home) -> String {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        let is_corrupt = matches!(self, Self::Sqlite(error) if matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase)));
        let cure = if is_corrupt { "; if you delete it, jobrun builds it again from the records" } else { "" };
        format!("cannot use the history in {}: {self}{cure}", home.history_file().display())
    }
}

/// The runs that are compared with each other. A job's shards are among its runs.
pub fn series_of(result: &RunResult) -> String {
    let title = title_of(&result.job, result.matrix.as_deref(), None);
    format!("{} {title}", result.repo.as_deref().unwrap_or("-").to_lowercase())
}

impl History {
    pub fn open(home: &Home) -> Result<Self, HistoryError> {
        let path = home.history_file();
        create_if_missing(&path, home.history.is_some())?;
        let connection = Connection::open(path)?;
        connection.busy_timeout(LOCK_TIMEOUT)?;
        Self::prepare(connection, home)
    }

    /// An empty one that lasts only as long as this value. It stands in for one that cannot be used.
    pub fn in_memory(home: &Home) -> Result<Self, HistoryError> {
        Self::prepare(Connection::open_in_memory()?, home)
    }

    /// Asks a history that has all of the home's records. If the stored one cannot be used, they are read anew.
    pub fn ask<T>(
        home: &Home,
        warn: impl FnOnce(String),
        question: impl Fn(&mut Self) -> Result<T, HistoryError>,
    ) -> Result<T, HistoryError> {
        let ask = |mut history: Self| history.catch_up().and_then(|()| question(&mut history));
        Self::open(home).and_then(ask).or_else(|error| {
            warn(error.explain(home));
            Self::in_memory(home).and_then(ask)
        })
    }

    fn prepare(mut connection: Connection, home: &Home) -> Result<Self, HistoryError> {
        if version_of(&connection)? < VERSION {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            // Another run may have been quicker.
            for migration in &MIGRATIONS[version_of(&transaction)? as usize..] {
                transaction.execute_batch(migration)?;
            }
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", VERSION)?;
            transaction.commit()?;
        }
        attempts::create_table(&connection)?;
        // Readers and a writer then do not wait for each other. If another run is in the way now, a later one does this.
        connection.pragma_update(None, "journal_mode", "wal").ok();
        connection.pragma_update(None, "synchronous", "normal")?;
        connection.pragma_update(None, "foreign_keys", true)?;
        Ok(Self { connection, home: home.clone() })
    }

    fn home_path(&self) -> String {
        self.home.state.display().to_string()
    }
}

/// It is 0 for a blank file.
fn version_of(connection: &Connection) -> Result<u32, HistoryError> {
    let question = "SELECT (SELECT count(*) FROM sqlite_schema), application_id, user_version
                    FROM pragma_application_id, pragma_user_version";
    match connection.query_row(question, [], |row| <(i64, i64, i64)>::try_from(row))? {
        (0, ..) => Ok(0),
        (_, id, version) if id == i64::from(APPLICATION_ID) && (1..=i64::from(VERSION)).contains(&version) => {
            Ok(version as u32)
        }
        _ => Err(HistoryError::Foreign),
    }
}

/// Who may use a shared one is decided by its directory. SQLite gives its other files the same mode.
fn create_if_missing(path: &Path, is_shared: bool) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    // It gets its name last, so that nobody finds it with another mode.
    let file = tempfile::NamedTempFile::new_in(directory)?;
    File::set_permissions(file.as_file(), Permissions::from_mode(if is_shared { 0o666 } else { 0o600 }))?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

/// How many runs with the same inputs are asked what has passed.
const MAX_EARLIER_RUNS: u32 = 100;

/// A run that had the inputs that were asked for.
pub struct EarlierRun {
    pub id: String,
    /// The items that failed there, and did not pass on a retry.
    pub failures: HashSet<Subject>,
    passed_inputs: Passes,
}

impl EarlierRun {
    /// Whether a run may leave out the item with these inputs.
    pub fn allows_reuse(&self, inputs: &str) -> bool {
        self.passed_inputs.allows_reuse(inputs)
    }

    /// Whether `max_failures` left the item with these inputs without a verdict.
    pub fn has_cut_off(&self, inputs: &str) -> bool {
        self.passed_inputs.has_cut_off(inputs)
    }
}

impl History {
    /// The runs with these inputs, the newest first.
    pub fn runs_with(&self, inputs: &str) -> Result<Vec<EarlierRun>, HistoryError> {
        let mut query = self.connection.prepare(
            "SELECT number, id, hashes FROM runs JOIN passes ON digest = passed_inputs
             WHERE inputs = ? ORDER BY started DESC, number DESC LIMIT ?",
        )?;
        let mut failed =
            self.connection.prepare("SELECT phase, name, inputs FROM failures WHERE run = ? AND phase != ''")?;
        let mut rows = query.query(params![inputs, MAX_EARLIER_RUNS])?;
        let mut runs = Vec::new();
        while let Some(row) = rows.next()? {
            let (number, id, hashes): (i64, String, Vec<u8>) = row.try_into()?;
            let mut run = EarlierRun { id, failures: HashSet::new(), passed_inputs: Passes::from_bytes(&hashes) };
            for failure in failed.query_map([number], |row| <(String, String, Option<i64>)>::try_from(row))? {
                let (phase, name, inputs) = failure?;
                if !inputs.is_some_and(|inputs| run.passed_inputs.has_inputs(inputs)) {
                    run.failures.insert(Subject { phase, name });
                }
            }
            runs.push(run);
        }
        Ok(runs)
    }

    /// How many seconds each item of a phase takes, by its name.
    pub fn lengths(&self, series: &str, phase: &str) -> Result<HashMap<String, f64>, HistoryError> {
        let mut query = self.connection.prepare("SELECT name, seconds FROM items WHERE series = ? AND phase = ?")?;
        let rows = query.query_map([series, phase], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

/// Which runs to list.
#[derive(Default)]
pub struct RunFilter {
    /// Any of these names. Empty for all jobs.
    pub jobs: Vec<String>,
    pub since: Option<Timestamp>,
    /// Empty for all. One may be `running`.
    pub statuses: Vec<String>,
}

impl RunFilter {
    pub fn matches(&self, job: &str, status: &str, started: Timestamp) -> bool {
        let allows = |wanted: &[String], value: &str| wanted.is_empty() || wanted.iter().any(|one| one == value);
        allows(&self.jobs, job) && allows(&self.statuses, status) && self.since.is_none_or(|since| started >= since)
    }
}

impl History {
    /// The newest of this home's runs that still have a record.
    pub fn newest_runs(&self, filter: &RunFilter, limit: usize) -> Result<Vec<String>, HistoryError> {
        let mut query = self
            .connection
            .prepare("SELECT id, job, status FROM runs WHERE home = ? AND started >= ? ORDER BY started DESC")?;
        let mut rows =
            query.query(params![self.home_path(), filter.since.map_or(0, |since| since.as_millisecond())])?;
        let mut runs = Vec::new();
        while runs.len() < limit
            && let Some(row) = rows.next()?
        {
            let (run, job, status): (String, String, String) = row.try_into()?;
            if filter.matches(&job, &status, Timestamp::MAX) && self.home.record(&run).exists() {
                runs.push(run);
            }
        }
        Ok(runs)
    }
}
