//! Labels: whether a failure is new, flaky, or there on the base branch too.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Something that passes or fails, and is known by the same name in other runs.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Subject {
    /// An item's phase. It is empty for a JUnit test.
    pub phase: String,
    pub name: String,
}

impl Subject {
    pub fn item(phase: &str, name: &str) -> Self {
        Self { phase: phase.to_owned(), name: name.to_owned() }
    }

    pub fn test(name: &str) -> Self {
        Self::item("", name)
    }
}

/// What the history says about a failure.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Finding {
    pub label: Option<Label>,
    /// In one line.
    pub evidence: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Label {
    Flaky,
    FailsOnBase,
    New,
}

impl Finding {
    pub fn new(label: Label, evidence: String) -> Self {
        Self { label: Some(label), evidence: Some(evidence) }
    }

    /// The label and its evidence, if there is one.
    pub fn words(&self) -> Option<String> {
        Some(format!("{}: {}", self.label?, self.evidence.as_ref()?))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
