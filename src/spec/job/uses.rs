//! Which names a job's expressions use, and whether each is known by the time it is needed.
//!
//! An expression that is not found here is not checked, and GitHub is never asked for its facts. So each
//! part of a job is taken apart without `..`: a new key does not compile until it is dealt with here.

use super::{
    Job, SkipRule,
    phase::{Phase, Retry},
    site::{Build, Cache, Container, Devices, Export, Source},
};
use crate::{
    base::Invalid,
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

/// The job's `env`, `artifacts` and `exports` may refer to any phase.
const ANY_PHASE: Moment = Moment::Phase(usize::MAX);

const ROOTS: [(&str, Moment); 14] = [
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
    ("history", Moment::Phase(0)),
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
        SkipRule::ApprovedBy { users, any_commit: _ } => found.text(users),
        SkipRule::Label { labels, by } => found.text(labels).text(by.iter().flatten()),
        SkipRule::Comment { lines, by } => found.text(lines).text(by),
        SkipRule::OnlyChanged(_) => found,
        SkipRule::Exists(locations) => found.text(locations),
        SkipRule::If { condition, reason } => found.condition(Some(condition)).text(reason),
    }
}

fn in_source(source: &Source) -> Found<'_> {
    let Source {
        span: _,
        kind: _,
        locations,
        into,
        timeout,
        wait,
        optional,
        condition,
        proxy,
        strip,
        sha256,
        git_ref,
        depth,
        submodules,
        lfs,
        merge_pr,
    } = source;
    let found = Found::default().text(locations).value(proxy).text(git_ref).value(into).value(timeout).value(optional);
    let found = found.value(strip).value(sha256).value(depth).value(submodules).value(lfs).value(merge_pr);
    found.value(wait).condition(condition.as_ref())
}

fn in_container(container: &Container) -> Found<'_> {
    let Container { image, build, pull, workdir, user, options } = container;
    let found = Found::default().text(image).text(workdir).text(user).text(&options.0).value(pull);
    let Some(Build { context, dockerfile, target, args, source: _, replace }) = build else { return found };
    found.text([context]).text(dockerfile).text(target).text(args.values()).text(replace.values())
}

fn in_devices(devices: &Devices) -> Found<'_> {
    let Devices { kind, count, min, wait, require_all } = devices;
    Found::default().text([kind]).value(count).value(min).value(wait).value(require_all)
}

fn in_export(export: &Export) -> Found<'_> {
    let Export { paths, to, pull_requests_may_overwrite: _ } = export;
    Found::default().text(paths).text([to])
}

/// A phase's expressions, by when they are evaluated.
struct InPhase<'a> {
    /// Those that decide which phases get cards, before any runs.
    planning: Found<'a>,
    /// Those about the list of items as a whole, which have no `item`.
    list: Found<'a>,
    /// Those about one item, before it has its cards.
    sizes: Found<'a>,
    /// Those about one run of the script.
    script: Found<'a>,
}

fn in_phase(phase: &Phase) -> InPhase<'_> {
    let Phase {
        span: _,
        name: _,
        script: _,
        script_file: _,
        run_all: _,
        when: _,
        fault_on: _,
        secrets: _,
        condition,
        retry: Retry { attempts, delay },
        allow_failure,
        timeout,
        silence,
        grace,
        workdir,
        env,
        shell,
        user,
        needs_devices,
        each,
        per_device,
        max_parallel,
        item_name,
        item_devices,
        estimate,
        order,
        quarantine,
        allow_empty,
        max_failures,
    } = phase;
    let script =
        Found::default().text(workdir).text(user).text(&shell.0).text(env.values()).value(silence).value(grace);
    InPhase {
        planning: Found::default().value(needs_devices),
        list: Found::default()
            .text(each.iter().flatten().flat_map(Data::templates))
            .value(per_device)
            .value(max_parallel)
            .text(quarantine)
            .value(order)
            .value(allow_empty)
            .value(max_failures),
        sizes: Found::default().text(item_name).value(item_devices).value(estimate),
        script: script.value(attempts).value(delay).value(allow_failure).value(timeout).condition(condition.as_ref()),
    }
}

