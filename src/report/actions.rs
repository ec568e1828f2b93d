//! What a run leaves for GitHub Actions: annotations, the step's outputs, and its summary.

use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
};

use indexmap::IndexMap;

use super::summary;
use crate::{
    base::{Environment, raw, text::plain},
    forge::ci_agent::Agent,
    model::{EXIT_USAGE, RunResult},
};

/// GitHub drops a larger summary whole.
const MAX_SUMMARY_BYTES: u64 = 1 << 20;
const MAX_ANNOTATION_LENGTH: usize = 4000;
const MAX_WARNINGS: usize = 8;

/// Text as the data of a workflow command.
pub fn escape(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn annotation(level: &str, title: &str, lines: &[String]) -> String {
    let title = escape(&plain(title)).replace(':', "%3A").replace(',', "%2C");
    let mut lines: Vec<String> = lines.iter().map(|line| plain(line)).collect();
    // GitHub cuts off the end, which is what matters most.
    while lines.len() > 2 && lines.join("\n").len() > MAX_ANNOTATION_LENGTH {
        lines.remove(1);
    }
    format!("::{level} title={title}::{}\n", escape(&lines.join("\n")))
}

pub fn annotations(result: &RunResult) -> String {
    let warnings = result.warnings.iter().take(MAX_WARNINGS);
    let mut text: String =
        warnings.map(|warning| annotation("warning", &result.job, std::slice::from_ref(warning))).collect();
    if result.exit_code != 0 {
        let last_lines = result.culprit().into_iter().flat_map(|phase| phase.last_lines.clone());
        let lines: Vec<String> =
            [summary::headline(result)].into_iter().chain(last_lines).chain(summary::findings(result)).collect();
        text += &annotation("error", &format!("{} {}", result.job, result.status), &lines);
    }
    text
}

/// The files through which a step of GitHub Actions reports to its workflow. Elsewhere there are none.
#[derive(Debug, Clone, Default)]
pub struct StepFiles {
    outputs: Option<PathBuf>,
    summary: Option<PathBuf>,
}

impl StepFiles {
    pub fn find(environment: &Environment) -> Self {
        if Agent::detect(environment) != Some(Agent::GitHub) {
            return Self::default();
        }
        let path = |name| environment.get(name).map(|path| environment.absolute(path));
        Self { outputs: path("GITHUB_OUTPUT"), summary: path("GITHUB_STEP_SUMMARY") }
    }

    /// `written` is the Markdown that the phases wrote.
    pub fn write(&self, result: &RunResult, written: &str) -> io::Result<()> {
        // One run of a matrix must not speak for the whole, which may yet be killed.
        if result.matrix.is_none() {
            self.write_outputs(&outputs_of(result))?;
        }
        let Some(path) = &self.summary else { return Ok(()) };
        let mut file = File::options().append(true).create(true).open(path)?;
        let text = markdown(result, written);
        let room = MAX_SUMMARY_BYTES.saturating_sub(file.metadata()?.len());
        file.write_all(&raw::from_text(&text[..text.floor_char_boundary(room as usize)]))
    }

    fn write_outputs(&self, outputs: &IndexMap<&str, String>) -> io::Result<()> {
        let Some(path) = &self.outputs else { return Ok(()) };
        let end = format!("jobrun-{:032x}", fastrand::u128(..));
        let entry = |(name, value): (&&str, &String)| match value.contains(['\n', '\r']) {
            true => format!("{name}<<{end}\n{value}\n{end}\n"),
            false => format!("{name}={value}\n"),
        };
        let text: String = outputs.iter().map(entry).collect();
        File::options().append(true).create(true).open(path)?.write_all(&raw::from_text(&text))
    }
}

fn outputs_of(result: &RunResult) -> IndexMap<&str, String> {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let from_phases = result.phases.iter().flat_map(|phase| &phase.outputs).filter(|(name, _)| is_name(name));
    let mut outputs: IndexMap<&str, String> = from_phases.map(|(name, value)| (name.as_str(), value.clone())).collect();
    let own = [
        ("outputs", serde_json::json!(outputs).to_string()),
        ("status", result.status.to_string()),
        ("fault", result.fault.map(|kind| kind.to_string()).unwrap_or_default()),
        ("exit_code", result.exit_code.to_string()),
        ("reason", plain(result.reason.as_deref().unwrap_or_default())),
        ("run", result.run.clone()),
    ];
    // GitHub ignores letter case in these names, and a phase must not overrule the verdict.
    outputs.retain(|name, _| own.iter().all(|(own, _)| !own.eq_ignore_ascii_case(name)));
    outputs.extend(own);
    outputs
}

/// Tells the workflow that no run was started, and that no other machine would do better.
pub fn refusal(message: &str, environment: &Environment) {
    if Agent::detect(environment) == Some(Agent::GitHub) {
        io::stdout().write_all(annotation("error", "jobrun", &[message.to_owned()]).as_bytes()).ok();
        let outputs = IndexMap::from([("exit_code", EXIT_USAGE.to_string()), ("reason", plain(message))]);
        StepFiles::find(environment).write_outputs(&outputs).ok();
    }
}

/// One line that Markdown shows as it is.
///
/// Nothing in it is escaped, since the agent would then miss the values that it masks in a summary.
fn literal(text: &str) -> String {
    let has_markup = text.contains(|c| r"\`*_[]<>|&~#!@$".contains(c)) || text.replace(": ", "").contains(':');
    if !has_markup {
        return text.to_owned();
    }
    let fence = fence_for(text, 1);
    format!("{fence} {text} {fence}")
}

/// More backticks than `text` has in a row.
fn fence_for(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    "`".repeat(least.max(longest + 1))
}

fn markdown(result: &RunResult, written: &str) -> String {
    let mut parts = vec![format!("### {}", literal(&summary::headline(result)))];
    parts.extend(result.link.iter().map(|link| format!("[The run's page and log](<{link}>)")));
    if !result.phases.is_empty() {
        let rows = summary::rows(result)
            .into_iter()
            .map(|row| format!("\n| {} |", row.map(|cell| literal(&cell).replace('|', r"\|")).join(" | ")));
        parts.push(format!("| phase | status | time | |\n|---|---|--:|---|{}", rows.collect::<String>()));
    }
    let warnings = result.warnings.iter().map(|warning| format!("warning: {}", plain(warning)));
    let remarks = summary::notable_items(result)
        .into_iter()
        .chain(summary::tests(result))
        .chain(summary::cards(result))
        .chain(warnings)
        .chain(summary::again(result).filter(|_| result.exit_code != 0).map(|line| plain(&line)));
    parts.push(remarks.map(|remark| format!("- {}\n", literal(&remark))).collect());
    for (title, lines) in summary::last_lines(result) {
        let lines = Vec::from_iter(lines.iter().map(|line| plain(line))).join("\n");
        let fence = fence_for(&lines, 3);
        parts.push(format!("The last lines of {}:\n\n{fence}\n{lines}\n{fence}", literal(&plain(&title))));
    }
    parts.push(written.to_owned());
    parts.iter().filter(|part| !part.is_empty()).map(|part| format!("{}\n\n", part.trim_end())).collect()
}
