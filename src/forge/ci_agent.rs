//! The CI agent that started jobrun, and the process in which GitHub's agent runs one job.
//!
//! That process tells no step or hook of a cancel, or of the job's result. Its diagnostic log has both.

use std::{
    fmt::Debug,
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use nix::unistd::Pid;
use serde_json::Value;

use crate::base::{Environment, Invalid, Origin, Repo, Sha, processes};

/// `jobrun wrap` begins an error on a job's page so when it ends the job on purpose. To the agent, that is a shutdown.
pub const ENDED_ON_PURPOSE: &str = "jobrun ends this job";

const MAX_EVENT_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Agent {
    GitHub,
    GitLab,
    Buildkite,
}

impl Agent {
    pub fn detect(environment: &Environment) -> Option<Self> {
        let all = [("GITHUB_ACTIONS", Self::GitHub), ("GITLAB_CI", Self::GitLab), ("BUILDKITE", Self::Buildkite)];
        all.into_iter()
            .find(|(name, _)| environment.get(name).is_some_and(|value| value == "true"))
            .map(|(_, agent)| agent)
    }

    /// The page of the agent's own run.
    pub fn run_url(self, environment: &Environment) -> Option<String> {
        match self {
            Self::GitHub => Some(format!(
                "{}/{}/actions/runs/{}",
                environment.get("GITHUB_SERVER_URL")?,
                environment.get("GITHUB_REPOSITORY")?,
                environment.get("GITHUB_RUN_ID")?
            )),
            Self::GitLab => environment.get("CI_JOB_URL"),
            Self::Buildkite => environment.get("BUILDKITE_BUILD_URL"),
        }
    }
}

/// The payload of the event that started GitHub's workflow. It is null anywhere else.
fn event(environment: &Environment) -> Result<Value, Invalid> {
    let (Some(Agent::GitHub), Some(path)) = (Agent::detect(environment), environment.get("GITHUB_EVENT_PATH")) else {
        return Ok(Value::Null);
    };
    let text = Origin::Disk(path.into())
        .read_up_to(MAX_EVENT_BYTES)
        .map_err(|error| error.help("GITHUB_EVENT_PATH names it"))?;
    let text = if text.trim().is_empty() { "null" } else { &text };
    serde_json::from_str(text)
        .map_err(|error| Invalid::new(format!("the file in GITHUB_EVENT_PATH is not JSON: {error}")))
}

/// Text in the event that anyone can choose.
pub fn outside_text(environment: &Environment) -> Vec<String> {
    let event = event(environment).unwrap_or_default();
    let places = [
        "/pull_request/title",
        "/pull_request/body",
        "/pull_request/head/ref",
        "/issue/title",
        "/comment/body",
        "/ref",
    ];
    places
        .iter()
        .filter_map(|place| event.pointer(place)?.as_str())
        .map(str::to_owned)
        .chain(environment.get("GITHUB_HEAD_REF"))
        .collect()
}

/// What a run is about.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trigger {
    pub repo: Option<Repo>,
    pub pr: Option<u64>,
    pub sha: Option<Sha>,
    /// The branch that the commit is on, or that the pull request goes into.
    pub branch: Option<String>,
}

