//! Plans are made from values alone, so these tests touch no file and no variable of the process.

use std::sync::Arc;

use super::*;
use crate::{
    base::{Environment, Invalid},
    cards::Card,
    lang::yaml,
    model::PhaseResult,
    spec::job::Job,
};

const CONFIG: &str = "rewrite: {far.example/: near.example/}\nrunners: {box: {docker: '', options: -e FROM=runner}}";

pub(super) fn plan(job: &str, request: Request, variables: &[(&str, &str)]) -> Result<Plan, Invalid> {
    let image = if job.contains("container:") { "" } else { "container: image\n" };
    let job = Job::sample(&format!("{image}{job}"))?;
    let variables = Arc::new(variables.iter().map(|(name, value)| (name.into(), value.into())).collect());
    let environment = Environment { variables, ..Environment::default() };
    Plan::new(job.into(), yaml::sample(CONFIG)?.decode()?, request, &environment, "0123456789ab".into())
}

fn host() -> HostFacts {
    HostFacts { os: "linux".into(), arch: "x86_64".into(), cpus: 8, container: true }
}

pub(super) fn runner_plan_of(plan: &Plan) -> RunnerPlan {
    RunnerPlan::new(plan, &plan.runners[0], Some(&host())).unwrap()
}

fn runner_plan(job: &str) -> RunnerPlan {
    runner_plan_of(&plan(job, Request::default(), &[]).unwrap())
}

#[test]
fn a_parameter_comes_from_its_flag_else_its_variable_else_its_default() {
    let value = |flag: Option<&str>, variable| {
        let params = Vec::from_iter(flag.map(|text| ("p".to_owned(), text.to_owned())));
        let job = "params: {p: {default: default, env: P}}\nphases: [{run: x}]";
        plan(job, Request { params, ..Request::default() }, &[("P", variable)]).unwrap().params.texts()["p"].clone()
    };
    assert_eq!(
        [value(Some("flag"), "variable"), value(None, "variable"), value(None, "")],
        ["flag", "variable", "default"]
    );
}

#[test]
fn once_a_phase_asks_for_cards_the_silent_ones_go_without() {
    for (phases, expected) in [
        ("{run: x}, {run: x}", [true, true]),
        ("{run: x, needs_devices: false}, {run: x}", [false, true]),
        ("{run: x}, {run: x, needs_devices: true}", [false, true]),
        ("{run: x, each: [a], per_device: 1}, {run: x, needs_devices: true}", [true, true]),
    ] {
        assert_eq!(
            runner_plan(&format!("devices: {{kind: cuda}}\nphases: [{phases}]")).devices.unwrap().needed,
            expected,
            "{phases}"
        );
    }
}

#[test]
fn a_job_that_wants_no_card_keeps_its_kind() {
    for job in [
        "devices: {kind: cuda, count: 0}\nphases: [{run: x}]",
        "devices: {kind: cuda}\nphases: [{run: x}, {run: x, needs_devices: '${{ 1 > 2 }}'}]",
    ] {
        let runner_plan = runner_plan(job);
        assert!(runner_plan.devices.is_none() && runner_plan.kind.is_some(), "{job}");
    }
}

#[test]
fn only_an_unprivileged_container_with_exclusive_cards_must_stop_to_release_them() {
    let must_stop = |kind: &str, options: &str| {
        let job =
            format!("container: {{image: i, options: '{options}'}}\ndevices: {{kind: {kind}}}\nphases: [{{run: x}}]");
        runner_plan(&job).must_stop_to_release()
    };
    assert_eq!(
        [must_stop("ascend", ""), must_stop("ascend", "--privileged"), must_stop("cuda", "")],
        [true, false, false]
    );
}

#[test]
fn the_container_gets_the_mirror_the_runners_options_and_the_hosts_facts() {
    let container =
        runner_plan("container: {image: far.example/i, options: '--cpus ${{ host.cpus }}'}\nphases: [{run: x}]")
            .container;
    assert_eq!(container.image, "near.example/i");
    assert_eq!(container.options.env["FROM"].as_deref(), Some("runner"));
    assert_eq!(container.options.host.nano_cpus, 8_000_000_000);
}

