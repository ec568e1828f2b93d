//! The result of one check.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// Some jobs will not run, or will be slow.
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    /// None for the machine that jobrun is on.
    pub runner: Option<String>,
    pub check: String,
    pub status: Health,
    pub detail: String,
    pub remedy: Option<String>,
    /// What a program printed, for a bug report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

impl Diagnosis {
    pub fn ok(check: &str, detail: impl ToString) -> Self {
        let detail = detail.to_string();
        Self { runner: None, check: check.into(), status: Health::Ok, detail, remedy: None, output: None }
    }

    pub fn with_output(self, output: impl ToString) -> Self {
        Self { output: Some(output.to_string()), ..self }
    }

    pub fn warning(check: &str, detail: impl ToString, remedy: impl ToString) -> Self {
        Self { status: Health::Warning, remedy: Some(remedy.to_string()), ..Self::ok(check, detail) }
    }

    pub fn failed(check: &str, detail: impl ToString, remedy: impl ToString) -> Self {
        Self { status: Health::Failed, ..Self::warning(check, detail, remedy) }
    }
}
