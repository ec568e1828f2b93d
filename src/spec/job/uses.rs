//! Which names a job's expressions use, and whether each is known by the time it is needed.

use super::{Container, Devices, Job, Phase, SkipRule, Source};
use crate::{
    base::invalid::Invalid,
    lang::expr::{Condition, Data, Dynamic, Expression, PR_FIELDS, Template, is_within},
};

/// When an expression is evaluated.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Moment {
    Start,
    RunnerChosen,
    /// As the phase with this index starts.
    Phase(usize),
}

/// The job's `env` and `artifacts` may refer to any phase.
const ANY_PHASE: Moment = Moment::Phase(usize::MAX);

const ROOTS: [(&str, Moment); 13] = [
    ("params", Moment::Start),
    ("repo", Moment::Start),
    ("sha", Moment::Start),
    ("host_env", Moment::Start),
    ("run", Moment::Start),
    ("changed", Moment::Start),
    ("pr", Moment::Start),
    ("host", Moment::RunnerChosen),
    ("sources", Moment::Phase(0)),
    ("phases", Moment::Phase(0)),
    ("devices", Moment::Phase(0)),
    ("item", Moment::Phase(0)),
    ("affected", Moment::Phase(0)),
];

/// The expressions of one part of a job.
#[derive(Default)]
struct Found<'a>(Vec<&'a Expression>);

impl<'a> Found<'a> {
    fn text(mut self, templates: impl IntoIterator<Item = &'a Template>) -> Self {
        self.0.extend(templates.into_iter().flat_map(Template::expressions));
        self
    }

    fn value<T>(self, dynamic: &'a Option<Dynamic<T>>) -> Self {
        self.text(dynamic.as_ref().map(|dynamic| &dynamic.template))
    }

    fn condition(mut self, condition: Option<&'a Condition>) -> Self {
        self.0.extend(condition.map(|condition| &condition.0));
        self
    }
}

fn in_rule(rule: &SkipRule) -> Found<'_> {
    let found = Found::default();
    match rule {
        SkipRule::ApprovedBy { users, .. } => found.text(users),
        SkipRule::Label { labels, by } => found.text(labels).text(by.iter().flatten()),
        SkipRule::Comment { lines, by } => found.text(lines).text(by),
        SkipRule::OnlyChanged(_) => found,
        SkipRule::If { condition, reason } => found.condition(Some(condition)).text(reason),
    }
}

fn in_source(source: &Source) -> Found<'_> {
    let found = Found::default().text(&source.locations).text(&source.proxy).text(&source.git_ref);
    let found = found.value(&source.into).value(&source.timeout).value(&source.optional).value(&source.strip);
    let found = found.value(&source.sha256).value(&source.depth).value(&source.submodules).value(&source.merge_pr);
    found.value(&source.wait).condition(source.condition.as_ref())
}

fn in_container(container: &Container) -> Found<'_> {
    let found = Found::default().text(&container.image).text(&container.workdir).text(&container.user);
    let found = found.text(&container.options.0).value(&container.pull);
    container.build.iter().fold(found, |found, build| {
        found.text([&build.context]).text(&build.dockerfile).text(build.args.values().chain(build.replace.values()))
    })
}

fn in_devices(devices: &Devices) -> Found<'_> {
    Found::default().text([&devices.kind]).value(&devices.count).value(&devices.wait).value(&devices.require_all)
}

/// The keys that are about the list as a whole, and so have no `item`.
fn in_each(phase: &Phase) -> Found<'_> {
    let found = Found::default().text(phase.each.iter().flatten().flat_map(Data::templates));
    found.value(&phase.per_device).value(&phase.max_parallel)
}

fn in_phase(phase: &Phase) -> Found<'_> {
    let found = Found::default().text(&phase.workdir).text(&phase.user).text(&phase.shell.0).text(phase.env.values());
    let found = found.value(&phase.retry.attempts).value(&phase.retry.delay).value(&phase.allow_failure);
    found.value(&phase.timeout).condition(phase.condition.as_ref())
}

impl SkipRule {
    /// The names that this rule's expressions read.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        in_rule(self).0.into_iter().flat_map(|expression| expression.names.iter().map(String::as_str))
    }
}

impl Phase {
    pub fn uses(&self, root: &str) -> bool {
        in_phase(self).0.into_iter().chain(in_each(self).0).any(|expression| expression.uses(root))
    }
}

impl Job {
    /// Whether `env` or `artifacts` use a name.
    pub fn shared_values_use(&self, root: &str) -> bool {
        self.expressions().any(|(moment, expression)| moment == ANY_PHASE && expression.uses(root))
    }

    /// The expressions outside the skip rules that use a name.
    pub fn users_of<'a>(&'a self, root: &'a str) -> impl Iterator<Item = &'a Expression> {
        self.expressions().map(|(_, expression)| expression).filter(|expression| expression.uses(root))
    }

