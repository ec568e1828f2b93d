//! A phase as it was written.

use std::{
    num::{NonZeroU8, NonZeroU32},
    time::Duration,
};

use indexmap::IndexMap;
use regex::bytes::{Regex, RegexBuilder};
use serde::{Serialize, Serializer};

use crate::{
    base::{FromText, Identifier, Invalid, Span, keyword},
    lang::{
        expr::{Condition, Data, Dynamic, Template, Words},
        yaml::{Entry, FromNode, Located, Node, Shape},
    },
};

/// Program text. It is never a template, so nothing from outside can become code.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Script(pub String);

impl FromNode for Script {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let text = node.text()?;
        if text.contains("${{") {
            let error = node.span.narrowed_to("${{").error("`${{ }}` does not work in a script");
            return Err(error.help("move it to `env` and use the variable here, so that its value stays text"));
        }
        Ok(Self(text.to_owned()))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    #[default]
    Success,
    Failure,
    Always,
}

impl FromText for When {
    fn from_text(text: &str) -> Result<Self, String> {
        keyword(text, &[("success", Self::Success), ("failure", Self::Failure), ("always", Self::Always)])
    }
}

/// In which order items start when they run side by side.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Order {
    /// The one that ends the list soonest.
    #[default]
    Any,
    Listed,
}

impl FromText for Order {
    fn from_text(text: &str) -> Result<Self, String> {
        keyword(text, &[("any", Self::Any), ("listed", Self::Listed)])
    }
}

#[derive(Debug, Default)]
pub struct Retry {
    pub attempts: Option<Dynamic<NonZeroU32>>,
    pub delay: Option<Dynamic<Duration>>,
}

impl FromNode for Retry {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["attempts", "delay"])?;
        Ok(Self { attempts: Some(fields.required("attempts")?), delay: fields.optional("delay")? })
    }
}

#[derive(Debug)]
pub struct Phase {
    pub span: Span,
    pub name: String,
    pub script: Script,
    /// The file that the job reads into `script`.
    pub(super) script_file: Option<Located<Script>>,
    pub when: When,
    pub condition: Option<Condition>,
    pub retry: Retry,
    pub allow_failure: Option<Dynamic<bool>>,
    pub fault_on: Vec<FaultSign>,
    pub silence: Option<Dynamic<Duration>>,
    pub grace: Option<Dynamic<Duration>>,
    pub timeout: Option<Dynamic<Duration>>,
    pub workdir: Option<Template>,
    pub env: Variables,
    pub secrets: Vec<Identifier>,
    pub shell: Words,
    pub user: Option<Template>,
    pub needs_devices: Option<Dynamic<bool>>,
    /// Present, even if empty, when the script runs once for each item.
    pub each: Option<Vec<Data>>,
    pub per_device: Option<Dynamic<NonZeroU32>>,
    pub max_parallel: Option<Dynamic<NonZeroU32>>,
    pub item_name: Option<Template>,
    pub item_devices: Option<Dynamic<u32>>,
    pub estimate: Option<Dynamic<Duration>>,
    pub order: Option<Dynamic<Order>>,
    /// Patterns for the names of items that cannot fail the job.
    pub quarantine: Vec<Template>,
    /// Whether every item must run each time. By default they do if anything after the list may use their files.
    pub run_all: Option<bool>,
    pub allow_empty: Option<Dynamic<bool>>,
    pub max_failures: Option<Dynamic<NonZeroU32>>,
}

const KEYS: &[&str] = &[
    "name",
    "run",
    "script",
    "when",
    "if",
    "retry",
    "allow_failure",
    "fault_on",
    "timeout",
    "silence",
    "grace",
    "workdir",
    "env",
    "secrets",
    "shell",
    "user",
    "needs_devices",
    "each",
    "per_device",
    "max_parallel",
    "item_name",
    "item_devices",
    "estimate",
    "order",
    "quarantine",
    "run_all",
    "allow_empty",
    "max_failures",
];

/// Those that need `each`.
const LIST_KEYS: &[&str] = &[
    "per_device",
    "max_parallel",
    "item_name",
    "item_devices",
    "estimate",
    "order",
    "quarantine",
    "run_all",
    "allow_empty",
    "max_failures",
];

impl Phase {
    /// Whether each of its items gets cards of its own.
    pub fn gives_items_cards(&self) -> bool {
        self.per_device.is_some() || self.item_devices.is_some()
    }

    /// Whether it is a list from which `--item` chooses.
    pub fn may_run_in_part(&self) -> bool {
        self.each.is_some() && self.when == When::Success && self.run_all != Some(true)
    }

