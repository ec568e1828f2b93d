//! Starts one script through `phase.sh`, streams its output, and reads the report on it.

use std::{fmt::Debug, path::Path, time::Duration};

use indexmap::IndexMap;

use crate::{
    base::{FromText, Identifier, raw, show_size},
    job::active_job::ActiveJob,
    model::{Events, Fault, FaultKind, Outcome, Output, Tail, signal_behind},
    runner::ExecContext,
    shell::{Chunk, Delimiter, Mark, Piece, Process, Program, WindowSize, quote, scripts},
    spec::job::{FaultSign, Phase},
};

/// For the four files together.
const MAX_REPORT_BYTES: usize = 4 << 20;
const FILES: [(&str, &str, &str); 4] = [
    ("env", "JOBRUN_ENV", "GITHUB_ENV"),
    ("path", "JOBRUN_PATH", "GITHUB_PATH"),
    ("output", "JOBRUN_OUTPUT", "GITHUB_OUTPUT"),
    ("summary", "JOBRUN_SUMMARY", "GITHUB_STEP_SUMMARY"),
];

pub struct Launch<'a> {
    pub exec: &'a ExecContext,
    pub mark: Mark,
    pub script: &'a str,
    pub prelude: String,
    /// Empty for the default shell.
    pub shell: &'a [String],
    pub workdir: Option<&'a str>,
    pub env: IndexMap<String, String>,
    /// Directories to put before `PATH`, the first one first.
    pub path: Vec<String>,
    /// A value for `GIT_CONFIG_PARAMETERS`.
    pub git: String,
    /// Whether what it starts may outlive it, if it passes.
    pub may_leave_processes: bool,
}

#[derive(Debug, Default)]
pub struct Report {
    pub code: u8,
    pub killed_for_memory: bool,
    /// Whether processes that must end with it may still be running.
    pub has_leftovers: bool,
    /// Bytes that it wrote, to any place.
    pub written: u64,
    /// Bytes free on the workspace's disk, measured after a failure.
    pub free: Option<u64>,
    pub env: String,
    pub path: String,
    pub output: String,
    pub summary: String,
}

