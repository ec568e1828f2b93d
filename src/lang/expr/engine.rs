//! One expression, and the minijinja environment that runs it.
//!
//! minijinja counts steps, but one step can take any time and memory, as `tojson` does with a huge `indent`.
//! So all of its work is done on a thread with limits. That includes compiling, which works out constants.

use std::{collections::BTreeSet, fmt::Debug, sync::LazyLock, time::Duration};

use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, Value, value::ValueKind};
use regex::Regex;

use super::{
    PR_FIELDS, calls,
    typed_uses::{self, TypedUse},
    values::{is_within, to_value},
};
use crate::base::{Invalid, Span, ThreadLimits, show_size};

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(MAX_STEPS));
    environment.remove_global("debug");
    environment.add_filter("capture", capture);
    environment.add_filter("fromjson", from_json);
    environment.add_filter("shell_split", shell_split);
    environment
});

fn capture(text: &str, pattern: &str) -> Result<String, Error> {
    let regex = Regex::new(pattern).map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))?;
    let group = usize::from(regex.captures_len() > 1);
    Ok(regex.captures(text).and_then(|found| found.get(group)).map_or("", |found| found.as_str()).to_owned())
}

fn from_json(text: &str) -> Result<Value, Error> {
    let json = serde_json::from_str::<serde_json::Value>(text);
    json.map(to_value).map_err(|error| Error::new(ErrorKind::InvalidOperation, format!("it is not JSON: {error}")))
}

fn shell_split(text: &str) -> Result<Vec<String>, Error> {
    shlex::split(text).ok_or_else(|| Error::new(ErrorKind::InvalidOperation, "a quote is not closed"))
}

#[derive(Debug, Clone)]
pub struct Expression {
    pub source: String,
    pub span: Span,
    /// The dotted names that it reads, such as `pr.title`.
    pub names: BTreeSet<String>,
    /// The source as minijinja is given it.
    code: String,
    typed_uses: Vec<TypedUse>,
}

impl Expression {
    pub fn parse(source: &str, within: &Span) -> Result<Self, Invalid> {
        let source = source.trim();
        let span = within.narrowed_to(source);
        if source.len() > MAX_SOURCE_BYTES {
            return Err(span.error(format!("this expression is longer than the limit of {MAX_SOURCE_BYTES} bytes")));
        }
        if is_only_a_name(source) {
            return Self::compile(source, span);
        }
        let compiled = THREAD.run({
            let source = source.to_owned();
            let span = span.clone();
            move || Self::compile(&source, span)
        });
        compiled.map_err(|why| span.error(format!("cannot read this expression: {why}")))?
    }

