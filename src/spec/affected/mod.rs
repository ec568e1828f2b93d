//! Turns changed files into groups of tests, by rules and a dependency graph.

mod graph;
mod rules;

use std::collections::{BTreeMap, BTreeSet};

pub use graph::Graph;
use rules::{Rule, Suite};
pub use rules::{Rules, WithoutChanges};
use serde::Serialize;

use crate::{
    base::{Invalid, text::first_names},
    lang::expr::{Scope, Truth},
    model::Changed,
};

#[derive(Debug, Serialize)]
pub struct Group {
    pub suite: String,
    pub variant: String,
    /// The changed units, and all that depend on them.
    pub test: Vec<String>,
    /// Those, and all that they depend on.
    pub build: Vec<String>,
    /// For each of `test`, why.
    #[serde(skip)]
    pub reasons: BTreeMap<String, String>,
}

/// What the rules made of one changed file. Each rule is given by its place.
#[derive(Debug, Default, Serialize)]
pub struct FileEffect {
    pub file: String,
    pub ignored_by: Option<String>,
    /// The rule by which it affects everything.
    pub everything_by: Option<String>,
    pub units: Vec<String>,
    pub unit_rule: Option<String>,
    pub suite: Option<String>,
    pub variant: Option<String>,
    pub suite_rule: Option<String>,
}

/// A file that must exist if `changed` does.
pub struct Companion {
    pub changed: String,
    pub file: String,
}

#[derive(Default)]
pub struct Selection {
    pub groups: Vec<Group>,
    pub verdicts: Vec<FileEffect>,
    pub companions: Vec<Companion>,
    pub warnings: Vec<String>,
}

/// For each suite and variant, the changed units and why each is.
type Seeds = BTreeMap<(String, String), BTreeMap<String, String>>;

fn in_force<'a, T>(rules: &'a [Rule<T>], scope: &Scope) -> Result<Vec<&'a Rule<T>>, Invalid> {
    let kept = rules.iter().map(|rule| Ok((scope.holds(rule.condition.as_ref())? != Truth::False).then_some(rule)));
    kept.filter_map(Result::transpose).collect()
}

impl Rules {
    /// If there is no list or it is not complete, anything may have changed, and everything is selected.
    pub fn select(&self, graph: &Graph, changed: Option<&Changed>, scope: &Scope) -> Result<Selection, Invalid> {
        let units = in_force(&self.units, scope)?;
        let suites = in_force(&self.suites, scope)?;
        let required = in_force(&self.require, scope)?;
        let mut selection = Selection::default();
        let mut seeds = Seeds::new();
        if changed.is_some_and(|changed| !changed.complete) {
            selection.warnings.push("not all changed files are known, so every unit is tested in every suite".into());
        }
        if changed.is_none_or(|changed| !changed.complete) {
            seeds = self.every_unit(graph, &units, &suites, "anything may have changed")?;
        }
        for file in changed.iter().flat_map(|changed| &changed.paths).collect::<indexmap::IndexSet<_>>() {
            let mut verdict = FileEffect { file: file.clone(), ..FileEffect::default() };
            let place_in =
                |rules: &[Rule<()>]| Some(rules.iter().find(|rule| rule.find(file).is_some())?.place.clone());
            verdict.everything_by = place_in(&self.everything);
            if verdict.everything_by.is_none() {
                verdict.ignored_by = place_in(&self.ignore);
            }
            if verdict.ignored_by.is_none() {
                let companion = required.iter().find_map(|rule| Some(rule.find(file)?.fill(&rule.then)));
                selection
                    .companions
                    .extend(companion.map(|companion| Companion { changed: file.clone(), file: companion }));
                judge(&mut verdict, &units, &suites, graph);
            }
            if let Some(group) = verdict.suite.clone().zip(verdict.variant.clone()) {
                let seeds = seeds.entry(group).or_default();
                verdict
                    .units
                    .iter()
                    .for_each(|unit| _ = seeds.entry(unit.clone()).or_insert_with(|| format!("{file} changed")));
            }
            selection.verdicts.push(verdict);
        }
        if let Some(FileEffect { file, .. }) = selection.verdicts.iter().find(|verdict| verdict.everything_by.is_some())
        {
            for (group, all) in self.every_unit(graph, &units, &suites, &format!("{file} affects everything"))? {
                seeds.entry(group).or_default().extend(all);
            }
        }
        selection.warn_of_files_without_a_rule();
        let strangers: BTreeSet<&str> =
            seeds.values().flat_map(BTreeMap::keys).map(String::as_str).filter(|unit| !graph.has(unit)).collect();
        if self.graph.is_some() && !strangers.is_empty() {
            let names = first_names(strangers, ", ");
            selection
                .warnings
                .push(format!("the graph does not have {names}; taking that to depend on nothing, and nothing on it"));
        }
        selection.groups = groups(seeds, graph);
        Ok(selection)
    }