impl Launch<'_> {
    /// What the names of this script's files start with.
    pub fn files(&self) -> String {
        format!("{}/{}", self.exec.control, self.mark)
    }

    /// Sets up `jr_enter`. `more` are variables beside the job's.
    fn entry(&self, command: Vec<String>, script: &str, prelude: &str, more: &[String]) -> Program {
        let exec = self.exec;
        let files = self.files();
        let four =
            FILES.iter().flat_map(|(file, ours, theirs)| [ours, theirs].map(|name| format!("{name}={files}.{file}")));
        let workdir =
            self.workdir.map_or(exec.workdir.clone().into(), |workdir| Path::new(&exec.workspace).join(workdir));
        let (usual, unusual): (Vec<_>, Vec<_>) =
            self.env.iter().partition(|(name, _)| Identifier::from_text(name).is_ok());
        let assignment = |(name, value): (&String, &String)| format!("{name}={value}");
        Program::new()
            .set("files", &files)
            .set("mark", self.mark)
            .set("uid", exec.uid)
            .set("workdir", workdir.display())
            .set("script", script)
            // Sourcing gives the last command's status, and `[ x ] && y` must not end the phase.
            .set("prelude", format!("{prelude}\n:\n"))
            .set("path", self.path.iter().map(|directory| format!("{directory}:")).collect::<String>())
            .set("git", &self.git)
            .list("env", usual.into_iter().map(assignment).chain(four).chain(more.to_vec()))
            .list("unusual_env", unusual.into_iter().map(assignment))
            .list("command", command)
            .then(scripts::SET_MARK)
            .then(scripts::ENTER)
    }

    /// `shell` is one that waits for a program, as the phase's user.
    pub async fn start(&self, shell: Process) -> Result<Running, Fault> {
        let (command, script) = self.command(&self.files())?;
        let delimiter = Delimiter::random();
        let program = self.entry(command, &script, &self.prelude, &[]).set("delimiter", delimiter.word());
        let program = program.set("in_container", self.exec.in_container).set("workspace", &self.exec.workspace);
        let program = program.set("may_leave_processes", self.may_leave_processes);
        let process = shell.run(&program.then(scripts::MARKED).then(scripts::PHASE)).await;
        Ok(Running { process, delimiter, output_ended: false, report: Vec::new(), background: Vec::new() })
    }

    /// A program that gives a person the shell which the script would have, after the prelude.
    pub fn interactive(&self, size: WindowSize, terminal_type: Option<String>) -> Program {
        let files = self.files();
        let kind = terminal_type.unwrap_or("xterm".into());
        let command = match &self.exec.bash {
            Some(bash) => vec![bash.clone(), "--rcfile".into(), format!("{files}.prelude"), "-i".into()],
            None => vec![self.exec.sh.clone(), "-i".into()],
        };
        let more = [format!("ENV={files}.prelude"), format!("JOBRUN_SCRIPT={files}.script"), format!("TERM={kind}")];
        let prelude = format!("{}\nset +eu; unset ENV; PS1='jobrun:$PWD$ '", self.prelude);
        let program = self.entry(command, self.script, &prelude, &more);
        program.set("rows", size.rows).set("columns", size.columns).then(scripts::TERMINAL)
    }

    /// The command, and the text of the script file that it runs.
    fn command(&self, files: &str) -> Result<(Vec<String>, String), Fault> {
        let words = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect::<Vec<_>>();
        let sh = words(&[&self.exec.sh, "-e"]);
        let bash = self.exec.bash.as_deref().map(|bash| words(&[bash, "--norc", "-eo", "pipefail"]));
        let default = bash.clone().unwrap_or(sh.clone());
        let mut command = match self.shell {
            [] => default.clone(),
            [name] if name == "sh" => sh,
            [name] if name == "bash" => {
                bash.ok_or(FaultKind::Image.because("the phase asks for bash, and there is none"))?
            }
            custom => custom.to_vec(),
        };
        if !command.iter().any(|word| word.contains("{0}")) {
            command.push("{0}".into());
        }
        command.iter_mut().for_each(|word| *word = word.replace("{0}", &format!("{files}.script")));
        let prelude = format!("{files}.prelude");
        let is_shell =
            ["sh", "bash", "dash", "ash", "ksh", "zsh"].contains(&command[0].rsplit('/').next().unwrap_or_default());
        Ok(match (self.prelude.is_empty(), is_shell) {
            (true, _) => (command, self.script.to_owned()),
            // On the script's first line, so that its line numbers stay right.
            (false, true) => (command, format!(". {}; {}", quote(&prelude), self.script)),
            (false, false) => {
                ([default, words(&["-c", r#". "$0"; exec "$@""#, &prelude]), command].concat(), self.script.to_owned())
            }
        })
    }
}

pub struct Running {
    process: Process,
    delimiter: Delimiter,
    output_ended: bool,
    report: Vec<u8>,
    /// Output that came after the script's end.
    background: Vec<u8>,
}

impl Running {
    /// Passes the output on until the script has ended. Dropping this future loses nothing.
    pub async fn report(&mut self, output: &mut Output) -> Result<Report, Outcome> {
        loop {
            output.wait_for_room().await;
            let Some(chunk) = self.process.next_chunk().await else { break };
            match chunk {
                Chunk::Stdout(bytes) => self.delimiter.push(&bytes, |piece| match piece {
                    Piece::Marker => self.output_ended = true,
                    Piece::Bytes(bytes) if self.output_ended => self.background.extend_from_slice(bytes),
                    Piece::Bytes(bytes) => output.write(bytes),
                }),
                Chunk::Stderr(bytes) => self.report.extend(bytes),
            }
            if self.report.len() > MAX_REPORT_BYTES {
                let limit = show_size(MAX_REPORT_BYTES as u64);
                return Err(Outcome::failed(format!("wrote more than the limit of {limit} to its four files")));
            }
            if let Some(report) = self.output_ended.then(|| parse(&self.delimiter.fields(&self.report))).flatten() {
                return Ok(report);
            }
        }
        let code = std::mem::replace(&mut self.process.exit_code, Box::pin(async { None })).await;
        // If the container or the engine went away, the caller hears of it meanwhile and knows better.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        Err(match code {
            // The runtime's codes for a command that it could not start.
            Some(code @ (126..=128)) => {
                FaultKind::Engine.because(format!("could not be started (exit code {code})")).into()
            }
            Some(code @ 1..) => Outcome::Failed { code, reason: format!("was killed, with exit code {code}") },
            _ => FaultKind::Engine.because("ended with no exit code from the engine").into(),
        })
    }

    /// Goes on logging what the script left in the background, for as long as that lives.
    pub fn detach(self, events: &Events) {
        let Self { mut process, background, .. } = self;
        let mut output = events.output();
        tokio::spawn(async move {
            tokio::io::AsyncWriteExt::write_all(&mut process.stdin, b"\n").await.ok();
            output.write(&background);
            while let Some(chunk) = process.next_chunk().await {
                if let Chunk::Stdout(bytes) = chunk {
                    output.write(&bytes);
                    output.wait_for_room().await;
                }
            }
            output.finish();
        });
    }
}

/// None until all fields are there.
fn parse(fields: &[&[u8]]) -> Option<Report> {
    let fields: [&[u8]; 10] = fields.get(..10)?.try_into().ok()?;
    let [_, code, kills, leftovers, written, disk, env, path, output, summary] = fields.map(raw::to_text);
    let free_kib = disk.lines().nth(1).and_then(|line| line.split_whitespace().nth(3)?.parse::<u64>().ok());
    Some(Report {
        code: code.parse().ok()?,
        killed_for_memory: kills != "0",
        has_leftovers: leftovers != "0",
        written: written.parse().ok()?,
        free: free_kib.map(|kib| kib << 10),
        env,
        path,
        output,
        summary,
    })
}

/// With less free than this after a failure, the disk is to blame.
const FULL_DISK: u64 = 1 << 20;
const NOT_EXECUTABLE: u8 = 126;
const KILLED_BY_SIGBUS: u8 = 128 + 7;

/// A script may delete its files as it fails. The error alone proves nothing, since a test may print it.
fn has_filled_the_disk(report: &Report, output: &Tail) -> bool {
    output.mentions("No space left on device") && report.free.is_some_and(|free| report.written >= free / 2)
}

/// Turns a failure into a fault, if one of the phase's patterns for that was `found` in its output.
pub fn blame_machine_for_output(outcome: Outcome, found: Option<String>) -> Outcome {
    match (&outcome, found) {
        (Outcome::Failed { reason, .. } | Outcome::TimedOut(reason), Some(pattern)) => FaultKind::Phase
            .because(format!("{reason}, and its output has `{pattern}`, which `fault_on` marks as a machine fault"))
            .into(),
        _ => outcome,
    }
}

/// As a shell, `make` and the loader of libraries report a file that may not be run.
fn could_not_run_a_program(report: &Report, output: &Tail) -> bool {
    report.code == NOT_EXECUTABLE
        || ["Permission denied", "failed to map segment"].iter().any(|words| output.mentions(words))
}

/// A reason says what the script did, and leaves out its name.
pub fn outcome_of(report: &Report, output: &Tail, phase: &Phase, job: &ActiveJob) -> Outcome {
    let code = report.code;
    let failed = |detail: &str| Outcome::Failed { code, reason: format!("exited with {code}{detail}") };
    if code == 0 {
        Outcome::Passed
    } else if report.killed_for_memory {
        failed(&format!(" after a kill for lack of memory ({})", job.runner_plan.memory_limit()))
    } else if report.free.is_some_and(|free| free < FULL_DISK) {
        FaultKind::Disk.because(format!("exited with {code}, and the workspace's disk is full")).into()
    } else if has_filled_the_disk(report, output) {
        FaultKind::Disk.because(format!("exited with {code}, and the workspace's disk was full while it ran")).into()
    } else if let Some(why) = job.executor.why_programs_cannot_run()
        && could_not_run_a_program(report, output)
    {
        FaultKind::Disk.because(format!("exited with {code}, and {why}")).into()
    } else if phase.fault_on.iter().any(|sign| matches!(sign, FaultSign::ExitCode(listed) if listed.get() == code)) {
        FaultKind::Phase.because(format!("exited with {code}, which `fault_on` marks as a machine fault")).into()
    } else if code == KILLED_BY_SIGBUS {
        failed(" (SIGBUS, often from a full /dev/shm; see --shm-size)")
    } else {
        failed(&signal_behind(code).map(|signal| format!(" ({signal})")).unwrap_or_default())
    }
}
