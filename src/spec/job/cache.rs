//! An entry of `caches` as it was written.

use crate::{
    base::input::Invalid,
    lang::{
        expr::Template,
        yaml::{FromNode, Node},
    },
};

#[derive(Debug)]
pub struct Cache {
    pub path: Template,
    /// Whether all pull requests use the same one.
    pub shared: bool,
}

impl FromNode for Cache {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        if node.text().is_ok() {
            return Ok(Self { path: node.decode()?, shared: false });
        }
        let fields = node.fields(&["path", "shared"])?;
        Ok(Self { path: fields.required("path")?, shared: fields.or_default("shared")? })
    }
}