    fn every_unit(
        &self,
        graph: &Graph,
        units: &[&Rule<rules::Unit>],
        suites: &[&Rule<Suite>],
        why: &str,
    ) -> Result<Seeds, Invalid> {
        if !self.can_list_everything() {
            let error = Invalid::new(
                "no file has changed, or GitHub lists only 3,000 changed files, and these rules have no list of all tests to fall back on",
            );
            return Err(error.help("give the files with --changed or --changed-since"));
        }
        let in_rules = units.iter().flat_map(|rule| &rule.then.names).map(String::as_str);
        let names = graph.units().chain(in_rules.filter(|name| !name.is_empty() && !name.contains('$')));
        let all = BTreeMap::from_iter(names.map(|unit| (unit.to_owned(), why.to_owned())));
        if all.is_empty() {
            return Err(Invalid::new("everything is to be tested, but the graph has no units"));
        }
        Ok(suites.iter().map(|rule| ((rule.then.name.clone(), rule.then.variant.clone()), all.clone())).collect())
    }
}

fn judge(verdict: &mut FileEffect, units: &[&Rule<rules::Unit>], suites: &[&Rule<Suite>], graph: &Graph) {
    let file = &verdict.file;
    let taken = units.iter().find_map(|rule| {
        let found = rule
            .find(file)
            .filter(|found| rule.then.category.iter().all(|name| graph.has_category(&found.fill(name))))?;
        Some((
            rule.then.names.iter().map(|name| found.fill(name)).filter(|name| !name.is_empty()).collect(),
            rule.place.clone(),
        ))
    });
    let Some((names, place)) = taken else { return };
    verdict.units = names;
    verdict.unit_rule = Some(place);
    if !verdict.units.is_empty()
        && let Some((rule, found)) = suites.iter().find_map(|rule| Some((rule, rule.find(file)?)))
    {
        verdict.suite = Some(found.fill(&rule.then.name));
        verdict.variant = Some(found.fill(&rule.then.variant));
        verdict.suite_rule = Some(rule.place.clone());
    }
}

fn groups(seeds: Seeds, graph: &Graph) -> Vec<Group> {
    let group = |((suite, variant), mut reasons): ((String, String), BTreeMap<String, String>)| {
        for (unit, through) in graph.dependents(reasons.keys()) {
            reasons.insert(unit.to_owned(), format!("it depends on {through}"));
        }
        let test: Vec<String> = reasons.keys().cloned().collect();
        let needed = graph.dependencies(&test).into_iter().map(|(unit, _)| unit.to_owned());
        let build: BTreeSet<String> = needed.chain(test.clone()).collect();
        Group { suite, variant, test, build: build.into_iter().collect(), reasons }
    };
    seeds.into_iter().map(group).collect()
}

impl Selection {
    fn warn_of_files_without_a_rule(&mut self) {
        let is_taken = |verdict: &&FileEffect| {
            let has_no_units = verdict.unit_rule.is_some() && verdict.units.is_empty();
            verdict.ignored_by.is_some() || verdict.everything_by.is_some() || verdict.suite.is_some() || has_no_units
        };
        let files =
            Vec::from_iter(self.verdicts.iter().filter(|verdict| !is_taken(verdict)).map(|verdict| &*verdict.file));
        if !files.is_empty() {
            let names = first_names(&files, ", ");
            self.warnings.push(format!(
                "no rule of `affected` selects a test for {} of the changed files: {names}",
                files.len()
            ));
        }
    }

    /// The paths that [`Self::check_companions`] will ask about.
    pub fn paths_to_look_for(&self) -> impl Iterator<Item = &String> {
        self.companions.iter().flat_map(|companion| [&companion.changed, &companion.file])
    }

    /// A file that was deleted needs no companion.
    pub fn check_companions(&self, exists: impl Fn(&str) -> bool) -> Result<(), String> {
        let lonely = self.companions.iter().filter(|companion| exists(&companion.changed) && !exists(&companion.file));
        let lonely: Vec<String> =
            lonely.map(|Companion { changed, file }| format!("{changed} needs {file}, which does not exist")).collect();
        if lonely.is_empty() { Ok(()) } else { Err(lonely[..lonely.len().min(20)].join("; ")) }
    }
}