#[test]
fn each_pull_request_has_a_cache_of_its_own_unless_it_is_shared() {
    let key = |cache: &str, repo: &str, pr| {
        let request = Request { repo: repo.parse().ok(), pr, ..Request::default() };
        let job = format!("caches: {{c: {cache}}}\nphases: [{{run: x}}]");
        runner_plan_of(&plan(&job, request, &[]).unwrap()).caches[0].key.clone()
    };
    let shared = "{path: /c, shared: true}";
    assert_ne!(key("/c", "o/r", Some(1)), key("/c", "o/r", Some(2)));
    assert_eq!(key(shared, "o/r", Some(1)), key(shared, "O/R", Some(2)));
    assert_ne!(key(shared, "o/r", Some(1)), key(shared, "o/r", None));
    assert_ne!(key("/c", "o/r", None), key("/c", "o/other", None));
    // Released versions have stored caches under these.
    assert_eq!(
        [key("/c", "o/r", None), key(shared, "o/r", Some(1))],
        ["v1-c-main-964584196b5c2751", "v1-c-pr-964584196b5c2751"]
    );
}

#[test]
fn each_run_of_a_matrix_has_a_concurrency_group_of_its_own_and_a_shell_has_none() {
    let key = |request| {
        let plan = plan("params: {p: {default: a}}\nconcurrency: g\nphases: [{run: x}]", request, &[]).unwrap();
        runner_plan_of(&plan).group.map(|group| group.key)
    };
    let cell = |value: &str| Request { cell: vec![("p".into(), value.into())], ..Request::default() };
    assert_eq!(key(cell("a")), key(cell("a")));
    assert_ne!(key(cell("a")), key(cell("b")));
    assert_eq!(key(Request { shell: ShellMode::Only, ..Request::default() }), None);
}

#[test]
fn the_deepest_mount_decides_whether_a_path_is_the_hosts() {
    let runner_plan = runner_plan(
        "container: {image: i, options: -v /a:/data -v /b:/workspace/b}\ncaches: {c: /data/c}\nphases: [{run: x}]",
    );
    let paths = ["/data/f", "/data/c/f", "/workspace/b/f", "/workspace/f", "/database"];
    assert_eq!(paths.map(|path| runner_plan.is_host_path(path)), [true, false, true, false, false]);
}

#[test]
fn a_step_sees_earlier_phases_and_its_cards_and_leaves_later_values_unset() {
    let job = "devices: {kind: cuda}
env: {EARLY: '${{ phases.a.status }}', LATE: '${{ phases.c.status }}'}
phases: [{name: a, run: x}, {name: b, run: x, env: {IDS: '${{ devices.ids | join }}'}}, {name: c, run: x}]";
    let plan = plan(job, Request::default(), &[]).unwrap();
    let phases = [PhaseResult::skipped("a")];
    let cards = [Card::numbered(3)];
    let progress =
        Progress { host: &host(), found: &[], phases: &phases, affected: None, pool: &cards, leased: &cards };
    let step = Step::new(&plan, &plan.job.phases[1], &progress.scope(&plan, &runner_plan_of(&plan))).unwrap();
    assert_eq!(format!("{:?} {:?}", step.weak_env, step.strong_env), r#"{"EARLY": "skipped"} {"IDS": "3"}"#);
}

#[test]
fn the_token_is_masked_and_no_expression_can_read_it() {
    let job = "concurrency: \"${{ host_env.GITHUB_TOKEN | default('hidden') }}\"\nphases: [{run: x}]";
    let plan = plan(job, Request::default(), &[("GITHUB_TOKEN", "ghp_t0ken")]).unwrap();
    assert_eq!(runner_plan_of(&plan).group.unwrap().name, "hidden");
    assert_eq!(plan.secrets.mask("a ghp_t0ken"), "a ***");
}