    fn compile(source: &str, span: Span) -> Result<Self, Invalid> {
        let code = keep_backslashes(source);
        let compiled = ENVIRONMENT.compile_expression(&code).map_err(|error| {
            let invalid = span.error(format!("cannot read this expression: {}", describe(&error)));
            let from_github = source.contains("&&") || source.contains("||") || source.starts_with('!');
            if from_github { invalid.help("write `and`, `or` and `not`") } else { invalid }
        })?;
        calls::check(&code, &span, &ENVIRONMENT)?;
        let mut names: BTreeSet<String> = compiled.undeclared_variables(true).into_iter().collect();
        names.extend(sliced_names(&code));
        names.retain(|name| ENVIRONMENT.globals().all(|(global, _)| global != name));
        // `if: pr` needs nothing from GitHub, but `pr[key]` and `pr | tojson` may need everything.
        static WHOLE_PR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\bpr\s*[\[|]").unwrap());
        if names.contains("pr") && WHOLE_PR.is_match(source) {
            names.extend(PR_FIELDS.map(|field| format!("pr.{field}")));
        }
        drop(compiled);
        Ok(Self { source: source.to_owned(), span, names, typed_uses: typed_uses::find(&code), code })
    }

    /// Whether it reads `root` or something inside that.
    pub fn uses(&self, root: &str) -> bool {
        self.names.iter().any(|name| is_within(name, root))
    }

    /// Whether it asks if some name has a value, and so can do without one.
    pub fn tests_for_undefined(&self) -> bool {
        static TEST: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\bis\s+(not\s+)?(un)?defined\b").unwrap());
        TEST.is_match(&self.source)
    }

    /// The value, which is never undefined.
    pub(super) fn evaluate(&self, context: &Value, is_condition: bool) -> Result<Value, EvaluationError> {
        if let Some(mistake) = self.typed_uses.iter().find_map(|found| found.mistake(context, is_condition)) {
            return Err(EvaluationError::Other(mistake));
        }
        if is_only_a_name(&self.code) {
            return evaluate(&self.code, context);
        }
        let code = self.code.clone();
        let context = context.clone();
        let evaluated = THREAD.run(move || match evaluate(&code, &context)? {
            value if is_too_much_data(&value) => Err(EvaluationError::TooMuchData),
            value => Ok(value),
        });
        evaluated.map_err(|why| EvaluationError::Other(why.to_string()))?
    }
}

/// Most expressions are. They make nothing, so they need no thread with limits.
fn is_only_a_name(code: &str) -> bool {
    code.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.')
}

fn evaluate(code: &str, context: &Value) -> Result<Value, EvaluationError> {
    match ENVIRONMENT.compile_expression(code).and_then(|compiled| compiled.eval(context.clone())) {
        Ok(value) if value.is_undefined() => Err(EvaluationError::NoValue),
        Ok(value) => Ok(value),
        Err(error) if error.kind() == ErrorKind::UndefinedError => Err(EvaluationError::PartHasNoValue),
        Err(error) if error.kind() == ErrorKind::OutOfFuel => Err(EvaluationError::TooManySteps),
        Err(error) => Err(EvaluationError::Other(describe(&error))),
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum EvaluationError {
    #[error("it has no value")]
    NoValue,
    #[error("a part of it has no value")]
    PartHasNoValue,
    #[error("it takes more than the limit of {MAX_STEPS} steps")]
    TooManySteps,
    #[error("it gives more data than the limit of {}", show_size(MAX_DATA_BYTES as u64))]
    TooMuchData,
    #[error("{0}")]
    Other(String),
}

/// minijinja overlooks the names in `a` of `a[:2]`, and finds those of `a[0]`.
fn sliced_names(code: &str) -> Vec<String> {
    static SLICE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[([^\[\]:]|\[[^\[\]]*\])*:([^\[\]]|\[[^\[\]]*\])*\]").unwrap());
    let indexed = SLICE.replace_all(code, "[0]");
    ENVIRONMENT.compile_expression(&indexed).iter().flat_map(|compiled| compiled.undeclared_variables(true)).collect()
}

fn describe(error: &Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), str::to_owned)
}

/// Doubles each backslash that starts none of the usual escapes, so that regular expressions can
/// be written plainly: `'\d+\b'`.
fn keep_backslashes(source: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(\\[\\'"nrtu])|\\"#).unwrap());
    ESCAPE
        .replace_all(source, |found: &regex::Captures| found.get(1).map_or(r"\\", |kept| kept.as_str()).to_owned())
        .into()
}

pub const MAX_SOURCE_BYTES: usize = 4096;
pub const MAX_STEPS: u64 = 1_000_000;
pub const THREAD: ThreadLimits = ThreadLimits { bytes: 128 << 20, time: Duration::from_secs(10) };
/// Of a list or a map, with all that is inside it.
pub const MAX_DATA_BYTES: usize = 32 << 20;
const BYTES_PER_VALUE: usize = 24;

/// `[text] * 1000000` takes no memory until it is read. This reads it, as far as the limit.
pub fn is_too_much_data(value: &Value) -> bool {
    value.as_object().is_some() && bytes_left_after(value, MAX_DATA_BYTES).is_none()
}

fn bytes_left_after(value: &Value, bytes: usize) -> Option<usize> {
    let left = bytes.checked_sub(BYTES_PER_VALUE + value.as_str().map_or(0, str::len))?;
    let Some(mut items) = value.as_object().and_then(|object| object.try_iter()) else { return Some(left) };
    items.try_fold(left, |left, item| {
        let left = bytes_left_after(&item, left)?;
        match value.kind() {
            ValueKind::Map => bytes_left_after(&value.get_item(&item).unwrap_or_default(), left),
            _ => Some(left),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::yaml;

    #[test]
    fn the_names_in_a_slice_and_before_it_are_found() {
        let span = yaml::sample("a").unwrap().span;
        let names = Expression::parse("pr.labels[:2] + (changed | list)[item[0]:]", &span).unwrap().names;
        assert_eq!(Vec::from_iter(names), ["changed", "item", "pr.labels"]);
    }
}