    /// One that has no script and no keys of its own.
    pub fn bare(name: &str, span: &Span) -> Self {
        let text = |text: &str| Node { span: span.clone(), shape: Shape::Text(text.into()) };
        let entry = |(key, value): (&str, &str)| Entry {
            key: Located { value: key.into(), span: span.clone() },
            value: text(value),
        };
        let node = Node { span: span.clone(), shape: Shape::Map([("name", name), ("run", "")].map(entry).into()) };
        node.decode().expect("a name and a script make a phase")
    }
}

impl FromNode for Phase {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(KEYS)?;
        let name: Option<Located<String>> = fields.optional("name")?;
        if let Some(name) =
            name.as_ref().filter(|name| name.value.contains(char::is_control) || name.value.contains("${{"))
        {
            return Err(name.span.error("a phase's name is one line of plain text"));
        }
        fields.one_of(&["run", "script"])?;
        let each = fields.optional("each")?;
        if each.is_none()
            && let Some(entry) = LIST_KEYS.iter().find_map(|key| fields.entry(key))
        {
            return Err(entry.key.span.error(format!("`{}` has no meaning without `each`", entry.key.value)));
        }
        if fields.entry("item_devices").is_some() {
            fields.refuse(&["per_device"], "item_devices")?;
        }
        Ok(Self {
            each,
            item_name: fields.optional("item_name")?,
            item_devices: fields.optional("item_devices")?,
            estimate: fields.optional("estimate")?,
            order: fields.optional("order")?,
            quarantine: fields.or_default("quarantine")?,
            run_all: fields.optional("run_all")?,
            allow_empty: fields.optional("allow_empty")?,
            max_failures: fields.optional("max_failures")?,
            needs_devices: fields.optional("needs_devices")?,
            per_device: fields.optional("per_device")?,
            max_parallel: fields.optional("max_parallel")?,
            span: name.as_ref().map_or(&node.span, |name| &name.span).clone(),
            name: name.map(|name| name.value).unwrap_or_default(),
            script: fields.or_default("run")?,
            script_file: fields.optional("script")?,
            when: fields.or_default("when")?,
            condition: fields.optional("if")?,
            retry: fields.or_default("retry")?,
            allow_failure: fields.optional("allow_failure")?,
            fault_on: fields.or_default("fault_on")?,
            timeout: fields.optional("timeout")?,
            silence: fields.optional("silence")?,
            grace: fields.optional("grace")?,
            workdir: fields.optional("workdir")?,
            env: fields.or_default("env")?,
            secrets: fields.or_default("secrets")?,
            shell: fields.or_default("shell")?,
            user: fields.optional("user")?,
        })
    }
}

/// Names unnamed phases by their position, and refuses two of one name.
pub(super) fn name_all(phases: &mut [Phase]) -> Result<(), Invalid> {
    let mut taken = std::collections::HashSet::new();
    for (index, phase) in phases.iter_mut().enumerate() {
        if phase.name.is_empty() {
            phase.name = format!("phase{}", index + 1);
        }
        if !taken.insert(phase.name.clone()) {
            return Err(phase.span.error(format!("there are two phases named `{}`", phase.name)));
        }
    }
    Ok(())
}

/// Variables by name. A template that gives none leaves its variable unset.
pub type Variables = IndexMap<Identifier, Template>;

#[derive(Debug)]
pub enum FaultSign {
    ExitCode(NonZeroU8),
    Output(Regex),
}

impl FaultSign {
    pub fn pattern(&self) -> Option<Regex> {
        match self {
            Self::Output(pattern) => Some(pattern.clone()),
            Self::ExitCode(_) => None,
        }
    }
}

impl FromNode for FaultSign {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        if !matches!(node.shape, Shape::Map(_)) {
            let as_pattern = |error: Invalid| error.help("for words in the output, write `{output: PATTERN}`");
            return node.decode().map(Self::ExitCode).map_err(as_pattern);
        }
        let Located::<String> { value, span } = node.fields(&["output"])?.required("output")?;
        let pattern = RegexBuilder::new(&value).multi_line(true).crlf(true).build();
        let pattern = pattern.map_err(|error| span.error(format!("this is not a regular expression: {error}")))?;
        if pattern.is_match(b"") {
            return Err(span.error("this pattern matches any output, so every failure would be a fault"));
        }
        Ok(Self::Output(pattern))
    }
}

/// As it was written.
impl Serialize for FaultSign {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::ExitCode(code) => code.serialize(serializer),
            Self::Output(pattern) => serializer.collect_map([("output", pattern.as_str())]),
        }
    }
}
