//! Finds where an expression takes a name for a number or a truth value.
//!
//! minijinja gives an answer even if that name holds text: `'false'` is true, and so is `'2' > 4`. Values from job files,
//! outputs and variables are text, so an `if` would skip tests without a word.

use std::sync::LazyLock;

use minijinja::Value;
use regex::Regex;

use crate::base::parse_bool;

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w.]+|[<>=!]=|\S"#).unwrap());

#[derive(Debug, Clone)]
pub struct TypedUse {
    name: String,
    kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    ComparedWithNumber,
    ComparedWithBool,
    Truth,
    /// As in `a or b`. That may also give the first value that is not empty.
    TruthInCondition,
}

pub fn find(code: &str) -> Vec<TypedUse> {
    let tokens = TOKEN.find_iter(code).map(|token| token.as_str());
    let tokens = Vec::from_iter([""; 3].into_iter().chain(tokens).chain([""; 3]));
    let opens = |token| matches!(token, "" | "(" | "not" | "and" | "or" | "if" | "else");
    let closes = |token| matches!(token, "" | ")" | "and" | "or" | "if" | "else");
    let mut is_after_if = false;
    let mut uses = Vec::new();
    for &[third_before, second_before, before, name, after, second_after, third_after] in tokens.array_windows() {
        is_after_if = name == "if" || is_after_if && name != "else";
        let kind = match (opens(before), closes(after)) {
            (true, true) if (before, after) == ("(", ")") => None,
            (true, true) if before == "not" || is_after_if => Some(Kind::Truth),
            (true, true) => Some(Kind::TruthInCondition),
            (true, false) => comparison(after, second_after).filter(|_| closes(third_after)),
            (false, true) => comparison(before, second_before).filter(|_| opens(third_before)),
            (false, false) => None,
        };
        uses.extend(kind.map(|kind| TypedUse { name: name.to_owned(), kind }));
    }
    uses
}

fn comparison(operator: &str, other: &str) -> Option<Kind> {
    if !matches!(operator, "==" | "!=" | "<" | "<=" | ">" | ">=") {
        None
    } else if other.starts_with(|first: char| first.is_ascii_digit()) {
        Some(Kind::ComparedWithNumber)
    } else {
        matches!(other, "true" | "false" | "True" | "False").then_some(Kind::ComparedWithBool)
    }
}

impl TypedUse {
    /// What is wrong with it, if the name holds text.
    pub fn mistake(&self, context: &Value, is_condition: bool) -> Option<String> {
        let name = &self.name;
        let value = name.split('.').try_fold(context.clone(), |inside, part| inside.get_attr(part).ok())?;
        let text = value.as_str().filter(|text| !text.is_empty())?;
        match self.kind {
            Kind::ComparedWithNumber => Some(format!("`{name}` is text, and not a number; write `{name} | int`")),
            Kind::ComparedWithBool => Some(format!("`{name}` is text; compare it with text in quotes")),
            Kind::TruthInCondition if !is_condition => None,
            Kind::Truth | Kind::TruthInCondition => (parse_bool(text) == Ok(false)).then(|| {
                format!("`{name}` is the text '{text}', which would count as true; compare it with text in quotes")
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::lang::expr::values::to_value;

    fn is_mistake(code: &str, is_condition: bool) -> bool {
        let context = to_value(json!({"a": {"off": "false", "two": "2", "empty": "", "number": 2, "bool": false}}));
        find(code).iter().any(|found| found.mistake(&context, is_condition).is_some())
    }

    #[test]
    fn text_is_not_taken_for_a_number_or_a_truth_value() {
        for code in ["not a.off", "a.two <= 4", "x and (1.5 < a.two)", "a.off == false", "1 if x and a.off else 2"] {
            assert!(is_mistake(code, false), "{code}");
        }
        for code in ["a.off", "a.off or 'default'"] {
            assert!(is_mistake(code, true) && !is_mistake(code, false), "{code}");
        }
        for code in [
            "a.two | int > 1",
            "a.two == 2 | string",
            "a.off == 'false' and 'not a.off'",
            "a.two and a.empty and a.empty > 1",
            "not a.bool and a.number > 1",
            "x | default(a.off) == 'x'",
        ] {
            assert!(!is_mistake(code, true), "{code}");
        }
    }
}
