//! The kinds of value in a job file that may hold expressions.

use std::{fmt, marker::PhantomData, ops::Deref};

use indexmap::IndexMap;
use serde::Serialize;

use super::engine::Expression;
use crate::{
    base::{FromText, Invalid, Span},
    lang::yaml::{FromNode, Node, Shape},
};

const OPEN: &str = "${{";

/// Text with any number of `${{ }}` in it.
#[derive(Debug, Clone)]
pub struct Template {
    pub span: Span,
    pub(super) parts: Vec<Part>,
}

#[derive(Debug, Clone)]
pub(super) enum Part {
    Text(String),
    Expression(Expression),
}

impl Template {
    pub fn parse(mut text: &str, span: &Span) -> Result<Self, Invalid> {
        let mut parts = Vec::new();
        while let Some((before, rest)) = text.split_once(OPEN) {
            let end = closing(rest).ok_or_else(|| span.narrowed_to(OPEN).error("this `${{` has no closing `}}`"))?;
            parts.push(Part::Text(before.to_owned()));
            parts.push(Part::Expression(Expression::parse(&rest[..end], span)?));
            text = &rest[end + 2..];
        }
        parts.push(Part::Text(text.to_owned()));
        Ok(Self::of(parts, span))
    }

    fn of(mut parts: Vec<Part>, span: &Span) -> Self {
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Self { span: span.clone(), parts }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.parts.iter().filter_map(|part| match part {
            Part::Expression(expression) => Some(expression),
            Part::Text(_) => None,
        })
    }

    /// The expression, if the template is nothing else. A block scalar's last line break is nothing.
    pub(super) fn whole(&self) -> Option<&Expression> {
        match self.parts.as_slice() {
            [Part::Expression(expression)] => Some(expression),
            [Part::Expression(expression), Part::Text(end)] if end == "\n" => Some(expression),
            _ => None,
        }
    }
}

/// Finds the `}}` that ends an expression, passing over strings and nested maps.
fn closing(text: &str) -> Option<usize> {
    let mut depth = 0;
    let mut quote = None;
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => drop(bytes.next()),
            (Some(open), _) if open == byte => quote = None,
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'{') => depth += 1,
            (None, b'}') if depth > 0 => depth -= 1,
            (None, b'}') if text[at..].starts_with("}}") => return Some(at),
            _ => {}
        }
    }
    None
}

impl FromNode for Template {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        Self::parse(node.text()?, &node.span)
    }
}

/// A template for a `T`. One without expressions is checked as soon as it is read.
#[derive(Debug, Clone)]
pub struct Dynamic<T> {
    pub template: Template,
    kind: PhantomData<T>,
}

impl<T: FromText> FromNode for Dynamic<T> {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let template: Template = node.decode()?;
        if template.expressions().next().is_none() {
            node.decode::<T>()?;
        }
        Ok(Self { template, kind: PhantomData })
    }
}

/// Lists and maps of any shape, with templates at their ends.
#[derive(Debug, Clone)]
pub enum Data {
    Text(Template),
    List(Vec<Data>),
    Map(IndexMap<String, Data>),
}

impl Data {
    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Text(template) => vec![template],
            Self::List(items) => items.iter().flat_map(Self::templates).collect(),
            Self::Map(map) => map.values().flat_map(Self::templates).collect(),
        }
    }
}

impl FromNode for Data {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        match node.shape {
            Shape::Text(_) => node.decode().map(Self::Text),
            Shape::List(_) => node.decode().map(Self::List),
            Shape::Map(_) => node.decode().map(Self::Map),
        }
    }
}

/// The value of an `if`. It needs no `${{ }}`, but workflows are pasted with it.
#[derive(Debug, Clone)]
pub struct Condition(pub Expression);

impl FromNode for Condition {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let text = node.text()?.trim();
        let bare = text.strip_prefix(OPEN).and_then(|rest| rest.strip_suffix("}}")).unwrap_or(text);
        Expression::parse(bare, &node.span).map(Self)
    }
}

/// Command line words. They are split before they are filled in, so no value can add a word.
#[derive(Debug, Clone, Default)]
pub struct Words(pub Vec<Template>);

impl FromNode for Words {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let mut words = Vec::new();
        for item in node.items() {
            // In `[--label, a b]` the second item is one word; `[-v /a:/b]` is two.
            if matches!(node.shape, Shape::List(_)) && !item.text()?.trim_start().starts_with('-') {
                words.push(item.decode()?);
            } else {
                words.extend(split(item.decode()?)?);
            }
        }
        Ok(Self(words))
    }
}

fn split(template: Template) -> Result<Vec<Template>, Invalid> {
    // Each expression stands in the line as its index between two of these.
    const FENCE: char = '\u{f8ff}';
    let stand_in = |(index, part): (usize, &Part)| match part {
        Part::Text(text) => text.replace(FENCE, "\u{fffd}"),
        Part::Expression(_) => format!("{FENCE}{index}{FENCE}"),
    };
    let line: String = template.parts.iter().enumerate().map(stand_in).collect();
    // A folded scalar turns the `\` and line break of a pasted command into `\` and a space.
    let line = line.replace(" \\ ", " ").replace(" \\\n", " ");
    let words = shlex::split(&line).ok_or_else(|| template.span.error("a quote is not closed here"))?;
    let restore = |(position, piece): (usize, &str)| match piece.parse::<usize>() {
        Ok(index) if position % 2 == 1 => template.parts[index].clone(),
        _ => Part::Text(piece.to_owned()),
    };
    let word = |word: &String| Template::of(word.split(FENCE).enumerate().map(restore).collect(), &template.span);
    Ok(words.iter().map(word).collect())
}

/// A template with its expressions filled in, as far as they can be.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Resolved {
    Known(String),
    /// It uses a name that is not known yet. Such expressions stand as they were written.
    Pending(String),
}

impl Resolved {
    pub fn all_known(texts: &[String]) -> Vec<Self> {
        texts.iter().cloned().map(Self::Known).collect()
    }

    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending(_))
    }

    /// Another text, which is pending if this one is.
    pub fn with_text(&self, text: &str) -> Self {
        match self {
            Self::Known(_) => Self::Known(text.to_owned()),
            Self::Pending(_) => Self::Pending(text.to_owned()),
        }
    }

    /// Whether even its first character is not known yet.
    pub fn starts_pending(&self) -> bool {
        self.is_pending() && self.starts_with("${{")
    }
}

impl Deref for Resolved {
    type Target = str;

    fn deref(&self) -> &str {
        let (Self::Known(text) | Self::Pending(text)) = self;
        text
    }
}

impl fmt::Display for Resolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

/// The value of an `if`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Truth {
    True,
    False,
    /// It uses a name that is not known yet.
    Pending,
}