impl Trigger {
    /// Fills in `given` from GitHub's event, as far as the two are about the same thing.
    pub fn under(given: Self, environment: &Environment) -> Result<Self, Invalid> {
        if Agent::detect(environment) != Some(Agent::GitHub) {
            return Ok(given);
        }
        let event = event(environment)?;
        let repo =
            environment.get("GITHUB_REPOSITORY").or(event["repository"]["full_name"].as_str().map(str::to_owned));
        let is_about_pull_request = event["issue"]["pull_request"].is_object();
        let commented = if is_about_pull_request { event["issue"]["number"].as_u64() } else { None };
        // The payload can be empty for a pull request from a fork.
        let in_ref = || environment.get("GITHUB_REF")?.strip_prefix("refs/pull/")?.split('/').next()?.parse().ok();
        let earlier_run = &event["workflow_run"];
        let follows_pull_request = earlier_run["event"].as_str().is_some_and(|name| name.starts_with("pull_request"));
        let pull_request = if follows_pull_request { &earlier_run["pull_requests"][0] } else { &event["pull_request"] };
        let pr = pull_request["number"].as_u64().or(commented).or_else(in_ref);
        // For a pull request, GITHUB_SHA is a merge commit that its author never made.
        let sha = if follows_pull_request && pr.is_some() {
            earlier_run["head_sha"].as_str().map(str::to_owned)
        } else if pr.is_some() {
            pull_request["head"]["sha"].as_str().map(str::to_owned)
        } else {
            environment.get("GITHUB_SHA")
        };
        let branch = if pr.is_some() {
            pull_request["base"]["ref"].as_str().map(str::to_owned).or(environment.get("GITHUB_BASE_REF"))
        } else {
            environment.get("GITHUB_REF").and_then(|name| Some(name.strip_prefix("refs/heads/")?.to_owned()))
        };
        Ok(given.or(Self {
            branch,
            repo: repo.and_then(|repo| repo.parse().ok()),
            pr,
            sha: sha.and_then(|sha| sha.parse().ok()),
        }))
    }