    /// Every expression outside the skip rules.
    fn expressions(&self) -> impl Iterator<Item = (Moment, &Expression)> {
        let mut parts = vec![
            (Moment::Start, Found::default().value(&self.timeout).text(&self.concurrency)),
            (Moment::RunnerChosen, Found::default().text(self.caches.values())),
            (ANY_PHASE, Found::default().text(self.env.values()).text(&self.artifacts).text(&self.junit)),
        ];
        parts.extend(self.sources.values().map(|source| (Moment::RunnerChosen, in_source(source))));
        parts.extend(self.container.iter().map(|container| (Moment::RunnerChosen, in_container(container))));
        let conditions = self.affected.iter().flat_map(|rules| rules.conditions());
        parts.push((
            Moment::Start,
            conditions.fold(Found::default(), |found, condition| found.condition(Some(condition))),
        ));
        parts.extend(self.devices.iter().map(|devices| (Moment::RunnerChosen, in_devices(devices))));
        for (index, phase) in self.phases.iter().enumerate() {
            parts.extend([(Moment::Phase(index), in_phase(phase)), (Moment::Phase(index), in_each(phase))]);
            parts.push((Moment::RunnerChosen, Found::default().value(&phase.needs_devices)));
        }
        parts.into_iter().flat_map(|(moment, found)| found.0.into_iter().map(move |expression| (moment, expression)))
    }

    /// The names that running the job reads, apart from deciding whether to skip it.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.expressions().flat_map(|(_, expression)| expression.names.iter().map(String::as_str))
    }

    pub(super) fn check_names(&self) -> Result<(), Invalid> {
        let without_item = self.phases.iter().flat_map(|phase| {
            [in_each(phase).0, if phase.each.is_some() { Vec::new() } else { in_phase(phase).0 }].concat()
        });
        let mut without_item = without_item.chain(Found::default().text(&self.artifacts).text(&self.junit).0);
        if let Some(expression) = without_item.find(|expression| expression.uses("item")) {
            return Err(expression
                .span
                .narrowed_to("item")
                .error("`item` is known only to the script of a phase with `each`"));
        }
        let in_rules = self.skip.iter().flat_map(|rule| in_rule(rule).0).map(|expression| (Moment::Start, expression));
        in_rules.chain(self.expressions()).try_for_each(|(moment, expression)| {
            // In `phases.a-b.status`, the error about `phases.a` says more than the one about `b`.
            let mut names: Vec<&String> = expression.names.iter().collect();
            names.sort_by_key(|name| expression.source.find(*name));
            names.into_iter().try_for_each(|name| self.check_name(name, moment, expression))
        })
    }

    fn check_name(&self, name: &str, moment: Moment, expression: &Expression) -> Result<(), Invalid> {
        let span = expression.span.narrowed_to(name);
        let parts: Vec<&str> = name.split('.').collect();
        for (depth, part) in parts.iter().enumerate() {
            if let Some(known) = self.members(&parts[..depth]).filter(|known| !known.contains(part)) {
                let error = span.error(format!("unknown name `{}`", parts[..=depth].join(".")));
                return Err(match known.iter().find(|known| known.starts_with(&format!("{part}-"))) {
                    Some(hyphenated) => error.help(format!("`-` subtracts; write `{}['{hyphenated}']`", parts[0])),
                    None if *part == "secrets" && depth == 0 => {
                        error.help("list it under `secrets`, and phases get it as a variable")
                    }
                    None => error.suggest(part, known),
                });
            }
        }
        let phase = self.phases.iter().position(|phase| is_within(name, &format!("phases.{}", phase.name)));
        let root = ROOTS.iter().find(|(root, _)| *root == parts[0]).map_or(Moment::Start, |(_, moment)| *moment);
        let known = match phase.map_or(root, |index| Moment::Phase(index + 1)) {
            from if from <= moment => return Ok(()),
            Moment::Phase(0) => "when the phases start",
            Moment::Phase(_) => "after that phase has run",
            _ => "once a runner is chosen",
        };
        Err(span.error(format!("`{name}` is not known yet here: it becomes known {known}")))
    }

    /// The names inside `path`, if they are a fixed set.
    fn members(&self, path: &[&str]) -> Option<Vec<&str>> {
        Some(match path {
            [] => ROOTS
                .iter()
                .map(|(root, _)| *root)
                .filter(|root| *root != "affected" || self.affected.is_some())
                .collect(),
            ["params"] => self.params.keys().map(|name| &**name).collect(),
            ["pr"] => PR_FIELDS.to_vec(),
            ["run"] => vec!["id"],
            ["devices"] => vec!["count", "capability", "ids"],
            ["host"] => vec!["os", "arch", "cpus", "container"],
            ["sources"] => self.sources.keys().map(|name| &**name).collect(),
            ["sources", _] => vec!["found"],
            ["phases"] => self.phases.iter().map(|phase| phase.name.as_str()).collect(),
            ["phases", _] => vec!["outputs", "status"],
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_and_early_names_are_refused() {
        for (text, expected) in [
            ("env: {A: '${{ parms.x }}'}", "unknown name `parms` (did you mean `params`?)"),
            ("env: {A: '${{ [pr.titel] }}'}", "unknown name `pr.titel` (did you mean `title`?)"),
            ("artifacts: ['${{ item }}']", "`item` is known only"),
            ("skip: [{if: host.cpus > 1}]", "it becomes known once a runner is chosen"),
            ("container: '${{ phases.one.status }}'", "it becomes known after that phase has run"),
            ("sources: {s: {path: ., if: sources.s.found}}", "it becomes known when the phases start"),
        ] {
            let error = Job::sample(&format!("{text}\nphases: [{{name: one, run: x}}]")).unwrap_err().to_string();
            assert!(error.starts_with("t.yml:1: ") && error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_phase_sees_only_earlier_phases() {
        let job = |name| {
            Job::sample(&format!("phases: [{{name: a, run: x}}, {{name: b, run: x, if: phases.{name}.status}}]"))
        };
        assert!(job("a").is_ok());
        assert!(job("b").is_err());
    }
}
