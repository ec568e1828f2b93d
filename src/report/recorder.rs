//! The listener that every run has. It writes the run's record, and passes each event on to the caller's listener.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    actions::StepFiles,
    log_file::LogFile,
    result_builder::{EarlierArtifacts, ResultBuilder},
    text::{Style, Text},
    words,
};
use crate::{
    base::{Secrets, files, seconds, text::plain},
    model::{Event, Fault, FaultKind, LeaseResult, Listener, Outcome, RunResult},
    store::record::{self, Activity, Record, RunningItem},
};

const MAX_SUMMARY_BYTES: usize = 1 << 20;

pub struct RecordSettings {
    pub directory: PathBuf,
    pub max_log_bytes: u64,
    pub secrets: Secrets,
    pub destinations: Destinations,
    /// When the run began.
    pub began: Instant,
}

impl RecordSettings {
    pub fn artifacts_directory(&self) -> PathBuf {
        self.destinations.artifacts.clone().unwrap_or(self.directory.join("artifacts"))
    }
}

pub struct Recorder {
    settings: RecordSettings,
    record: Record,
    log: LogFile,
    log_text: Text,
    builder: ResultBuilder,
    activity: Activity,
    /// What the phases wrote to `$JOBRUN_SUMMARY`, masked.
    summary: String,
    /// Whether a script has added a secret, which the log may show before that point.
    has_late_secrets: bool,
    next: Box<dyn Listener>,
}

impl Recorder {
    /// `result` has what is known as the run begins.
    pub fn create(settings: RecordSettings, result: RunResult, next: Box<dyn Listener>) -> io::Result<Self> {
        let record = Record::create(settings.directory.clone(), &result)?;
        Ok(Self {
            log: LogFile::create(&record.log(), settings.max_log_bytes)?,
            log_text: Text::new(Style::Stamped, settings.secrets.clone()),
            builder: ResultBuilder::new(result),
            activity: Activity::default(),
            summary: String::new(),
            has_late_secrets: false,
            settings,
            record,
            next,
        })
    }

    pub fn log_path(&self) -> PathBuf {
        self.record.log()
    }

    /// The masked result that the run would have if it ended now with this outcome.
    pub fn preview(&self, outcome: &Outcome) -> RunResult {
        let mut result = self.masked_result();
        result.conclude(outcome);
        result.mask(&self.settings.secrets);
        result
    }

    /// Makes the log's file whole, and gives what the phases wrote for the summary. Both hide every secret that is known by now.
    pub fn prepare_for_readers(&mut self) -> io::Result<String> {
        let secrets = &self.settings.secrets;
        self.log.settle();
        if let Some(error) = &self.log.error {
            return Err(io::Error::other(format!("the log was not written: {error}")));
        }
        if self.has_late_secrets {
            self.log.overwrite(secrets)?;
        }
        Ok(secrets.mask(&self.summary))
    }

    /// Gives the verdict to the record, the destinations and the log. The commands run the same again.
    pub fn conclude(&mut self, outcome: Outcome, command: Option<String>, rerun_command: Option<String>) -> RunResult {
        let outcome = self.check_log(outcome);
        // A later phase may have added a secret.
        self.summary = self.settings.secrets.mask(&self.summary);
        self.builder.result.conclude(&outcome);
        self.builder.result.command = command;
        self.builder.result.rerun_command = rerun_command;
        let result = self.deliver();
        if !result.artifacts.is_empty() {
            let directory = self.settings.artifacts_directory();
            self.add(Event::ArtifactsCollected { count: result.artifacts.len(), directory });
        }
        if let Err(error) = self.record.conclude(&result, &self.summary) {
            self.add(Event::Warning(format!("cannot write the result to its record: {error}")));
        }

        self.add(Event::Finished {
            result: result.clone().into(),
            summary: self.summary.clone(),
            log: self.log_path(),
        });
        self.settle_log();
        result
    }

    /// Writes the result where the caller wants it, and gives it. A run whose result is not there does not pass.
    fn deliver(&mut self) -> RunResult {
        let mut result = self.masked_result();
        if let Err(fault) = self.settings.destinations.deliver_result(&result) {
            self.note_undelivered(&mut result, fault);
        }
        if let Err(fault) = self.settings.destinations.deliver_to_step(&result, &self.summary) {
            self.note_undelivered(&mut result, fault);
            // The copy must not say that the run has passed.
            self.settings.destinations.deliver_result(&result).ok();
        }
        result
    }

    fn note_undelivered(&mut self, result: &mut RunResult, fault: Fault) {
        if result.exit_code == 0 {
            result.conclude(&fault.into());
        } else {
            result.warnings.push(fault.reason.clone());
            self.add(Event::Warning(fault.reason));
        }
    }

    /// Makes the log's file end with the latest events, even if it is past its limit.
    pub fn settle_log(&mut self) {
        self.log.settle();
    }

    /// A run whose log was lost does not pass.
    fn check_log(&mut self, outcome: Outcome) -> Outcome {
        match self.log.error.as_ref().map(|error| FaultKind::Disk.io("cannot write the log", error)) {
            Some(fault) if outcome.is_success() => return fault.into(),
            Some(fault) => self.add(Event::Warning(fault.reason)),
            None if self.log.is_over_limit() => self.add(Event::Warning(
                "the log grew past limits.log, so its file keeps only the head and the tail".into(),
            )),
            None => {}
        }
        outcome
    }

