//! `affected` as it is written in a job file.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::graph::Format;
use crate::{
    base::{FromText, Invalid, Subpath, keyword},
    lang::{
        expr::Condition,
        yaml::{Fields, FromNode, Node, OneOrMany},
    },
};

#[derive(Debug)]
pub struct Rules {
    /// In the workspace. Without a graph, no unit depends on another.
    pub graph: Option<(Subpath, Format)>,
    pub(super) ignore: Vec<Rule<()>>,
    /// A change to one of these paths affects every unit in every suite.
    pub(super) everything: Vec<Rule<()>>,
    pub without_changes: WithoutChanges,
    pub(super) units: Vec<Rule<Unit>>,
    pub(super) suites: Vec<Rule<Suite>>,
    /// Each gives the path of a file that must exist.
    pub(super) require: Vec<Rule<String>>,
}

/// What to do if the changed files are not given, as in a nightly run.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum WithoutChanges {
    #[default]
    Refuse,
    Everything,
}

impl FromText for WithoutChanges {
    fn from_text(text: &str) -> Result<Self, String> {
        keyword(text, &[("refuse", Self::Refuse), ("everything", Self::Everything)])
    }
}

#[derive(Debug)]
pub struct Rule<T> {
    /// The file and line that it is written at.
    pub place: String,
    /// All must match. The first gives `$1` and so on.
    patterns: Vec<Regex>,
    except: Vec<Regex>,
    pub condition: Option<Condition>,
    pub then: T,
}

#[derive(Debug)]
pub struct Unit {
    pub names: Vec<String>,
    /// The rule counts only if the graph has this category.
    pub category: Option<String>,
}

#[derive(Debug)]
pub struct Suite {
    pub name: String,
    pub variant: String,
}

/// `$1_x` is the first group and `_x`, as anyone who writes it means.
static GROUP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(\d)|\$\{(\d+)\}").unwrap());

fn group_number(reference: &Captures) -> usize {
    reference.get(1).or(reference.get(2)).and_then(|digits| digits.as_str().parse().ok()).unwrap_or(usize::MAX)
}

pub struct Found<'a> {
    pattern: &'a Regex,
    path: &'a str,
}

impl Found<'_> {
    pub fn fill(&self, template: &str) -> String {
        let Some(groups) = template.contains('$').then(|| self.pattern.captures(self.path)).flatten() else {
            return template.to_owned();
        };
        GROUP
            .replace_all(template, |reference: &Captures| {
                groups.get(group_number(reference)).map_or("", |group| group.as_str())
            })
            .into_owned()
    }
}

impl FromText for Regex {
    fn from_text(text: &str) -> Result<Self, String> {
        let last_line =
            |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        Self::new(text).map_err(|error| format!("this is not a regular expression: {}", last_line(error)))
    }
}

fn place(node: &Node) -> String {
    format!("{}:{}", node.span.document.origin.path().file_name().unwrap_or_default().display(), node.span.line())
}

impl<T> Rule<T> {
    pub fn find<'a>(&'a self, path: &'a str) -> Option<Found<'a>> {
        let matches = |pattern: &Regex| pattern.is_match(path);
        (self.patterns.iter().all(matches) && !self.except.iter().any(matches))
            .then(|| Found { pattern: &self.patterns[0], path })
    }

    fn read(node: &Node, keys: &[&str], then: impl Fn(&Fields) -> Result<T, Invalid>) -> Result<Self, Invalid> {
        let fields = node.fields(&[&["match", "except", "if"], keys].concat())?;
        let OneOrMany::<Regex>(patterns) = fields.required("match")?;
        for template in keys.iter().filter_map(|key| fields.entry(key)).flat_map(|entry| entry.value.items()) {
            if let Some(reference) = GROUP
                .captures_iter(template.text()?)
                .find(|reference| group_number(reference) >= patterns[0].captures_len())
            {
                return Err(template.span.error(format!("`match` has no group for `{}`", &reference[0])));
            }
        }
        Ok(Self {
            place: place(node),
            patterns,
            except: fields.or_default("except")?,
            condition: fields.optional("if")?,
            then: then(&fields)?,
        })
    }
}

impl Rules {
    /// Whether all units and suites are known without any changed path.
    pub(super) fn can_list_everything(&self) -> bool {
        let mut units = self.units.iter().flat_map(|rule| &rule.then.names);
        let mut suites = self.suites.iter().flat_map(|rule| [&rule.then.name, &rule.then.variant]);
        (self.graph.is_some() || !units.any(|name| name.contains('$'))) && !suites.any(|name| name.contains('$'))
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        // Without `..`, so that a new kind of rule cannot be forgotten. A plain pattern has no condition.
        let Self { graph: _, ignore: _, everything: _, without_changes: _, units, suites, require } = self;
        let units = units.iter().map(|rule| &rule.condition);
        let suites = suites.iter().map(|rule| &rule.condition);
        units.chain(suites).chain(require.iter().map(|rule| &rule.condition)).flatten()
    }
}

impl FromNode for Rules {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields =
            node.fields(&["graph", "ignore", "everything", "without_changes", "units", "suites", "require"])?;
        let list = |key| fields.entry(key).into_iter().flat_map(|entry| entry.value.items());
        let graph = fields.entry("graph").map(|entry| {
            let graph = entry.value.fields(&["file", "format"])?;
            Ok::<_, Invalid>((graph.required("file")?, graph.optional("format")?.unwrap_or(Format::Json)))
        });
        let graph = graph.transpose()?;
        let unit = |fields: &Fields| {
            if !matches!(graph, Some((_, Format::Cann))) {
                fields.refuse(&["category"], "a graph that has no categories")?;
            }
            Ok(Unit { names: fields.required::<OneOrMany<_>>("unit")?.0, category: fields.optional("category")? })
        };
        let suite = |fields: &Fields| {
            Ok(Suite {
                name: fields.required("suite")?,
                variant: fields.optional("variant")?.unwrap_or("default".into()),
            })
        };
        let plain = |node: &Node| {
            Ok(Rule {
                place: place(node),
                patterns: vec![node.decode()?],
                except: Vec::new(),
                condition: None,
                then: (),
            })
        };
        let rules = Self {
            ignore: list("ignore").map(plain).collect::<Result<_, Invalid>>()?,
            everything: list("everything").map(plain).collect::<Result<_, Invalid>>()?,
            without_changes: fields.or_default("without_changes")?,
            units: list("units").map(|node| Rule::read(node, &["unit", "category"], unit)).collect::<Result<_, _>>()?,
            suites: list("suites")
                .map(|node| Rule::read(node, &["suite", "variant"], suite))
                .collect::<Result<_, _>>()?,
            require: list("require")
                .map(|node| Rule::read(node, &["file"], |fields| fields.required("file")))
                .collect::<Result<_, _>>()?,
            graph,
        };
        let needs_all = !rules.everything.is_empty() || rules.without_changes == WithoutChanges::Everything;
        if needs_all && !rules.can_list_everything() {
            let error =
                node.span.error("these rules cannot list everything, as some names come from the changed paths");
            return Err(error.help("give a `graph` that has every unit, and suites without `$1`"));
        }
        Ok(rules)
    }
}
