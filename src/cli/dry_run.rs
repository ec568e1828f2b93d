//! `jobrun run --dry-run`.

use serde_json::{Map, Value, json};

use super::{
    foreground::with_events_on_stderr,
    output::{print_error, print_line},
};
use crate::{
    base::{
        Invalid,
        http::{self, Proxy},
        show_duration,
        text::plain,
    },
    job::github::consult_github,
    lang::expr::{Dynamic, Scope, Truth},
    plan::{DevicePlan, Fetch, Plan, RunnerPlan, SourcePlan, Step, variables},
    runner::{fit, kubernetes::manifest::JobManifest},
    shell::quote_if_needed,
    spec::{
        config::RunnerKind,
        job::{Export, Phase},
    },
};

pub async fn execute(plans: Vec<Plan>, json: bool) -> Result<u8, Invalid> {
    let is_matrix = !plans[0].request.cell.is_empty();
    let mut previews = Vec::new();
    for mut plan in plans {
        match with_events_on_stderr(plan.secrets.clone(), async |events| consult_github(&mut plan, events).await).await
        {
            Ok(skipped) => previews.push(of(&plan, skipped.as_deref())?),
            Err(outcome) => {
                print_error(plan.secrets.mask(outcome.reason().unwrap_or_default()));
                return Ok(outcome.exit_code());
            }
        }
    }
    let preview = if is_matrix { previews.into() } else { previews.remove(0) };
    print_line(if json { format!("{preview:#}") } else { outline(&preview).join("\n") });
    Ok(0)
}

/// Lays data out in the manner of YAML, for reading, and leaves out what is empty.
fn outline(value: &Value) -> Vec<String> {
    let indented = |lines: Vec<String>, first: &'static str| {
        lines
            .into_iter()
            .enumerate()
            .map(move |(index, line)| format!("{}{line}", if index == 0 { first } else { "  " }))
    };
    match value {
        Value::Null => Vec::new(),
        // The bar keeps a line from outside from being taken for a CI agent's command.
        Value::String(text) if text.trim_end().contains('\n') => {
            text.lines().map(|line| format!("| {}", plain(line))).collect()
        }
        Value::String(text) => vec![plain(text.trim_end_matches('\n'))],
        Value::Array(items) => items.iter().flat_map(|item| indented(outline(item), "- ")).collect(),
        Value::Object(map) => {
            let entry = |(key, item): (&String, &Value)| match outline(item) {
                lines if lines.is_empty() => lines,
                lines if lines.len() == 1 && !item.is_object() => {
                    vec![format!("{key}: {}", if item.is_array() { &lines[0][2..] } else { &lines[0] })]
                }
                lines => [format!("{key}:")].into_iter().chain(indented(lines, "  ")).collect(),
            };
            map.iter().flat_map(entry).collect()
        }
        other => vec![other.to_string()],
    }
}

/// `skipped` is the reason of the skip rule that holds.
pub fn of(plan: &Plan, skipped: Option<&str>) -> Result<Value, Invalid> {
    let mut preview = json!({
        "job": plan.job.name,
        "file": plan.job.origin.to_string(),
        "repo": plan.change.repo,
        "pr": plan.request.pr,
        "sha": plan.change.sha,
        "params": plan.params.values.iter().map(|(name, value)| (name.to_string(), value.typed.clone())).collect::<Map<_, _>>(),
        "shard": plan.request.shard,
        "skipped": skipped,
    });
    if skipped.is_none() && !plan.request.gate {
        append(&mut preview, details(plan)?);
    }
    Ok(plan.secrets.mask_json(preview))
}

