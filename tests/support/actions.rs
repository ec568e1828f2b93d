//! A stand-in for the part of GitHub that `jobrun watch` reads: pull requests, Actions runs and commit statuses.
//!
//! Like GitHub, it pages, answers conditional requests, and counts what they cost. It refuses annotations to a
//! fine-grained token, and sends the reader of a log to another server.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex, MutexGuard},
};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{GitHub, Reply, Request, Sandbox, Server};

pub const LOST_RUNNER: &str =
    "The self-hosted runner: gpu-1 lost communication with the server. Verify the machine is running.";

pub const FINE_GRAINED_TOKEN: &str = "github_pat_0123456789abcdef";

type Trouble = Box<dyn Fn(&Request) -> Option<Reply> + Send>;

/// Each list has the oldest first.
#[derive(Default)]
pub struct Repository {
    pub pulls: Vec<Value>,
    /// Each has its `jobs`, and each of those its `annotations`, and perhaps a `log`.
    pub runs: Vec<Value>,
    pub statuses: Vec<Value>,
    /// How many requests have counted against the hourly limit.
    pub cost: usize,
    /// How often the first page of pull requests has been answered.
    pub polls: usize,
    /// It may answer in GitHub's place.
    pub trouble: Option<Trouble>,
    /// The URL of the server that has the logs.
    pub log_server: String,
}

pub struct Actions {
    pub github: GitHub,
    repository: Arc<Mutex<Repository>>,
}

pub fn minutes_ago(minutes: i64) -> String {
    format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(minutes))
}

/// The first head of a pull request.
pub fn head_of(number: u64) -> String {
    format!("{number:0>12}{}", "a".repeat(28))
}

/// `state` is a status such as `queued`, or the conclusion of a job that has ended.
pub fn actions_job(name: &str, state: &str, age_in_minutes: i64) -> Value {
    let has_ended = !["queued", "in_progress", "waiting", "pending"].contains(&state);
    let steps = if has_ended { steps_with(&[state]) } else { json!([]) };
    let has_an_agent = has_ended || state == "in_progress";
    json!({
        "name": name, "created_at": minutes_ago(age_in_minutes), "steps": steps, "annotations": [],
        "status": if has_ended { "completed" } else { state }, "conclusion": has_ended.then_some(state),
        "completed_at": has_ended.then(|| minutes_ago(0)), "runner_name": has_an_agent.then_some("gpu-1"),
    })
}

/// Each is a conclusion, or the status of a step that has none.
fn steps_with(states: &[&str]) -> Value {
    let step = |state: &&str| match *state {
        "in_progress" | "pending" => json!({"name": "Step", "status": state, "conclusion": null}),
        _ => json!({"name": "Step", "status": "completed", "conclusion": state}),
    };
    states.iter().map(step).collect()
}

/// A job in this `state` whose steps are in the states `steps`. Without steps, no agent has taken it.
/// With no errors for its log, it has no log.
pub fn explained_job(name: &str, state: &str, steps: &[&str], annotations: &[&str], errors_in_log: &[&str]) -> Value {
    let mut job = actions_job(name, state, 5);
    job["steps"] = steps_with(steps);
    job["annotations"] =
        annotations.iter().map(|text| json!({"annotation_level": "failure", "message": text})).collect();
    if steps.is_empty() {
        job["runner_name"] = "".into();
    }
    if !errors_in_log.is_empty() {
        let line = |text: &str| format!("2026-01-02T03:04:05.1234567Z {text}\r\n");
        let errors: String = errors_in_log.iter().map(|error| line(&format!("##[error]{error}"))).collect();
        job["log"] = format!("\u{feff}{}{errors}{}", line("Current runner version"), line("Cleaning up")).into();
    }
    job
}

pub fn lost_job(name: &str) -> Value {
    explained_job(name, "failure", &["success", "in_progress", "pending"], &[LOST_RUNNER], &[])
}

impl Actions {
    pub fn start(sandbox: &Sandbox) -> Self {
        let repository = Arc::new(Mutex::new(Repository::default()));
        let shared = repository.clone();
        repository.lock().unwrap().log_server = Server::start(move |request| shared.lock().unwrap().log(request)).url;
        let shared = repository.clone();
        let github = GitHub::meddled(sandbox, move |request| shared.lock().unwrap().answer(request));
        Self { github, repository }
    }

