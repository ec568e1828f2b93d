//! A run of the binary that has ended, and what tests ask of one.

use std::{fs, path::PathBuf};

use serde_json::Value;

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub run: String,
    pub record: PathBuf,
    pub result: Value,
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let tail = &self.stdout[self.stdout.floor_char_boundary(self.stdout.len().saturating_sub(6000))..];
        write!(f, "\nexit code {:?}\n--- stdout\n{tail}--- stderr\n{}", self.code, self.stderr)
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// `reason` is a part of the result's.
    #[track_caller]
    pub fn ends(&self, status: &str, code: i32, reason: &str) -> &Self {
        self.exits(code);
        assert_eq!((self.result["status"].as_str(), &self.result["exit_code"]), (Some(status), &code.into()), "{self}");
        assert!(self.result["reason"].as_str().unwrap_or_default().contains(reason), "not for `{reason}`: {self}");
        self
    }

    #[track_caller]
    pub fn passes(&self) -> &Self {
        self.ends("passed", 0, "")
    }

    #[track_caller]
    pub fn faults(&self, kind: &str, reason: &str) -> &Self {
        self.ends("fault", 125, reason);
        assert_eq!(self.result["fault"], kind, "{self}");
        self
    }

    /// Exit code 2, with no run.
    #[track_caller]
    pub fn is_refused(&self, words: &str) -> &Self {
        assert!(
            self.code == Some(2) && self.stderr.contains(words) && self.run.is_empty(),
            "not refused for `{words}`: {self}"
        );
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stdout.contains(words), "no `{words}` in: {self}");
        self
    }

    #[track_caller]
    pub fn never_says(&self, words: &str) -> &Self {
        assert!(!self.stdout.contains(words) && !self.stderr.contains(words), "`{words}` in: {self}");
        self
    }

    pub fn statuses(&self) -> Vec<&str> {
        self.result["phases"].as_array().unwrap().iter().map(|phase| phase["status"].as_str().unwrap()).collect()
    }

    /// One field of each item of a phase.
    pub fn of_items(&self, phase: usize, field: &str) -> Value {
        self.result["phases"][phase]["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    }

    pub fn log(&self) -> Vec<u8> {
        fs::read(self.record.join("log")).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}
