//! The rules under `skip`.

use crate::{
    base::{input::Invalid, patterns::PathPattern},
    lang::{
        expr::{Condition, Template},
        yaml::{FromNode, Node, OneOrMany},
    },
};

#[derive(Debug)]
pub enum SkipRule {
    ApprovedBy {
        users: Vec<Template>,
        any_commit: bool,
    },
    /// With no `by`, anyone who may set labels will do.
    Label {
        labels: Vec<Template>,
        by: Option<Vec<Template>>,
    },
    Comment {
        lines: Vec<Template>,
        by: Vec<Template>,
    },
    OnlyChanged(Vec<PathPattern>),
    /// Locations, all of which must be there.
    Exists(Vec<Template>),
    If {
        condition: Condition,
        reason: Option<Template>,
    },
}

impl FromNode for SkipRule {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        const RULES: [&str; 6] = ["approved_by", "label", "comment", "only_changed", "exists", "if"];
        const DETAILS: [&str; 3] = ["any_commit", "by", "reason"];
        let fields = node.fields(&[&RULES[..], &DETAILS].concat())?;
        let rule = fields.one_of(&RULES)?;
        let list = |key| fields.required::<OneOrMany<Template>>(key).map(|list| list.0);
        let (own, parsed) = match rule {
            "approved_by" => {
                ("any_commit", Self::ApprovedBy { users: list(rule)?, any_commit: fields.or_default("any_commit")? })
            }
            "label" => {
                ("by", Self::Label { labels: list(rule)?, by: fields.entry("by").map(|_| list("by")).transpose()? })
            }
            // Anyone can comment, so this rule must say whose word counts.
            "comment" => ("by", Self::Comment { lines: list(rule)?, by: list("by")? }),
            "only_changed" => {
                let OneOrMany(patterns) = fields.required(rule)?;
                ("", Self::OnlyChanged(patterns))
            }
            "exists" => ("", Self::Exists(list(rule)?)),
            _ => ("reason", Self::If { condition: fields.required(rule)?, reason: fields.optional("reason")? }),
        };
        let foreign: Vec<&str> = DETAILS.into_iter().filter(|key| *key != own).collect();
        fields.refuse(&foreign, rule)?;
        Ok(parsed)
    }
}