    fn or(self, event: Self) -> Self {
        if self.repo.as_ref().zip(event.repo.as_ref()).is_some_and(|(ours, theirs)| !ours.eq_ignore_ascii_case(theirs))
        {
            return self;
        }
        let is_same_change = self.pr.is_none() || self.pr == event.pr;
        // A workflow on a branch may be told to test any commit, which then says nothing about that branch.
        let is_same_commit = self.sha.is_none() || self.sha == event.sha || event.pr.is_some();
        Self {
            branch: if is_same_change && is_same_commit { self.branch.or(event.branch) } else { self.branch },
            repo: self.repo.or(event.repo),
            pr: self.pr.or(event.pr),
            sha: if is_same_change { self.sha.or(event.sha) } else { self.sha },
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum WorkerEvent {
    /// The job was cancelled, or has run past its `timeout-minutes`. The worker is not told which.
    JobCancelled,
    /// That ends this step. A hook, or a step with `if: always()`, goes on.
    StepCancelled,
    /// The step has run past its own `timeout-minutes`.
    StepTimedOut,
    StepEnded {
        has_failed: bool,
    },
    /// The worker has asked this process of a step to end.
    Interrupted(Pid),
    JobEnded(JobResult),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum JobResult {
    Succeeded,
    Failed,
    Cancelled,
}

pub struct WorkerLog {
    path: PathBuf,
    file: BufReader<File>,
    /// A line of which only a part is written yet.
    line: Vec<u8>,
}

impl WorkerLog {
    /// The worker goes on in a new file after 8 MB. It can be told to do so sooner, but not before this size.
    const SMALLEST_FULL_FILE: u64 = 1_000_000;

    /// Follows the log from now on. None if the process has none, as under act.
    pub fn follow(worker: Pid) -> Option<Self> {
        let path = processes::open_files(worker).into_iter().find(|path| is_workers_log(path))?;
        let mut log = Self::open(path)?;
        log.file.seek(SeekFrom::End(0)).ok()?;
        Some(log)
    }

    fn open(path: PathBuf) -> Option<Self> {
        Some(Self { file: BufReader::new(File::open(&path).ok()?), path, line: Vec::new() })
    }

    /// What has happened since the last call.
    pub fn read(&mut self) -> Vec<WorkerEvent> {
        let mut events = Vec::new();
        loop {
            // Once there is a next file, this one is complete.
            let next = self.next_file();
            while self.file.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
                events.extend(parse(String::from_utf8_lossy(&self.line).trim_end()));
                self.line.clear();
            }
            match next.and_then(Self::open) {
                Some(next) => *self = next,
                None => return events,
            }
        }
    }

    /// The files are named for the time at which they begin.
    fn next_file(&self) -> Option<PathBuf> {
        if self.file.get_ref().metadata().ok()?.len() < Self::SMALLEST_FULL_FILE {
            return None;
        }
        let files = self.path.parent()?.read_dir().ok()?.flatten().map(|entry| entry.path());
        files.filter(|path| is_workers_log(path) && *path > self.path).min()
    }
}

fn is_workers_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("Worker_") && name.ends_with(".log")
}

fn parse(line: &str) -> Option<WorkerEvent> {
    let (head, message) = line.strip_prefix('[')?.split_once("] ")?;
    match head.rsplit(' ').next()? {
        "Worker" if message == "Cancellation/Shutdown message received." => Some(WorkerEvent::JobCancelled),
        "StepsRunner" if message == "Cancel current running step." => Some(WorkerEvent::StepCancelled),
        "StepsRunner" if message.starts_with("Caught timeout exception from step") => Some(WorkerEvent::StepTimedOut),
        "StepsRunner" => {
            Some(WorkerEvent::StepEnded { has_failed: message.strip_prefix("Step result:")?.trim() == "Failed" })
        }
        "ProcessInvokerWrapper" => {
            let process = message.strip_prefix("Sending SIGINT to process ")?.strip_suffix('.')?;
            Some(WorkerEvent::Interrupted(Pid::from_raw(process.parse().ok()?)))
        }
        "JobRunner" => match message.strip_prefix("Job result after all job steps finish: ")? {
            "Succeeded" | "SucceededWithIssues" => Some(WorkerEvent::JobEnded(JobResult::Succeeded)),
            "Failed" => Some(WorkerEvent::JobEnded(JobResult::Failed)),
            "Canceled" => Some(WorkerEvent::JobEnded(JobResult::Cancelled)),
            _ => None,
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_event_fills_in_only_what_is_about_the_same_change() {
        let trigger =
            |repo: &str, pr, sha: &str| Trigger { repo: repo.parse().ok(), pr, sha: sha.parse().ok(), branch: None };
        let event = trigger("o/r", Some(1), "abcd");
        assert_eq!(Trigger::default().or(event.clone()), event);
        assert_eq!(trigger("", Some(2), "").or(event.clone()), trigger("o/r", Some(2), ""));
        assert_eq!(trigger("o/other", None, "").or(event), trigger("o/other", None, ""));

        let push = Trigger { branch: Some("main".into()), ..trigger("o/r", None, "abcd") };
        let branch = |given: Trigger| given.or(push.clone()).branch;
        assert_eq!(branch(trigger("", None, "abcd")).as_deref(), Some("main"));
        assert_eq!([branch(trigger("", Some(2), "")), branch(trigger("", None, "ef01"))], [None, None]);
    }

    #[test]
    fn a_full_log_goes_on_in_the_next_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = |time: &str| directory.path().join(format!("Worker_20261231-{time}-utc.log"));
        let cancel = "[2026-12-31 10:00:00Z INFO StepsRunner] Cancel current running step.\n";
        std::fs::write(path("090000"), cancel).unwrap();
        std::fs::write(path("100000"), "noise\n".repeat(200_000) + cancel).unwrap();
        let mut log = WorkerLog::open(path("100000")).unwrap();
        assert_eq!(log.read(), [WorkerEvent::StepCancelled]);
        let result = "[2026-12-31 11:00:00Z INFO JobRunner] Job result after all job steps finish: Succeeded\n";
        std::fs::write(path("110000"), result).unwrap();
        assert_eq!(log.read(), [WorkerEvent::JobEnded(JobResult::Succeeded)]);
    }

    #[test]
    fn only_the_workers_own_lines_count() {
        let line = |rest: &str| parse(&format!("[2026-12-29 17:20:07Z INFO {rest}"));
        let result = "JobRunner] Job result after all job steps finish: Failed";
        assert_eq!(line(result), Some(WorkerEvent::JobEnded(JobResult::Failed)));
        assert_eq!(
            line("ProcessInvokerWrapper] Sending SIGINT to process 72."),
            Some(WorkerEvent::Interrupted(Pid::from_raw(72)))
        );
        assert_eq!(line(&format!("Worker] title: [INFO {result}")), None);
        assert_eq!(parse(&format!("  \"title\": \"[INFO {result}")), None);
    }
}