    pub fn repository(&self) -> MutexGuard<'_, Repository> {
        self.repository.lock().unwrap()
    }

    /// As `STATE: DESCRIPTION`, the oldest first.
    pub fn statuses_of(&self, sha: &str) -> Vec<String> {
        let show = |status: &Value| {
            format!("{}: {}", status["state"].as_str().unwrap(), status["description"].as_str().unwrap())
        };
        self.repository().statuses.iter().filter(|status| status["sha"] == sha).map(show).collect()
    }

    pub fn states_of(&self, sha: &str) -> Vec<String> {
        self.statuses_of(sha).iter().map(|status| status.split(':').next().unwrap().to_owned()).collect()
    }

    /// Returns when this many whole polls have begun and ended.
    pub fn wait_for_polls(&self, count: usize) {
        let before = self.repository().polls;
        super::eventually("more polls", || self.repository().polls > before + count);
    }
}

impl Repository {
    /// Opens a pull request from a fork, or pushes to it. The new head gets a run with these jobs, if there are any.
    pub fn push(&mut self, number: u64, sha: &str, jobs: Vec<Value>) {
        self.pulls.retain(|pull| pull["number"] != number);
        self.pulls.push(json!({
            "number": number, "state": "open", "title": "Fix a kernel", "body": null, "user": {"login": "author"},
            "head": {"sha": sha, "ref": format!("fix-{number}"), "repo": {"full_name": "fork/r"}},
            "base": {"sha": "ba5e", "ref": "develop"}, "labels": [], "updated_at": Timestamp::now().to_string(),
        }));
        if !jobs.is_empty() {
            self.add_run(number, 1, jobs);
        }
    }

    pub fn pull(&mut self, number: u64) -> &mut Value {
        self.pulls.iter_mut().find(|pull| pull["number"] == number).unwrap()
    }

    pub fn add_run(&mut self, number: u64, workflow: u64, jobs: Vec<Value>) -> &mut Value {
        let head = self.pull(number)["head"].clone();
        let id = self.runs.len() + 1;
        self.runs.push(json!({
            "id": id, "workflow_id": workflow, "run_attempt": 1, "event": "pull_request", "pull_requests": [],
            "head_sha": head["sha"], "head_branch": head["ref"], "head_repository": head["repo"],
            "created_at": jobs.first().map_or(minutes_ago(60).into(), |job| job["created_at"].clone()),
        }));
        self.set_jobs(id, jobs);
        &mut self.runs[id - 1]
    }

    /// The run's own status follows from them.
    pub fn set_jobs(&mut self, run_id: usize, mut jobs: Vec<Value>) {
        for (index, job) in jobs.iter_mut().enumerate() {
            let id = run_id * 1000 + index;
            job["id"] = id.into();
            job["check_run_url"] = format!("https://api.github.invalid/repos/o/r/check-runs/{id}").into();
        }
        let first_with = |field: &str, values: [&'static str; 3]| {
            values.into_iter().find(|value| jobs.iter().any(|job| job[field] == *value))
        };
        let status = first_with("status", ["in_progress", "queued", "waiting"]);
        let conclusion = first_with("conclusion", ["failure", "cancelled", "success"]).unwrap_or("action_required");
        let run = &mut self.runs[run_id - 1];
        run["status"] = status.unwrap_or("completed").into();
        run["conclusion"] = status.is_none().then_some(conclusion).into();
        run["jobs"] = jobs.into();
    }

    pub fn add_status(&mut self, sha: &str, state: &str, description: &str, age_in_minutes: i64) -> &mut Value {
        self.statuses.push(json!({
            "sha": sha, "state": state, "context": "jobrun/job", "description": description, "target_url": null,
            "created_at": minutes_ago(age_in_minutes),
        }));
        self.statuses.last_mut().unwrap()
    }