impl SkipRule {
    /// The names that this rule's expressions read.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        in_rule(self).0.into_iter().flat_map(|expression| expression.names.iter().map(String::as_str))
    }
}

impl Source {
    /// Whether a name decides what is fetched.
    pub fn is_chosen_by(&self, root: &str) -> bool {
        let found = Found::default().text(&self.locations).text(&self.git_ref).value(&self.merge_pr);
        found.0.iter().any(|expression| expression.uses(root))
    }
}

impl Phase {
    pub fn uses(&self, root: &str) -> bool {
        self.list_uses(root) || in_phase(self).script.0.into_iter().any(|expression| expression.uses(root))
    }

    /// Whether a name decides which items there are, or what they need.
    pub fn list_uses(&self, root: &str) -> bool {
        let InPhase { list, sizes, .. } = in_phase(self);
        list.0.into_iter().chain(sizes.0).any(|expression| expression.uses(root))
    }
}

impl Job {
    /// Whether `env`, `artifacts` or `exports` use a name.
    pub fn shared_values_use(&self, root: &str) -> bool {
        self.expressions().any(|(moment, expression)| moment == ANY_PHASE && expression.uses(root))
    }

    /// The expressions outside the skip rules that use a name.
    pub fn users_of<'a>(&'a self, root: &'a str) -> impl Iterator<Item = &'a Expression> {
        self.expressions().map(|(_, expression)| expression).filter(|expression| expression.uses(root))
    }

    /// Every expression outside the skip rules.
    fn expressions(&self) -> impl Iterator<Item = (Moment, &Expression)> {
        let Self {
            name: _,
            origin: _,
            texts: _,
            description: _,
            repo: _,
            params: _,
            skip: _,
            secrets: _,
            prelude: _,
            timeout,
            priority,
            concurrency,
            runs_on,
            sources,
            container,
            devices,
            caches,
            env,
            phases,
            artifacts,
            junit,
            exports,
            affected,
        } = self;
        let mut parts = vec![
            (Moment::Start, Found::default().value(timeout).value(priority).text(concurrency).text(runs_on)),
            (Moment::RunnerChosen, Found::default().text(caches.values().map(|Cache { path, shared: _ }| path))),
            (ANY_PHASE, Found::default().text(env.values()).text(artifacts).text(junit)),
        ];
        parts.extend(exports.values().map(|export| (ANY_PHASE, in_export(export))));
        parts.extend(sources.values().map(|source| (Moment::RunnerChosen, in_source(source))));
        parts.extend(container.iter().map(|container| (Moment::RunnerChosen, in_container(container))));
        for condition in affected.iter().flat_map(|rules| rules.conditions()) {
            parts.push((Moment::Start, Found::default().condition(Some(condition))));
        }
        parts.extend(devices.iter().map(|devices| (Moment::RunnerChosen, in_devices(devices))));
        for (index, phase) in phases.iter().enumerate() {
            let InPhase { planning, list, sizes, script } = in_phase(phase);
            parts.extend([
                (Moment::Phase(index), sizes),
                (Moment::Phase(index), script),
                (Moment::Phase(index), list),
                (Moment::RunnerChosen, planning),
            ]);
        }
        parts.into_iter().flat_map(|(moment, found)| found.0.into_iter().map(move |expression| (moment, expression)))
    }

    /// The names that running the job reads, apart from deciding whether to skip it.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.expressions().flat_map(|(_, expression)| expression.names.iter().map(String::as_str))
    }

    pub(super) fn check_names(&self) -> Result<(), Invalid> {
        let without_item = self.phases.iter().flat_map(|phase| {
            let InPhase { list, script, .. } = in_phase(phase);
            if phase.each.is_some() { list.0 } else { [list.0, script.0].concat() }
        });
        let without_item = without_item.chain(self.exports.values().flat_map(|export| in_export(export).0));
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
            ["history"] => vec!["flaky"],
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
