//! Checks the filters, tests and statuses in an expression. minijinja looks for a filter only when it is called, which may be hours later.

use std::sync::LazyLock;

use minijinja::{Environment, Value};
use regex::Regex;

use crate::base::{Invalid, Span};

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\w+|\S"#).unwrap());

/// GitHub spells them `success` and `failure`, and a comparison with those would never hold.
const STATUSES: [&str; 6] = ["passed", "failed", "timed_out", "fault", "cancelled", "skipped"];

pub fn check(code: &str, span: &Span, environment: &Environment) -> Result<(), Invalid> {
    let evaluate = |code: String| environment.compile_expression(&code)?.eval(Value::UNDEFINED);
    let exists = |kind: &str, name: &str| evaluate(format!("'{name}' is {kind}")).is_ok_and(|found| found.is_true());
    let is_text = |token: &str| token.starts_with(['\'', '"']);
    let tokens = Vec::from_iter(TOKEN.find_iter(code).map(|token| token.as_str()));
    for at in 0..tokens.len() {
        let (kind, name) = match tokens[at..] {
            ["|", "capture", "(", pattern, ")", ..] if is_text(pattern) => {
                let refusal = |_| span.error("the pattern of `capture` is not a regular expression");
                evaluate(format!("'' | capture({pattern})")).map_err(refusal)?;
                continue;
            }
            ["|", "map", "(", name, ..] if is_text(name) => ("filter", name),
            ["|", "select" | "reject", "(", name, ..] | ["|", "selectattr" | "rejectattr", "(", _, ",", name, ..]
                if is_text(name) =>
            {
                ("test", name)
            }
            ["|", name, ..] => ("filter", name),
            ["is", "not", name, ..] | ["is", name, ..] => ("test", name),
            ["phases", ".", _, ".", "status", "=" | "!", "=", value, ..] if is_text(value) => {
                if !STATUSES.contains(&value.trim_matches(['\'', '"'])) {
                    let error = span.narrowed_to(value).error(format!("no phase has the status {value}"));
                    return Err(error.help(format!("a status is one of {}", STATUSES.join(", "))));
                }
                continue;
            }
            [".", name, "(", ..] => {
                let error = span.narrowed_to(name).error(format!("values have no method `{name}`"));
                return Err(error.help("use a filter or a test, as in `text | split` or `text is startingwith('a')`"));
            }
            _ => continue,
        };
        let name = name.trim_matches(['\'', '"']);
        if !exists(kind, name) {
            return Err(span.narrowed_to(name).error(format!("there is no {kind} named `{name}`")));
        }
    }
    Ok(())
}
