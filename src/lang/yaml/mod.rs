//! YAML as a tree of located text.
//!
//! No scalar is ever given a type here, so `ON`, `3.10` and `0755` stay as they were written.
//! Every node keeps its place, even after the trees of several files have been merged.

mod decode;
mod parse;

pub use decode::{Fields, FromNode, Located, OneOrMany};
#[cfg(test)]
pub use parse::sample;
pub use parse::{parse, read};

use crate::base::invalid::Span;

#[derive(Debug, Clone)]
pub struct Node {
    pub span: Span,
    pub shape: Shape,
}

#[derive(Debug, Clone)]
pub enum Shape {
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: Located<String>,
    pub value: Node,
}
