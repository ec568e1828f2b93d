//! The files that a job is made of: its own, those that it extends, and its scripts.

use serde::{Deserialize, Serialize};

use super::phase::Script;
use crate::{
    base::input::{Invalid, Origin},
    lang::yaml::Located,
};

/// Each file is read once. A rerun starts with the texts of the earlier run, and so reads none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct JobTexts(Vec<(Origin, String)>);

impl JobTexts {
    pub(super) fn read(&mut self, origin: &Origin) -> Result<String, Invalid> {
        if let Some((_, text)) = self.0.iter().find(|(known, _)| known == origin) {
            return Ok(text.clone());
        }
        let text = origin.read()?;
        self.0.push((origin.clone(), text.clone()));
        Ok(text)
    }

    /// Reads the file that `name` names, beside the job file that has this key.
    pub(super) fn script(&mut self, name: &Located<Script>) -> Result<Script, Invalid> {
        let origin = name.span.document.origin.beside(&name.value.0);
        self.read(&origin).map(Script).map_err(|error| error.or_at(&name.span))
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, text)| text.as_str())
    }
}