    fn add(&mut self, event: Event) {
        self.on_event(&event, Timestamp::now());
    }

    fn masked_result(&self) -> RunResult {
        RunResult { seconds: seconds(self.settings.began.elapsed()), ..self.builder.masked(&self.settings.secrets) }
    }

    fn add_to_summary(&mut self, markdown: &str) {
        if self.summary.len() + markdown.len() > MAX_SUMMARY_BYTES {
            self.add(Event::Warning("the summary is past its limit of 1 MiB, so this phase's part is left out".into()));
        } else {
            self.summary += &self.settings.secrets.mask(markdown.trim_end_matches('\n'));
            self.summary.push('\n');
        }
    }

    fn update_activity(&mut self, event: &Event) {
        let activity = &mut self.activity;
        match event {
            Event::Waiting { what, .. } => {
                let waiting_for = Some(self.settings.secrets.mask(&words::awaited(what)));
                if activity.waiting_for == waiting_for {
                    return;
                }
                activity.waiting_for = waiting_for;
            }
            Event::CardWaitEnded { .. } | Event::JobStarted { .. } | Event::AttemptStarted { .. }
                if activity.waiting_for.is_some() =>
            {
                activity.waiting_for = None;
            }
            Event::LeaseTaken { cards, .. } => {
                // A second lease of a wrapped command counts from the start of the first.
                let start = seconds(self.settings.began.elapsed());
                let lease = activity.lease.get_or_insert(LeaseResult { devices: Vec::new(), start, seconds: 0.0 });
                lease.devices.extend(cards.iter().map(u32::to_string));
            }
            Event::LeaseReturned { cards, .. } => {
                let is_returned = |id: &String| cards.iter().any(|card| card.to_string() == *id);
                activity.lease.iter_mut().for_each(|lease| lease.devices.retain(|id| !is_returned(id)));
                activity.lease.take_if(|lease| lease.devices.is_empty());
            }
            Event::ItemLogOpened { name, spool } => {
                let start = if spool.is_some() { 0 } else { self.log.length() };
                activity.items.push(RunningItem { name: name.clone(), spool: spool.clone(), start });
            }
            Event::ItemEnded { name, .. } => {
                let Some(index) = activity.items.iter().position(|item| item.name == *name) else { return };
                activity.items.remove(index);
            }
            _ => return,
        }
        activity.write(&self.record.directory).ok();
    }

    fn set_earlier_attempt_aside(&mut self) {
        self.summary.clear();
        let EarlierArtifacts { attempt, names } = self.builder.set_earlier_attempt_aside();
        for name in names {
            let from = self.settings.artifacts_directory().join(&name);
            let to = self.record.directory.join(format!("artifacts-{attempt}")).join(&name);
            let moved = fs::create_dir_all(to.parent().unwrap_or(&to)).and_then(|()| fs::rename(&from, &to));
            moved.or_else(|_| fs::copy(&from, &to).map(drop)).and_then(|()| files::remove(&from)).ok();
        }
    }
}

impl Listener for Recorder {
    fn on_event(&mut self, event: &Event, time: Timestamp) {
        match event {
            Event::JobStarted { .. } => self.set_earlier_attempt_aside(),
            Event::SummaryWritten(markdown) => self.add_to_summary(markdown),
            Event::MaskAdded(_) => self.has_late_secrets = true,
            _ => {}
        }

        if self.builder.add(event) {
            // On a full disk the earlier state stands, which is still true as far as it goes.
            self.record.update(&self.masked_result()).ok();
        }
        self.log.record(event, &self.log_text.render(event, time));
        // After the log, so that an item that is no longer running is found there.
        self.update_activity(event);
        self.next.on_event(event, time);
    }
}

#[derive(Debug, Clone, Default)]
pub struct Destinations {
    /// A file for a copy of the result.
    pub result: Option<PathBuf>,
    /// A directory for the artifacts, in place of the one in the record.
    pub artifacts: Option<PathBuf>,
    pub step: StepFiles,
    /// The caller's, for the copy of the result.
    pub umask: u32,
}

impl Destinations {
    pub fn deliver_result(&self, result: &RunResult) -> Result<(), Fault> {
        self.write_result(result).map_err(|error| FaultKind::Disk.io("cannot write the result to --result", &error))
    }

    /// `summary` is the Markdown that the phases wrote.
    pub fn deliver_to_step(&self, result: &RunResult, summary: &str) -> Result<(), Fault> {
        let doing = "cannot write the result to the step's outputs and summary";
        self.step.write(result, summary).map_err(|error| FaultKind::Disk.io(doing, &error))
    }

    pub fn write_result(&self, result: &impl serde::Serialize) -> io::Result<()> {
        let Some(path) = &self.result else { return Ok(()) };
        if let Some(renamed) = files::write(path, &record::to_json(result), 0o666 & !self.umask, is_result)? {
            // The result is written, so it cannot have this warning any more.
            writeln!(io::stderr(), "jobrun: warning: {}", plain(&renamed.to_string())).ok();
        }
        Ok(())
    }
}

fn is_result(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    head.starts_with("{\n  \"version\": ")
        && ["run", "job"].iter().all(|key| head.contains(&format!("\n  \"{key}\": ")))
}
