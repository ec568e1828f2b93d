//! Keeps jobrun's own files out of a job's mounts.
//!
//! Where a mount of the host has one of them in it, a second mount covers that place. An engine would make a missing
//! mount point on its host, and that host may be another machine. So a container first looks which places are there.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};

use crate::{
    base::{blocking, files::real_path},
    lang::docker_flags::{Bind, without_dots},
    model::{Fault, FaultKind},
    plan::RunnerPlan,
    shell::{Program, scripts},
    store::{History, home::Home},
};

/// What covers a file. A directory is covered by an empty one in memory.
pub const EMPTY_FILE: &str = "/dev/null";
/// How much a job can write in a covered directory.
pub const COVER_BYTES: u64 = 1 << 20;

/// jobrun's own files and directories, as paths of the host.
pub struct OwnFiles {
    pub paths: Vec<PathBuf>,
    /// While it is open, SQLite does not remove the two files beside it, which are mount points.
    _history: Mutex<Option<History>>,
}

/// A place in the container where one of jobrun's own files may be.
#[derive(Debug, Clone)]
pub struct Exposed {
    /// The job's mount that it is in.
    pub bind: Bind,
    pub path: PathBuf,
    pub on_host: PathBuf,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Cover {
    /// In the container.
    pub path: String,
    pub is_directory: bool,
}

impl OwnFiles {
    pub async fn of(home: &Home) -> Self {
        let home = home.clone();
        blocking(move || {
            // What is made only after the job has started could not be covered.
            fs::create_dir_all(&home.cache).ok();
            let mut history = None;
            if home.history.is_some() {
                // A new history gets those two files when it is opened for the second time.
                history = History::open(&home).and_then(|_| History::open(&home)).ok();
            }
            Self { paths: home.own_paths(), _history: history.into() }
        })
        .await
    }

    /// Refuses a mount of nothing but jobrun's own files. Gives the places where other mounts may show them, or one of
    /// the directories `also`.
    pub async fn exposed_by(
        &self,
        runner_plan: &RunnerPlan,
        binds: Vec<Bind>,
        also: Vec<PathBuf>,
    ) -> Result<Vec<Exposed>, Fault> {
        let own = self.paths.clone();
        let points = runner_plan.container.options.mount_points().chain(runner_plan.own_mount_points());
        let points = Vec::from_iter(points.map(|point| without_dots(Path::new(point))));
        blocking(move || {
            let mut exposed = Vec::new();
            for bind in binds.iter().filter(|bind| bind.source.is_absolute()) {
                let tidy = without_dots(&bind.source);
                for source in [real_path(&bind.source), real_path(&tidy), tidy] {
                    refuse_if_own(bind, &source, &own)?;
                    exposed.extend(own.iter().chain(&also).filter_map(|path| place_of(path, bind, &source, &points)));
                }
            }
            exposed.sort_by(|one, other| one.path.cmp(&other.path));
            // A cover hides all that is below it.
            exposed
                .dedup_by(|below, above| below.path.starts_with(&above.path) && below.bind.target == above.bind.target);
            Ok(exposed)
        })
        .await
    }
}

fn refuse_if_own(bind: &Bind, source: &Path, own: &[PathBuf]) -> Result<(), Fault> {
    let Some(own) = own.iter().find(|own| source.starts_with(own)) else { return Ok(()) };
    Err(FaultKind::Request.because(format!(
        "a job may not mount {}, since {} is jobrun's own; mount another directory, or move JOBRUN_HOME, `history` or `publish.to`",
        bind.source.display(),
        own.display()
    )))
}

/// Where a mount of `source` shows the path `on_host`, unless another of the mount `points` is in the way.
fn place_of(on_host: &Path, bind: &Bind, source: &Path, points: &[PathBuf]) -> Option<Exposed> {
    let below = on_host.strip_prefix(source).ok().filter(|below| !below.as_os_str().is_empty())?;
    let path = bind.target.join(below);
    let is_in_the_way =
        |point: &PathBuf| *point != bind.target && point.starts_with(&bind.target) && path.starts_with(point);
    if points.iter().any(is_in_the_way) {
        None
    } else {
        Some(Exposed { bind: bind.clone(), path, on_host: on_host.to_owned() })
    }
}

/// The program that looks at these places. Its answer is for [`covers_for`].
pub fn look_at(exposed: &[Exposed]) -> Program {
    let pairs = exposed.iter().flat_map(|place| [&place.bind.target, &place.path]);
    Program::new().list("places", pairs.map(|path| path.to_string_lossy())).then(scripts::FIND_EXPOSED)
}

pub fn covers_for(exposed: &[Exposed], answer: &str) -> Result<Vec<Cover>, Fault> {
    let Some(kinds) = answer.trim().strip_prefix("found:").filter(|kinds| kinds.len() == exposed.len()) else {
        return Err(FaultKind::Engine.because(format!("cannot look into the job's mounts: the shell said `{answer}`")));
    };
    let mut covers = Vec::new();
    for (Exposed { bind, path, .. }, kind) in exposed.iter().zip(kinds.chars()).filter(|(_, kind)| *kind != '-') {
        if bind.is_shared {
            return Err(FaultKind::Request.because(format!(
                "the mount of {} has jobrun's own files in it, and a shared mount cannot hide them; use `rslave`",
                bind.source.display()
            )));
        }
        covers.push(Cover { path: path.display().to_string(), is_directory: kind == 'd' });
    }
    Ok(covers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::docker_flags::RunOptions;

    #[test]
    fn a_cover_that_would_appear_on_the_host_too_is_refused() {
        let covers = |flag: &str, answer| {
            let mut options = RunOptions::default();
            options.extend_checked(&[flag.into()]);
            let place = place_of(Path::new("/home/jobrun"), &options.binds()[0], Path::new("/home"), &[]);
            covers_for(&[place.unwrap()], answer).map(|covers| covers.len()).ok()
        };
        assert_eq!(covers("--volume=/home:/h:ro,rslave", "found:d"), Some(1));
        assert_eq!(covers("--volume=/home:/h:ro,rshared", "found:-"), Some(0));
        assert_eq!(covers("--volume=/home:/h:ro,rshared", "found:d"), None);
        assert_eq!(covers("--mount=type=bind,src=/home,dst=/h,bind-propagation=shared", "found:d"), None);
    }
}
