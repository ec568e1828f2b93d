//! Builds the tree from the parser's events, with anchors, merge keys and limits.

use std::{collections::HashMap, sync::Arc};

use granit_parser::{Event, Parser, ScanError, StrInput};

use super::node::{Entry, Located, Node, Shape};
use crate::base::{Document, Invalid, Origin, Span, show_size};

const MAX_DEPTH: usize = 32;
/// Counted with aliases expanded, each node as its text and [`NODE_WEIGHT`].
const MAX_WEIGHT: usize = 8 << 20;
const NODE_WEIGHT: usize = 64;

pub fn read(origin: &Origin) -> Result<Node, Invalid> {
    parse(origin.clone(), origin.read()?)
}

/// Parses `text` as if it were the file `t.yml`.
#[cfg(test)]
pub fn sample(text: &str) -> Result<Node, Invalid> {
    parse(Origin::Disk("t.yml".into()), text.into())
}

/// Parses the one document in `text`. A text with none gives an empty node.
pub fn parse(origin: Origin, text: String) -> Result<Node, Invalid> {
    let document = Arc::new(Document { origin, text });
    let mut builder = Builder {
        document: &document,
        events: Parser::new_from_str(&document.text),
        anchors: HashMap::new(),
        weight: 0,
    };
    let mut root: Option<Node> = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, span) => return Ok(root.unwrap_or(Node { span, shape: Shape::Text("".into()) })),
            (event, span) if event.is_node() => {
                let node = builder.node(event, span, 0)?;
                if root.is_some() && !node.is_empty() {
                    return Err(node.span.error("a second YAML document starts here; a file holds only one"));
                }
                root.get_or_insert(node);
            }
            _ => {}
        }
    }
}

struct Builder<'a> {
    document: &'a Arc<Document>,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    weight: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Invalid> {
        match self.events.next_event().expect("no event is asked for after the end of the stream") {
            Ok((event, span)) => Ok((event, self.span(span.byte_range().unwrap_or_default()))),
            Err(error) => Err(self.syntax_error(&error)),
        }
    }

    fn span(&self, bytes: std::ops::Range<usize>) -> Span {
        Span { document: self.document.clone(), bytes }
    }

    fn syntax_error(&self, error: &ScanError) -> Invalid {
        let at = error.marker().byte_offset().unwrap_or_default();
        let span = self.span(at..at + 1);
        let invalid = span.error(format!("this is not valid YAML: {}", error.kind()));
        match self.document.text.lines().nth(span.line() - 1) {
            Some(line) if line.contains("${{") => {
                invalid.help("put quotes around a `${{ }}` that is inside [ ] or { }, or that has `: ` in it")
            }
            _ if self.document.text.contains('\u{a0}') => {
                invalid.help("the file has no-break spaces, as text from a web page may")
            }
            _ => invalid,
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, Invalid> {
        if depth > MAX_DEPTH {
            return Err(too_deep(&span));
        }
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Err(span.error("YAML reads a leading `!` as a tag").help("put quotes around the value"));
        }
        let (anchor, shape) = match event {
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).cloned();
                let node = node.ok_or_else(|| span.error("this alias is inside the value that it names"))?;
                self.weigh(&node, &span, depth)?;
                return Ok(node);
            }
            Event::Scalar { value, anchor_id, .. } => {
                // The parser spells an absent value as `~`.
                let is_absent = value == "~" && !self.document.text[span.bytes.clone()].contains('~');
                (anchor_id, Shape::Text(if is_absent { String::new() } else { value.into_owned() }))
            }
            Event::SequenceStart { anchor_id, .. } => (anchor_id, Shape::List(self.children(depth)?)),
            Event::MappingStart { anchor_id, .. } => (anchor_id, Shape::Map(entries(self.children(depth)?)?)),
            _ => return Err(span.error("expected a value here")),
        };
        let node = Node { span, shape };
        if anchor != 0 {
            self.weigh(&node, &node.span, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Invalid> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => return Ok(children),
                (event, span) => children.push(self.node(event, span, depth + 1)?),
            }
        }
    }

    /// Counts a copy of `node` against the limits.
    fn weigh(&mut self, node: &Node, at: &Span, depth: usize) -> Result<(), Invalid> {
        self.weight += NODE_WEIGHT;
        match &node.shape {
            _ if depth > MAX_DEPTH => return Err(too_deep(at)),
            Shape::Text(text) => self.weight += text.len(),
            Shape::List(items) => items.iter().try_for_each(|item| self.weigh(item, at, depth + 1))?,
            Shape::Map(entries) => entries.iter().try_for_each(|entry| {
                self.weight += entry.key.value.len();
                self.weigh(&entry.value, at, depth + 1)
            })?,
        }
        if self.weight > MAX_WEIGHT {
            return Err(at.error(format!("aliases expand past the limit of {}", show_size(MAX_WEIGHT as u64))));
        }
        Ok(())
    }
}

fn too_deep(at: &Span) -> Invalid {
    at.error(format!("this is nested deeper than the limit of {MAX_DEPTH} levels"))
}

/// Pairs up a map's children. Its own keys win over those that `<<` brings in.
fn entries(children: Vec<Node>) -> Result<Vec<Entry>, Invalid> {
    let mut own = indexmap::IndexMap::<String, Entry>::new();
    let mut merged = Vec::new();
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let key: Located<String> = key.decode()?;
        if key.value == "<<" {
            for map in value.items() {
                merged.extend_from_slice(map.entries()?);
            }
        } else if let Some(first) = own.get(&key.value) {
            let line = first.key.span.line();
            return Err(key.span.error(format!("the key `{}` is repeated; it is also on line {line}", key.value)));
        } else {
            own.insert(key.value.clone(), Entry { key, value });
        }
    }
    for entry in merged {
        own.entry(entry.key.value.clone()).or_insert(entry);
    }
    Ok(own.into_values().collect())
}

#[cfg(test)]
mod tests {
    use indexmap::IndexMap;

    use super::*;

    fn error(text: &str) -> String {
        sample(text).unwrap_err().to_string()
    }

    #[test]
    fn own_keys_win_over_merged_ones() {
        let root = sample("a: &a {x: 1, y: 010}\nb: {<<: *a, x: ON, z: }").unwrap();
        let maps: IndexMap<String, IndexMap<String, String>> = root.decode().unwrap();
        assert_eq!([&maps["b"]["x"], &maps["b"]["y"], &maps["b"]["z"]], ["ON", "010", ""]);
    }

    #[test]
    fn errors_name_the_line() {
        assert_eq!(error("a: 1\nb: 2\na: 3"), "t.yml:3: the key `a` is repeated; it is also on line 1");
        assert!(error("a: 1\nb: [${{ x }}]").contains("put quotes"));
        assert!(error("a: 1\n---\nb: 2").starts_with("t.yml:3: a second YAML document"));
        assert!(error("a:\u{a0}1\nb: 2").contains("no-break"));
        assert!(error("run: ! grep x y").contains("as a tag"));
    }

    #[test]
    fn bombs_are_refused() {
        let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
        for level in 1..12 {
            bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(8));
        }
        assert!(error(&bomb).contains("aliases expand past the limit"));
        assert!(error(&("[".repeat(100) + &"]".repeat(100))).contains("limit of 32 levels"));
    }
}
