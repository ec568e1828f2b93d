//! An entry under `exports`.

use crate::{
    base::input::Invalid,
    lang::{
        expr::Template,
        yaml::{FromNode, Node, OneOrMany},
    },
};

#[derive(Debug)]
pub struct Export {
    pub paths: Vec<Template>,
    pub to: Template,
    /// No expression can set it.
    pub pull_requests_may_overwrite: bool,
}

impl FromNode for Export {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["paths", "to", "pull_requests_may_overwrite"])?;
        let OneOrMany(paths) = fields.required("paths")?;
        Ok(Self {
            paths,
            to: fields.required("to")?,
            pull_requests_may_overwrite: fields.or_default("pull_requests_may_overwrite")?,
        })
    }
}
