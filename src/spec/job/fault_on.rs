//! `fault_on`: what shows that a failure was the machine's fault.

use std::num::NonZeroU8;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Serialize, Serializer};

use crate::{
    base::input::Invalid,
    lang::yaml::{FromNode, Located, Node, Shape},
};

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