fn append(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

fn details(plan: &Plan) -> Result<Value, Invalid> {
    let job = &plan.job;
    let scope = &plan.scope();
    let runner = plan.runners.iter().find(|runner| fit::objection(plan, runner).is_none()).unwrap_or(&plan.runners[0]);
    let runner_plan = RunnerPlan::new(plan, runner, None)?;
    let container = &runner_plan.container;
    let mut details = json!({
        "timeout": show_duration(plan.timeout()?),
        "concurrency": runner_plan.group.as_ref().map(|group| &group.name),
        "runners": plan.runners.iter().map(|runner| runner.name.clone()).collect::<Value>(),
        "sources": runner_plan.sources.iter().map(|one| source(plan, one)).collect::<Value>(),
        "container": {
            "image": container.image, "build": container.build, "pull": container.pull,
            "workdir": container.workdir, "user": container.user,
        },
        "devices": runner_plan.devices.as_ref().map(devices),
        "caches": runner_plan.caches.iter().map(|cache| (cache.name.to_string(), cache.path.clone())).collect::<Value>(),
        "env": variables(&job.env, scope)?,
        "secrets": job.secrets,
        "prelude": Some(&job.prelude.0).filter(|prelude| !prelude.is_empty()),
        "phases": job.phases.iter().map(|one| phase(plan, one, scope)).collect::<Result<Value, _>>()?,
        "artifacts": scope.texts(&job.artifacts)?,
        "junit": scope.texts(&job.junit)?,
        "exports": plan.exports().into_iter().map(|(name, one)| export(plan, name, one, scope)).collect::<Result<Value, _>>()?,
        "docker_run": null,
    });
    match &runner.config.kind {
        RunnerKind::Docker(_) => details["docker_run"] = docker_run(plan, &runner_plan).into(),
        RunnerKind::Kubernetes(cluster) => {
            details["manifest"] =
                json!(JobManifest::new(plan, &runner_plan, cluster).ok().map(|manifest| manifest.job));
        }
        RunnerKind::Host => append(&mut details, json!({"container": null, "ignored": container.ignored})),
    }
    Ok(details)
}

fn export(plan: &Plan, name: &str, export: &Export, scope: &Scope) -> Result<Value, Invalid> {
    let to = scope.optional_text(&export.to)?.filter(|to| !to.is_empty());
    Ok(json!({
        "name": name,
        "paths": if to.is_some() { scope.texts(&export.paths)? } else { Vec::new() },
        "to": to.map(|to| plan.config.rewrite.apply(&to)),
        "pull_requests_may_overwrite": export.pull_requests_may_overwrite,
    }))
}

fn devices(devices: &DevicePlan) -> Value {
    json!({
        "kind": devices.kind.name,
        "count": devices.count.to_string(),
        "min": (devices.least != devices.count.least()).then_some(devices.least),
        "wait": show_duration(devices.wait),
        "priority": devices.priority,
        "require_all": devices.require_all,
        "listed": devices.listed,
    })
}

fn source(plan: &Plan, source: &SourcePlan) -> Value {
    let from: Value =
        source.locations.iter().map(|location| http::shown(&plan.config.rewrite.apply(location))).collect();
    let mut shown = json!({"name": source.name});
    let particular = match &source.fetch {
        Fetch::Git(git) => {
            json!({"git": from, "ref": git.name, "depth": git.depth, "submodules": git.submodules, "merge_pr": git.merge_pr})
        }
        Fetch::Archive { strip, sha256 } => json!({"archive": from, "strip": strip, "sha256": sha256}),
        Fetch::File { sha256 } => json!({"file": from, "sha256": sha256}),
        Fetch::Path => json!({"path": from}),
    };
    let proxy = match &source.proxy {
        Proxy::Environment => None,
        Proxy::Off => Some("off".into()),
        Proxy::Url(url) => Some(http::shown(url)),
    };
    let common = json!({
        "into": if source.into.is_empty() { "." } else { &source.into },
        "optional": source.optional,
        "timeout": source.timeout.map(show_duration),
        "wait": source.wait.map(show_duration),
        "proxy": proxy,
    });
    append(&mut shown, particular);
    append(&mut shown, common);
    shown
}

fn phase(plan: &Plan, phase: &Phase, scope: &Scope) -> Result<Value, Invalid> {
    let holds = scope.holds(phase.condition.as_ref())?;
    let condition = phase.condition.as_ref().map(|condition| match holds {
        Truth::Pending => Value::from(condition.0.source.clone()),
        known => Value::from(known == Truth::True),
    });
    // A phase that may not run may use names that only its `if` makes safe.
    let step = match Step::new(plan, phase, scope) {
        Ok(step) if holds != Truth::False => step,
        Err(error) if holds == Truth::True => return Err(error),
        _ => return Ok(json!({"name": phase.name, "if": condition, "run": phase.script})),
    };
    let shared = variables(&plan.job.env, scope)?;
    let mut env = step.weak_env;
    env.extend(step.strong_env);
    env.retain(|name, value| shared.get(name) != Some(value));
    let (items, whole_list) = match plan.preview_part(phase)? {
        Some(part) => (Some(part.items.into_iter().map(|item| item.value).collect()), part.whole),
        None => (phase.each.as_deref().map(|items| scope.items(items)).transpose()?, None),
    };
    Ok(json!({
        "name": phase.name,
        "when": phase.when,
        "if": condition,
        "timeout": as_text(scope, &phase.timeout)?,
        "silence": as_text(scope, &phase.silence)?,
        "grace": as_text(scope, &phase.grace)?,
        "attempts": as_text(scope, &phase.retry.attempts)?,
        "delay": as_text(scope, &phase.retry.delay)?,
        "allow_failure": as_text(scope, &phase.allow_failure)?,
        "needs_devices": as_text(scope, &phase.needs_devices)?,
        "each": items,
        "whole_list": whole_list,
        "per_device": as_text(scope, &phase.per_device)?,
        "max_parallel": as_text(scope, &phase.max_parallel)?,
        "item_name": scope.get_text(&phase.item_name)?,
        "item_devices": as_text(scope, &phase.item_devices)?,
        "estimate": as_text(scope, &phase.estimate)?,
        "order": as_text(scope, &phase.order)?,
        "quarantine": scope.texts(&phase.quarantine)?,
        "run_all": phase.run_all,
        "allow_empty": as_text(scope, &phase.allow_empty)?,
        "max_failures": as_text(scope, &phase.max_failures)?,
        "fault_on": phase.fault_on,
        "user": step.user,
        "workdir": step.workdir,
        "shell": step.shell,
        "env": env,
        "run": phase.script,
    }))
}

fn as_text<T>(scope: &Scope, value: &Option<Dynamic<T>>) -> Result<Option<String>, Invalid> {
    scope.get_text(&value.as_ref().map(|value| value.template.clone()))
}

/// A command that gives a shell in a similar container, on the current directory.
fn docker_run(plan: &Plan, runner_plan: &RunnerPlan) -> String {
    // Masking comes first, as quoting could disguise a secret.
    let quote = |word: &str| quote_if_needed(&plan.secrets.mask(word));
    let container = &runner_plan.container;
    let workdir = quote(&container.workdir);
    let mut words = vec![format!("docker run --rm -it -v \"$PWD\":{workdir} -w {workdir}")];
    for cache in &runner_plan.caches {
        words.push(format!("-v jobrun-cache-{}:{}", cache.key, quote(&cache.path)));
    }
    for given in container.options.given.iter().filter(|given| given.flag != Some("--user")) {
        let parts = given.flag.map(str::to_owned).into_iter().chain(given.value.as_deref().map(quote));
        words.push(parts.collect::<Vec<_>>().join("="));
    }
    match container.user.as_deref() {
        Some("host") => words.push("--user=\"$(id -u):$(id -g)\"".to_owned()),
        Some(user) => words.push(format!("--user={}", quote(user))),
        None => {}
    }
    words.push(format!("--entrypoint=sh {}", quote(&container.image)));
    words.join(" ")
}
