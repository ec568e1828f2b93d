//! `jobrun run --dry-run`.

mod preview;

use serde_json::Value;

use super::{
    foreground::with_events_on_stderr,
    output::{print_error, print_line},
};
use crate::{
    base::{input::Invalid, text::plain},
    job::github::consult_github,
    plan::Plan,
};

pub async fn execute(plans: Vec<Plan>, json: bool) -> Result<u8, Invalid> {
    let is_matrix = !plans[0].request.cell.is_empty();
    let mut previews = Vec::new();
    for mut plan in plans {
        match with_events_on_stderr(plan.secrets.clone(), async |events| consult_github(&mut plan, events).await).await
        {
            Ok(skipped) => previews.push(preview::of(&plan, skipped.as_deref())?),
            Err(outcome) => {
                print_error(plan.secrets.mask(outcome.reason().unwrap_or_default()));
                return Ok(outcome.exit_code());
            }
        }
    }
    let preview = if is_matrix { previews.into() } else { previews.remove(0) };
    print_line(if json { format!("{preview:#}") } else { outline(&preview).join("\n") });
    Ok(0)
}

/// Lays data out in the manner of YAML, for reading, and leaves out what is empty.
fn outline(value: &Value) -> Vec<String> {
    let indented = |lines: Vec<String>, first: &'static str| {
        lines
            .into_iter()
            .enumerate()
            .map(move |(index, line)| format!("{}{line}", if index == 0 { first } else { "  " }))
    };
    match value {
        Value::Null => Vec::new(),
        // The bar keeps a line from outside from being taken for a CI agent's command.
        Value::String(text) if text.trim_end().contains('\n') => {
            text.lines().map(|line| format!("| {}", plain(line))).collect()
        }
        Value::String(text) => vec![plain(text.trim_end_matches('\n'))],
        Value::Array(items) => items.iter().flat_map(|item| indented(outline(item), "- ")).collect(),
        Value::Object(map) => {
            let entry = |(key, item): (&String, &Value)| match outline(item) {
                lines if lines.is_empty() => lines,
                lines if lines.len() == 1 && !item.is_object() => {
                    vec![format!("{key}: {}", if item.is_array() { &lines[0][2..] } else { &lines[0] })]
                }
                lines => [format!("{key}:")].into_iter().chain(indented(lines, "  ")).collect(),
            };
            map.iter().flat_map(entry).collect()
        }
        other => vec![other.to_string()],
    }
}
