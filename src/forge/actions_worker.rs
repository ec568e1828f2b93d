//! The process of GitHub's runner agent that runs one job.
//!
//! It tells no step or hook of a cancel, or of the job's result. Its diagnostic log has both.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
};

use nix::unistd::Pid;

use crate::base::processes;

#[derive(Debug, PartialEq)]
pub enum WorkerEvent {
    /// The job was cancelled, or the step ran past its timeout.
    StepCancelled,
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
    file: BufReader<File>,
    /// A line of which only a part is written yet.
    line: Vec<u8>,
}

impl WorkerLog {
    /// Follows the log from now on. None if the process has none, as under act.
    pub fn follow(worker: Pid) -> Option<Self> {
        let is_log = |name: &str| name.starts_with("Worker_") && name.ends_with(".log");
        let mut files = processes::open_files(worker).into_iter();
        let path = files.find(|path| path.file_name().is_some_and(|name| is_log(&name.to_string_lossy())))?;
        let mut file = File::open(path).ok()?;
        file.seek(SeekFrom::End(0)).ok()?;
        Some(Self { file: BufReader::new(file), line: Vec::new() })
    }

    /// What has happened since the last call.
    pub fn read(&mut self) -> Vec<WorkerEvent> {
        let mut events = Vec::new();
        while self.file.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            events.extend(parse(String::from_utf8_lossy(&self.line).trim_end()));
            self.line.clear();
        }
        events
    }
}

fn parse(line: &str) -> Option<WorkerEvent> {
    let (head, message) = line.strip_prefix('[')?.split_once("] ")?;
    match head.rsplit(' ').next()? {
        "StepsRunner" if message == "Cancel current running step." => Some(WorkerEvent::StepCancelled),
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
