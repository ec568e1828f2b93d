//! The environment variables of a job's scripts, including those that earlier scripts have set.

use std::sync::Mutex;

use indexmap::IndexMap;

use super::env_file;
use crate::{
    base::{from_text::FromText, names::Identifier},
    plan::{Site, Step},
    runner::ExecContext,
};

type Variables = IndexMap<String, String>;

/// Items that run side by side share it.
#[derive(Default)]
pub struct PhaseEnv {
    /// From `$JOBRUN_ENV`.
    exported: Mutex<Variables>,
    /// From `$JOBRUN_PATH`, the newest first.
    path: Mutex<Vec<String>>,
}

/// What one script's variables are made from.
pub struct EnvInputs<'a> {
    pub run_id: &'a str,
    pub site: &'a Site,
    pub exec: &'a ExecContext,
    pub step: &'a Step,
    /// The variables that name the script's cards.
    pub cards: Variables,
    pub item: Option<&'a str>,
}

impl PhaseEnv {
    /// Folders to put before `PATH`, the first one first.
    pub fn path(&self) -> Vec<String> {
        self.path.lock().unwrap().clone()
    }

    pub fn variables(&self, inputs: EnvInputs) -> Variables {
        let EnvInputs { run_id, site, exec, step, cards, item } = inputs;
        // Each line overrides those above it.
        let mut env = IndexMap::from([("CI".to_owned(), "true".to_owned())]);
        env.extend(site.without_cards());
        env.extend(exec.env.clone());
        env.extend(step.weak_env.clone());
        env.extend(self.exported.lock().unwrap().clone());
        env.extend(step.strong_env.clone());
        if let Some(name) = site.devices.as_ref().and_then(|devices| devices.kind.visible_env.as_ref()) {
            // The job must not choose its own cards, even where jobrun leaves this variable out.
            env.shift_remove(&**name);
        }
        env.extend(cards);
        env.extend(item.map(|item| ("JOBRUN_ITEM".into(), item.into())));
        env.insert("JOBRUN_RUN_ID".into(), run_id.into());
        env.insert("JOBRUN_WORKSPACE".into(), exec.workspace.clone());
        for (name, path) in &exec.caches {
            env.insert(format!("JOBRUN_CACHE_{}", name.to_uppercase().replace(['-', '.'], "_")), path.clone());
        }
        env
    }

    /// Takes in what a script wrote to `$JOBRUN_PATH`.
    pub fn add_path_file(&self, text: &str) {
        let mut path = self.path.lock().unwrap();
        for folder in text.lines().filter(|line| !line.is_empty()) {
            path.retain(|earlier| earlier != folder);
            path.insert(0, folder.to_owned());
        }
    }

    /// Takes in what a script wrote to `$JOBRUN_ENV`.
    pub fn add_env_file(&self, text: &str) -> Result<(), String> {
        for (name, value) in env_file::parse(text)? {
            let name = Identifier::from_text(&name)?;
            self.exported.lock().unwrap().insert(name.to_string(), value);
        }
        Ok(())
    }
}
