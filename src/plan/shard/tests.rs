use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    base::{FromText, testing::seeded},
    plan::{
        Request,
        tests::{plan, runner_plan_of},
    },
};

const LIST: &str = "item_name: '${{ item.name }}', estimate: '${{ item.time }}', item_devices: '${{ item.cards }}',
    if: item.name != 'out', run: x";

fn shard_plan(job: &str, shard: &str) -> Result<Plan, Invalid> {
    plan(job, Request { shard: Some(Shard::from_text(shard).unwrap()), ..Request::default() }, &[])
}

/// Each item is a name, an estimate and a number of cards. Gives the names of the shard's own.
fn part(items: &[(&str, &str, usize)], shard: &str) -> (Vec<String>, WholeList) {
    let item = |(name, time, cards): &(&str, &str, usize)| json!({"name": name, "time": time, "cards": cards});
    let each = Value::from_iter(items.iter().map(item));
    let job = format!("devices: {{kind: cuda, count: all}}\nphases: [{{each: {each}, {LIST}}}]");
    let plan = shard_plan(&job, shard).unwrap();
    let list = plan.preview_part(&plan.job.phases[0]).unwrap().unwrap();
    (list.items.into_iter().map(|item| item.name).collect(), list.whole.unwrap())
}

fn halves(items: &[(&str, &str, usize)]) -> [String; 2] {
    ["1/2", "2/2"].map(|shard| part(items, shard).0.join(" "))
}

#[test]
fn the_parts_have_equal_card_time_and_keep_the_lists_order() {
    assert_eq!(halves(&[("c", "10s", 1), ("b", "10s", 1), ("a", "20s", 1)]), ["a", "c b"]);
    assert_eq!(halves(&[("a", "20s", 1), ("b", "20s", 1), ("c", "10s", 4)]), ["c", "a b"]);
    assert_eq!(halves(&[("a", "30s", 1), ("b", "10s", 1), ("average", "", 1)]), ["a", "b average"]);
    assert_eq!(halves(&[("a", "0s", 0), ("b", "0s", 0), ("c", "", 0), ("d", "", 0)]), ["a c", "b d"]);
    assert_eq!(halves(&[("out", "9h", 1), ("a", "1s", 1), ("b", "1s", 1)]), ["out a", "b"]);
}

#[test]
fn lists_that_are_divided_differently_have_different_digests() {
    let whole = |items: &[(&str, &str, usize)]| part(items, "1/2").1;
    let usual = whole(&[("a", "2s", 1), ("b", "1s", 1)]);
    assert_eq!(usual.size, 2);
    assert_ne!(usual, whole(&[("a", "2s", 1), ("c", "1s", 1)]));
    let by_parameter = |long: &str| {
        let job = format!("phases: [{{each: [a, b], estimate: \"${{{{ 9 if item == '{long}' else 1 }}}}s\", run: x}}]");
        let plan = shard_plan(&job, "1/2").unwrap();
        plan.preview_part(&plan.job.phases[0]).unwrap().unwrap().whole
    };
    assert_ne!(by_parameter("a"), by_parameter("b"));
}

#[test]
fn a_list_that_may_differ_between_shards_is_refused() {
    let refusal = |before: &str, keys: &str| {
        let job = format!(
            "devices: {{kind: cuda}}\nsources: {{s: {{path: .}}}}\n{before}\nphases:
  - {{name: script, run: x}}
  - {{name: whole, each: [a], run_all: true, run: x}}
  - {{name: gate, if: host.container, run: x}}
  - {{name: behind, if: phases.gate.status == 'passed', run: x}}
  - {{name: first, each: [a], run: x}}
  - {{name: late, run: x}}
  - {{name: test, run: x, {keys}}}"
        );
        shard_plan(&job, "1/2").err().map(|error| error.to_string()).unwrap_or_default()
    };
    for (keys, cause) in [
        ("each: '${{ range(devices.count) }}'", "`devices`"),
        ("each: [{a: ['${{ run.id }}']}]", "`run`"),
        ("each: '${{ history.flaky }}'", "`history`"),
        ("each: [a], estimate: '${{ 64 // host.cpus }}s'", "`host`"),
        ("each: [a], item_devices: '${{ devices.count }}'", "`devices`"),
        ("each: [a], if: item != host_env.SKIP", "`host_env`"),
        ("each: [a], if: sources.s.found", "`sources`"),
        ("each: [a], if: \"pr and item in pr['labels']\"", "`pr."),
        ("each: '${{ phases.first.outputs.more | split }}'", "phase first"),
        ("each: '${{ phases.late.outputs.more | split }}'", "phase late, which follows phase first"),
        ("each: [a], if: phases.behind.status == 'passed'", "`host`"),
        ("each: [a], if: \"phases['first'].status == 'passed'\"", "phase first"),
    ] {
        let error = refusal("", keys);
        assert!(error.contains(&format!("the items of phase test depend on {cause}")), "{keys}: {error}");
    }
    let rules = "affected: {without_changes: everything, units: [{match: '.', unit: all}],
      suites: [{match: '.', suite: s, if: host_env.FULL is defined}]}";
    let error = refusal(rules, "each: '${{ affected }}'");
    assert!(error.contains("depend on `host_env`"), "{error}");
    let error = refusal("skip: [{if: host_env.NO_GPU is defined}]", "each: [a]");
    assert!(error.contains("could skip some shards and not others"), "{error}");
    for keys in [
        "each: ['${{ phases.script.outputs.a }}', \"${{ phases['whole'].outputs.a }}\"]",
        "each: [a], item_name: '${{ run.id }}', quarantine: '${{ history.flaky }}', max_parallel: '${{ host.cpus }}'",
        "each: [a], per_device: '${{ devices.count }}', env: {A: '${{ devices.ids | join }}'}, if: pr",
    ] {
        assert_eq!(refusal(rules, keys), "", "{keys}");
    }
}

#[test]
fn each_shard_has_a_concurrency_group_of_its_own() {
    let job = "concurrency: tests\nphases: [{each: [a], run: x}]";
    let key = |plan: Result<Plan, Invalid>| runner_plan_of(&plan.unwrap()).group.unwrap().key;
    assert_eq!(key(shard_plan(job, "1/2")), key(shard_plan(job, "1/2")));
    assert_ne!(key(shard_plan(job, "1/2")), key(shard_plan(job, "2/2")));
    assert_ne!(key(shard_plan(job, "1/2")), key(plan(job, Request::default(), &[])));
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn shards_that_get_the_list_in_different_orders_have_each_item_once(
        mut items in proptest::collection::vec(
            (
                proptest::sample::select(&["a", "b", "c", "d", "out"][..]),
                proptest::sample::select(&["", "0s", "1s", "1s", "5s"][..]),
                0usize..3,
            ),
            0..12,
        ),
        count in 1usize..5,
        seed: u64,
    ) {
        items.push(("a", "1s", 1));
        let whole = part(&items, &format!("1/{count}")).1;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut names = Vec::new();
        for number in 1..=count {
            random.shuffle(&mut items);
            let (own, seen) = part(&items, &format!("{number}/{count}"));
            prop_assert_eq!(&seen, &whole);
            names.extend(own);
        }
        names.sort();
        items.sort();
        prop_assert_eq!(names, Vec::from_iter(items.iter().map(|(name, ..)| *name)));
    }
}