    fn answer(&mut self, request: &Request) -> Option<Reply> {
        if let Some(reply) = self.trouble.as_ref().and_then(|trouble| trouble(request)) {
            return Some(reply);
        }
        let url = reqwest::Url::parse(&format!("http://{}{}", request.header("host")?, request.path)).unwrap();
        let query: HashMap<String, String> = url.query_pairs().into_owned().collect();
        let newest_first = |all: &[Value], is_wanted: &dyn Fn(&Value) -> bool| {
            Vec::from_iter(all.iter().rev().filter(|item| is_wanted(item)).cloned())
        };
        let (key, items) = match Vec::from_iter(url.path_segments()?.skip(5))[..] {
            ["statuses", sha] if request.method == "POST" => {
                let mut status: Value = serde_json::from_slice(&request.body).unwrap();
                status["sha"] = sha.into();
                status["created_at"] = minutes_ago(0).into();
                self.statuses.push(status);
                self.cost += 1;
                return Some(Reply::new(201, "{}"));
            }
            ["pulls", number] => {
                let pull = self.pulls.iter().find(|pull| pull["number"].as_u64() == number.parse().ok())?.clone();
                return Some(self.conditional(request, &pull));
            }
            ["pulls"] => {
                self.polls += usize::from(!query.contains_key("page"));
                (None, newest_first(&self.pulls, &|pull| pull["state"] == query["state"]))
            }
            ["commits", sha, "statuses"] => (None, newest_first(&self.statuses, &|status| status["sha"] == sha)),
            ["actions", "runs"] => {
                let mut runs = newest_first(&self.runs, &|run| match query.get("status") {
                    Some(status) => run["status"] == *status || run["conclusion"] == *status,
                    None => run["head_sha"] == query["head_sha"],
                });
                runs.truncate(1000);
                runs.iter_mut().for_each(|run| run["jobs"] = Value::Null);
                (Some("workflow_runs"), runs)
            }
            ["actions", "runs", id, "jobs"] => {
                let mut jobs = self.runs[id.parse::<usize>().unwrap() - 1]["jobs"].as_array()?.clone();
                for job in &mut jobs {
                    job.as_object_mut()?.retain(|key, _| key != "annotations" && key != "log");
                }
                (Some("jobs"), jobs)
            }
            ["actions", "jobs", id, "logs"] => {
                self.cost += 1;
                return Some(Reply::new(302, "").header("location", format!("{}/{id}", self.log_server)));
            }
            ["check-runs", ..] if request.header("authorization")?.ends_with(FINE_GRAINED_TOKEN) => {
                self.cost += 1;
                return Some(Reply::new(403, r#"{"message": "Resource not accessible by personal access token"}"#));
            }
            ["check-runs", id, "annotations"] => (None, self.job(id)["annotations"].as_array()?.clone()),
            _ => return None,
        };
        let number = |name: &str, default: usize| query.get(name).map_or(default, |text| text.parse().unwrap());
        let size = number("per_page", 30).min(100);
        let page = number("page", 1);
        let shown: Value = items.iter().skip((page - 1) * size).take(size).cloned().collect();
        let body = key.map_or(shown.clone(), |key| json!({"total_count": items.len(), key: shown}));
        let reply = self.conditional(request, &body);
        if page * size >= items.len() {
            return Some(reply);
        }
        let mut next = url.clone();
        let others = url.query_pairs().filter(|(name, _)| name != "page");
        next.query_pairs_mut().clear().extend_pairs(others).append_pair("page", &(page + 1).to_string());
        Some(reply.header("link", format!("<{next}>; rel=\"next\"")))
    }

    fn job(&self, id: &str) -> &Value {
        let id: usize = id.parse().unwrap();
        &self.runs[id / 1000 - 1]["jobs"][id % 1000]
    }

    /// This server knows nothing of GitHub's tokens, and refuses a request that has one.
    fn log(&self, request: &Request) -> Reply {
        match self.job(&request.path[1..])["log"].as_str() {
            _ if request.header("authorization").is_some() => Reply::new(403, "<Error>AuthenticationFailed</Error>"),
            Some(log) => Reply::new(200, log.to_owned()),
            None => Reply::new(404, "<Error>BlobNotFound</Error>"),
        }
    }

    fn conditional(&mut self, request: &Request, body: &Value) -> Reply {
        let body = body.to_string();
        let tag = BuildHasherDefault::<DefaultHasher>::default().hash_one(&body).to_string();
        self.cost += usize::from(request.header("if-none-match") != Some(&format!("\"{tag}\"")));
        Reply::tagged(request, &tag, body.into()).header("x-ratelimit-limit", 5000)
    }
}
