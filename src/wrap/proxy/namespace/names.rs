//! The names that a run's things have on the engine, and whose a thing is.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex},
};

use regex::bytes::{Captures, Regex};
use serde_json::Value;

use crate::{
    base::{RUN_LABEL, WRAP_LABEL},
    run::{PIN_REPOSITORY, run_in_wrap_label},
    store::home::is_run_id,
};

const BEFORE_RUN: &str = "-jobrun-";

pub struct Names {
    pub run: String,
    /// For each of the run's pins, what it was last called.
    pins: Mutex<HashMap<Vec<u8>, String>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Owner {
    ThisRun,
    Nobody,
    /// Another run, or jobrun itself.
    Other,
}

impl Names {
    pub fn new(run: &str) -> Self {
        Self { run: run.into(), pins: Mutex::default() }
    }

    /// What the engine calls the run's own thing of this name.
    pub fn own(&self, name: &str) -> String {
        format!("{name}{BEFORE_RUN}{}", self.run)
    }

    /// The reverse.
    pub fn shown<'a>(&self, name: &'a str) -> &'a str {
        name.strip_suffix(&self.own("")).unwrap_or(name)
    }

    pub fn call_pin(&self, pin: &str, name: &str) {
        self.pins.lock().unwrap().insert(pin.into(), name.into());
    }

    /// JSON from the engine, with the names that the run knows.
    pub fn show_in(&self, json: &[u8]) -> Vec<u8> {
        static OURS: LazyLock<Regex> = LazyLock::new(|| {
            let pin = regex::escape(PIN_REPOSITORY);
            Regex::new(&format!(r"{BEFORE_RUN}[0-9a-f]{{12}}(/_data)?|{pin}:[0-9a-z.]+")).expect("it is valid")
        });
        let suffix = self.own("");
        let pins = self.pins.lock().unwrap();
        // A volume's directory stays as it is.
        let shown = |found: &Captures| match pins.get(&found[0]) {
            Some(name) => name.clone().into_bytes(),
            None if found[0] == *suffix.as_bytes() => Vec::new(),
            None => found[0].to_vec(),
        };
        OURS.replace_all(json, shown).into_owned()
    }

    /// For a container, a network or a volume.
    pub fn owner(&self, name: &str, labels: &Value) -> Owner {
        let in_name = name.rsplit_once(BEFORE_RUN).map(|(_, run)| run).filter(|run| is_run_id(run));
        let in_label = labels[WRAP_LABEL].as_str().map(run_in_wrap_label).filter(|run| !run.is_empty());
        // A container from a committed job's image has the label too, but not our kind of name.
        let is_jobruns = name.trim_start_matches('/').starts_with("jobrun-") && labels.get(RUN_LABEL).is_some();
        match in_name.or(in_label) {
            _ if is_jobruns => Owner::Other,
            Some(run) if run == self.run => Owner::ThisRun,
            Some(_) => Owner::Other,
            None => Owner::Nobody,
        }
    }

    /// For one that is listed or inspected.
    pub fn owner_of(&self, thing: &Value) -> Owner {
        self.owner(name_of(thing), thing.get("Labels").unwrap_or(&thing["Config"]["Labels"]))
    }
}

/// A listed container also has the names of links to it, which have a second slash.
pub fn name_of(thing: &Value) -> &str {
    let names = thing["Names"].as_array().into_iter().flatten().filter_map(Value::as_str);
    thing["Name"]
        .as_str()
        .into_iter()
        .chain(names)
        .find(|name| name.rfind('/').is_none_or(|at| at == 0))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reply_loses_only_the_runs_own_suffix() {
        let names = Names::new("aaaaaaaaaaaa");
        let pin = format!("{PIN_REPOSITORY}:aaaaaaaaaaaa.made.1f");
        names.call_pin(&pin, "app");
        let (own, other) = (names.own("v"), Names::new("bbbbbbbbbbbb").own("v"));
        let shown = names.show_in(format!("/{own} {other} /{own}/_data \"{pin}\"").as_bytes());
        assert_eq!(String::from_utf8(shown).unwrap(), format!("/v {other} /{own}/_data \"app\""));
    }

    #[test]
    fn a_label_that_was_emptied_or_inherited_makes_no_owner() {
        let names = Names::new("aaaaaaaaaaaa");
        assert_eq!(names.owner("/x", &json!({WRAP_LABEL: "aaaaaaaaaaaa.1"})), Owner::ThisRun);
        assert_eq!(names.owner("/x", &json!({WRAP_LABEL: "bbbbbbbbbbbb.1"})), Owner::Other);
        assert_eq!(names.owner("/jobrun-gate.cuda", &json!({RUN_LABEL: "aaaaaaaaaaaa"})), Owner::Other);
        assert_eq!(names.owner("/x", &json!({WRAP_LABEL: "", RUN_LABEL: "bbbbbbbbbbbb"})), Owner::Nobody);
    }
}
