//! The environment variables of a job's scripts, including those that earlier scripts have set.

use std::sync::Mutex;

use indexmap::IndexMap;

use super::script::ScriptItem;
use crate::{
    base::{FromText, Identifier, raw, show_size},
    plan::{RunnerPlan, Step},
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
        later.path.iter().rev().for_each(|directory| self.add_directory(directory));
    }

    fn add_directory(&mut self, directory: &str) {
        self.path.retain(|earlier| earlier != directory);
        self.path.insert(0, directory.to_owned());
    }
}

/// What one script's variables are made from.
pub struct EnvInputs<'a> {
    pub run_id: &'a str,
    pub runner_plan: &'a RunnerPlan,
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

    /// Directories to put before `PATH`, the first one first.
    pub fn path(&self) -> Vec<String> {
        self.exports().path
    }

    pub fn variables(&self, inputs: EnvInputs) -> Variables {
        let EnvInputs { run_id, runner_plan, exec, step, cards, item, port } = inputs;
        // Each line overrides those above it.
        let mut env = IndexMap::from([("CI".to_owned(), "true".to_owned())]);
        env.extend(runner_plan.without_cards());
        env.extend(exec.env.clone());
        env.extend(step.weak_env.clone());
        env.extend(self.exports().variables);
        env.extend(step.strong_env.clone());
        if let Some(name) = runner_plan.devices.as_ref().and_then(|devices| devices.kind.visible_env.as_ref()) {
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
        text.lines().filter(|line| !line.is_empty()).for_each(|directory| own.add_directory(directory));
    }

    /// Takes in what a script wrote to `$JOBRUN_ENV`.
    pub fn add_env_file(&self, text: &str) -> Result<(), String> {
        for (name, value) in parse(text)? {
            let name = Identifier::from_text(&name)?;
            self.own.lock().unwrap().variables.insert(name.to_string(), value);
        }
        Ok(())
    }
}

/// Reads `name=value`, and `name<<END`, lines, `END`. The first of `=` and `<<` decides.
pub fn parse(text: &str) -> Result<Vec<(String, String)>, String> {
    let mut pairs = Vec::new();
    let mut lines = text.split('\n').enumerate();
    while let Some((index, line)) = lines.next() {
        // A line's content is not repeated: it may be a part of a secret that masking cannot know.
        let wrong = |what: &str| format!("line {} {what}", index + 1);
        let (name, value) = match (line.split_once('='), line.split_once("<<")) {
            _ if line.is_empty() => continue,
            (Some((name, value)), _) if !name.contains("<<") => (name, value.to_owned()),
            (_, Some((name, end))) if !end.is_empty() => {
                let mut value = Vec::new();
                loop {
                    match lines.next() {
                        Some((_, line)) if line == end => break (name, value.join("\n")),
                        Some((_, line)) => value.push(line),
                        None => return Err(wrong("opens a value with `<<`, and its delimiter never comes")),
                    }
                }
            }
            _ => return Err(wrong("is neither NAME=VALUE nor NAME<<DELIMITER")),
        };
        if name.is_empty() {
            return Err(wrong("has no name"));
        }
        pairs.push((name.to_owned(), value));
    }
    Ok(pairs)
}

/// For one name with its value.
const MAX_BYTES: usize = 128 << 10;
/// Linux allows 2 MiB with the usual stack. The image's variables and the command need a part of that.
const MAX_TOTAL_BYTES: usize = (2 << 20) - (64 << 10);

/// Removes the largest variables until the rest fit, and says for each why.
pub fn remove_oversized(variables: &mut IndexMap<String, String>) -> Vec<String> {
    let mut reasons = Vec::new();
    loop {
        // With `=` and a NUL.
        let sizes = variables.iter().map(|(name, value)| (name.len() + raw::from_text(value).len() + 2, name));
        let total: usize = sizes.clone().map(|(size, _)| size).sum();
        let (limit, name) = match sizes.max() {
            Some((size, name)) if size > MAX_BYTES => {
                (format!("{} for one", show_size(MAX_BYTES as u64)), name.clone())
            }
            Some((_, name)) if total > MAX_TOTAL_BYTES => ("2 MiB for all together".into(), name.clone()),
            _ => return reasons,
        };
        let size = show_size(raw::from_text(&variables.shift_remove(&name).unwrap_or_default()).len() as u64);
        reasons.push(format!("the variable {name} has {size}, and Linux allows {limit}; pass it in a file"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_are_read_without_any_quoting() {
        let pairs = parse("a=1<<2\n\nb<<E=F\nx\n\ny=z\nE=F\nc= 'q' \r\nd=").unwrap();
        let pairs: Vec<_> = pairs.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        assert_eq!(pairs, [("a", "1<<2"), ("b", "x\n\ny=z"), ("c", " 'q' \r"), ("d", "")]);
    }

    #[test]
    fn a_bad_line_is_named() {
        assert!(parse("a=1\noops").unwrap_err().starts_with("line 2 is neither"));
        assert!(parse("a<<E\nx\n").unwrap_err().contains("never comes"));
        assert!(parse("=x").unwrap_err().contains("no name"));
    }
}
