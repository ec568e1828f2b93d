//! The environment variables that `jobrun wrap` changes for its command.
//!
//! They carry a note of what they were. So a jobrun inside the command can undo them, and work as it would outside.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{base::Environment, engine::image::WRAP_SOCKET_VARIABLE};

const NOTE_VARIABLE: &str = "JR_WRAP_CHANGES";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WrapVariables(BTreeMap<String, Change>);

/// None stands for a variable that is not set.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Change {
    outside: Option<String>,
    inside: Option<String>,
}

impl WrapVariables {
    pub fn change(&mut self, name: &str, inside: Option<String>, outside: &Environment) {
        self.0.insert(name.to_owned(), Change { outside: outside.get_even_if_empty(name), inside });
    }

    /// The new values, and the note.
    pub fn values(&self) -> Vec<(String, Option<String>)> {
        let note = serde_json::to_string(&self.0).expect("it is plain data");
        let changed = self.0.iter().map(|(name, change)| (name.clone(), change.inside.clone()));
        changed.chain([(NOTE_VARIABLE.into(), Some(note))]).collect()
    }

    /// A variable that the command has changed again stays as it is.
    pub fn undo(inside: Environment) -> Environment {
        let Some(Ok(Self(changes))) = inside.get(NOTE_VARIABLE).map(|note| serde_json::from_str(&note)) else {
            return inside;
        };
        let socket = changes.get("DOCKER_HOST").and_then(|change| change.inside.clone());
        let untouched = changes.into_iter().filter(|(name, change)| inside.get_even_if_empty(name) == change.inside);
        let restored = Vec::from_iter(untouched.map(|(name, change)| (name, change.outside)));
        inside
            .with_variables(restored)
            .with_variables([(NOTE_VARIABLE.into(), None), (WRAP_SOCKET_VARIABLE.into(), socket)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_wrap_has_changed_is_undone_and_what_the_command_has_changed_is_not() {
        let set = |name: &str, value: &str| (name.to_owned(), Some(value.to_owned()));
        let outside = Environment::default().with_variables([set("HOST", "real"), set("TLS", "1")]);
        let mut variables = WrapVariables::default();
        for (name, value) in [("HOST", Some("socket")), ("TLS", None), ("CARDS", Some("2")), ("MORE", Some("2"))] {
            variables.change(name, value.map(String::from), &outside);
        }
        let inside = outside.clone().with_variables(variables.values()).with_variables([set("MORE", "own")]);
        assert_eq!((inside.get("HOST").as_deref(), inside.get("TLS")), (Some("socket"), None));
        assert_eq!(WrapVariables::undo(inside).variables, outside.with_variables([set("MORE", "own")]).variables);
    }
}
