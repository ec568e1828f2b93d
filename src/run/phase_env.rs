//! The environment variables of a job's scripts, including those that earlier scripts have set.

use std::sync::Mutex;

use indexmap::IndexMap;

use super::{env_file, script::ScriptItem};
use crate::{
    base::{from_text::FromText, names::Identifier},
    plan::{Site, Step},
    runner::ExecContext,
};

type Variables = IndexMap<String, String>;

#[derive(Default)]
pub struct PhaseEnv {
    /// For an item: what earlier phases have exported.
    inherited: Exports,
    own: Mutex<Exports>,
}

/// What scripts have written to `$JOBRUN_ENV` and `$JOBRUN_PATH`.
#[derive(Default, Clone, serde::Serialize)]
pub struct Exports {
    variables: Variables,
    /// The newest first.
    path: Vec<String>,
}

impl Exports {
    fn add(&mut self, later: Self) {
        self.variables.extend(later.variables);
        later.path.iter().rev().for_each(|folder| self.add_folder(folder));
    }

    fn add_folder(&mut self, folder: &str) {
        self.path.retain(|earlier| earlier != folder);
        self.path.insert(0, folder.to_owned());
    }
}

/// What one script's variables are made from.
pub struct EnvInputs<'a> {
    pub run_id: &'a str,
    pub site: &'a Site,
    pub exec: &'a ExecContext,
    pub step: &'a Step,
    /// The variables that name the script's cards.
    pub cards: Variables,
    pub item: Option<ScriptItem<'a>>,
    /// The first of its TCP ports.
    pub port: u16,
}

impl PhaseEnv {
    /// One for a single item, whose siblings must not see what it exports.
    pub fn for_item(&self) -> Self {
        Self { inherited: self.exports(), own: Mutex::default() }
    }

    pub fn has_own_exports(&self) -> bool {
        let own = self.own.lock().unwrap();
        !own.variables.is_empty() || !own.path.is_empty()
    }

    /// What was exported here, without what was inherited.
    pub fn into_own_exports(self) -> Exports {
        self.own.into_inner().unwrap()
    }

    pub fn add(&self, exports: Exports) {
        self.own.lock().unwrap().add(exports);
    }

    pub fn exports(&self) -> Exports {
        let mut all = self.inherited.clone();
        all.add(self.own.lock().unwrap().clone());
        all
    }

    /// Folders to put before `PATH`, the first one first.
    pub fn path(&self) -> Vec<String> {
        self.exports().path
    }

    pub fn variables(&self, inputs: EnvInputs) -> Variables {
        let EnvInputs { run_id, site, exec, step, cards, item, port } = inputs;
        // Each line overrides those above it.
        let mut env = IndexMap::from([("CI".to_owned(), "true".to_owned())]);
        env.extend(site.without_cards());
        env.extend(exec.env.clone());
        env.extend(step.weak_env.clone());
        env.extend(self.exports().variables);
        env.extend(step.strong_env.clone());
        if let Some(name) = site.devices.as_ref().and_then(|devices| devices.kind.visible_env.as_ref()) {
            // The job must not choose its own cards, even where jobrun leaves this variable out.
            env.shift_remove(&**name);
        }
        env.extend(cards);
        env.extend(item.map(|item| ("JOBRUN_ITEM".into(), item.text.into())));
        env.insert("JOBRUN_SLOT".into(), item.map_or(0, |item| item.slot).to_string());
        env.insert("JOBRUN_PORT".into(), port.to_string());
        env.insert("JOBRUN_RUN_ID".into(), run_id.into());
        env.insert("JOBRUN_WORKSPACE".into(), exec.workspace.clone());
        for (name, path) in &exec.caches {
            env.insert(format!("JOBRUN_CACHE_{}", name.to_uppercase().replace(['-', '.'], "_")), path.clone());
        }
        env
    }

    /// Takes in what a script wrote to `$JOBRUN_PATH`.
    pub fn add_path_file(&self, text: &str) {
        let mut own = self.own.lock().unwrap();
        text.lines().filter(|line| !line.is_empty()).for_each(|folder| own.add_folder(folder));
    }

    /// Takes in what a script wrote to `$JOBRUN_ENV`.
    pub fn add_env_file(&self, text: &str) -> Result<(), String> {
        for (name, value) in env_file::parse(text)? {
            let name = Identifier::from_text(&name)?;
            self.own.lock().unwrap().variables.insert(name.to_string(), value);
        }
        Ok(())
    }
}
