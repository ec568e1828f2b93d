//! A real suite of tests that need 2, 4 and 8 cards, on 16 stand-in cards in pairs.

use std::time::Instant;

use serde_json::{Value, json};

use super::{report, timed};
use crate::support::*;

const CARDS: usize = 16;
/// The suite's published times are divided by this.
const SPEED_UP: f64 = 100.0;

/// Each test has `file`, `chips` and `seconds`.
pub fn tests() -> Vec<Value> {
    let directory = std::env::var("JOBRUN_CASES").expect("this benchmark needs the recorded cases");
    let table = std::fs::read_to_string(format!("{directory}/suites/vllm-ascend-a3.csv")).unwrap();
    let test = |line: &str| {
        let [file, chips, seconds] = line.split(',').collect::<Vec<_>>()[..] else { panic!("{line}") };
        json!({"file": file, "chips": chips.parse::<u32>().unwrap(), "seconds": seconds.parse::<f64>().unwrap() / SPEED_UP})
    };
    table.lines().skip(1).map(test).collect()
}

/// In card-seconds.
fn work(tests: &[Value]) -> f64 {
    tests.iter().map(|test| test["chips"].as_f64().unwrap() * test["seconds"].as_f64().unwrap()).sum()
}

/// Writes the config and the job. A test fails while the sandbox has a file `broken` with its name.
fn set_up(sandbox: &Sandbox, tests: &[Value], estimate: &str) {
    set_up_with_cards(sandbox, CARDS, tests, estimate);
}

fn set_up_with_cards(sandbox: &Sandbox, cards: usize, tests: &[Value], estimate: &str) {
    let kind = format!("kind{}", fastrand::u32(..));
    let nodes = device_nodes(&format!("card{{0..{}}}", cards - 1));
    sandbox
        .config(&json!({"device_kinds": {&kind: {"node": format!("{nodes}/card{{id}}"), "blocks": [2]}}}).to_string());
    sandbox.write("tests.json", json!(tests).to_string());
    sandbox.job(&format!(
        "sources: {{suite: {{file: tests.json}}}}\ncontainer: {{image: test/full, options: -v $BOX:/box}}\ndevices: {{kind: {kind}, count: all}}\nphases:
  - {{name: list, run: 'echo \"tests=$(cat tests.json)\" >>$JOBRUN_OUTPUT'}}
  - name: test
    each: ${{{{ phases.list.outputs.tests | fromjson }}}}
    item_name: ${{{{ item.file }}}}
    item_devices: ${{{{ item.chips }}}}
    env: {{LENGTH: '${{{{ item.seconds }}}}', NAME: '${{{{ item.file }}}}'}}
    run: sleep $LENGTH; [ ! -e /box/broken ] || [ $NAME != $(</box/broken) ]
    {estimate}"
    ));
}

/// The seconds from taking the cards until the last went back, and those of the list alone.
fn run_in_legal_sets(sandbox: &Sandbox) -> (f64, f64) {
    let ran = sandbox.start("job.yml").wait();
    for item in ran.passes().result["phases"][1]["items"].as_array().unwrap() {
        let cards = Vec::from_iter(
            item["devices"].as_array().unwrap().iter().map(|id| id.as_str().unwrap().parse::<u32>().unwrap()),
        );
        assert!(cards.chunks(2).all(|pair| pair[0] % 2 == 0 && pair[1] == pair[0] + 1), "{item}");
    }
    let seconds = |part: &Value| part["seconds"].as_f64().unwrap();
    let held = ran.result["leases"].as_array().unwrap().iter().map(seconds).fold(0.0, f64::max);
    (held, seconds(&ran.result["phases"][1]))
}

/// CTest gets the same lengths as costs, and whole pairs as its resources. It runs on the host, with no container.
fn ctest(sandbox: &Sandbox, tests: &[Value]) -> f64 {
    let entry = |(index, test): (usize, &Value)| {
        let (seconds, pairs) = (&test["seconds"], test["chips"].as_u64().unwrap() / 2);
        format!(
            "add_test(t{index} sleep {seconds})\nset_tests_properties(t{index} PROPERTIES COST {seconds} RESOURCE_GROUPS \"{pairs},pairs:1\")\n"
        )
    };
    sandbox.write("ctest/CTestTestfile.cmake", tests.iter().enumerate().map(entry).collect::<String>());
    let pairs = Vec::from_iter((0..CARDS / 2).map(|id| json!({"id": id.to_string(), "slots": 1})));
    sandbox.write(
        "ctest/cards.json",
        json!({"version": {"major": 1, "minor": 0}, "local": [{"pairs": pairs}]}).to_string(),
    );
    timed(sandbox, "cd ctest; ctest -j 16 --resource-spec-file cards.json")
}

#[test]
#[ignore = "a benchmark"]
fn the_a3_suite_beside_ctest() {
    let sandbox = Sandbox::new();
    let tests = tests();
    let show = |what: &str, (held, list): (f64, f64)| {
        let busy = 100.0 * work(&tests) / CARDS as f64 / held;
        report(
            &format!("The A3 suite, {what}"),
            format!("{busy:.1}% busy ({held:.1} s held, {list:.1} s for the list)"),
        );
    };
    set_up(&sandbox, &tests, "estimate: ${{ item.seconds }}s");
    show("from estimates", run_in_legal_sets(&sandbox));
    set_up(&sandbox, &tests, "");
    show("from the history", run_in_legal_sets(&sandbox));
    sandbox.sh("rm -r home");
    show("knowing no lengths", run_in_legal_sets(&sandbox));
    let seconds = ctest(&sandbox, &tests);
    show("under CTest's resource allocation", (seconds, seconds));
}

fn break_the_median_test(sandbox: &Sandbox) {
    let mut tests = tests();
    tests.sort_by(|a, b| work(std::slice::from_ref(a)).total_cmp(&work(std::slice::from_ref(b))));
    sandbox.write("broken", tests[tests.len() / 2]["file"].as_str().unwrap());
}

fn card_time(ran: &Ran) -> f64 {
    ran.result["device_seconds"].as_f64().unwrap()
}

#[test]
#[ignore = "a benchmark"]
fn the_pushes_after_one_median_test_has_failed() {
    let sandbox = Sandbox::new();
    set_up(&sandbox, &tests(), "estimate: ${{ item.seconds }}s\n    max_failures: 1");
    let push = |number: u32| sandbox.start(&format!("job.yml --repo o/r --pr 1 --sha {number:08}")).wait();
    let list_time = |ran: &Ran| ran.passes().result["phases"][1]["seconds"].as_f64().unwrap();
    let usual = push(1);
    break_the_median_test(&sandbox);
    let first_red = push(2);
    let next_red = push(3);
    sandbox.sh("rm broken");
    let cured = push(4);
    cured.says("starting first");

    for (what, red) in [("the push that breaks it", first_red), ("a push that has not cured it", next_red)] {
        let (part, whole) = (card_time(red.exits(1)), card_time(&usual));
        let figure = format!("{:.1}% of the card time ({part:.0} and {whole:.0} card-seconds)", 100.0 * part / whole);
        report(&format!("The A3 suite, one median test: {what}"), figure);
    }
    let (cured, usual) = (list_time(&cured), list_time(&usual));
    let figure = format!("{:.3}x as long ({cured:.1} s, {usual:.1} s)", cured / usual);
    report("The A3 suite, one median test: the push that cures it", figure);
}

#[test]
#[ignore = "a benchmark"]
fn a_rerun_after_one_median_test_has_failed() {
    let sandbox = Sandbox::new();
    set_up(&sandbox, &tests(), "estimate: ${{ item.seconds }}s");
    break_the_median_test(&sandbox);
    let first = card_time(sandbox.start("job.yml").wait().exits(1));
    sandbox.sh("rm broken");
    let again = card_time(sandbox.jobrun("rerun last --failed").passes());
    let figure = format!("{:.1}% of the card time ({again:.1} and {first:.0} card-seconds)", 100.0 * again / first);
    report("The A3 suite, a rerun of one median test", figure);
}

/// Each machine has an engine, cards and a home of its own. Gives the seconds until the last has ended, and their runs.
fn run_on_machines(count: usize, tests: &[Value]) -> (f64, Vec<Ran>) {
    let sandboxes = Vec::from_iter((0..count).map(|_| Sandbox::without_engine()));
    let engines = Vec::from_iter(sandboxes.iter().map(Engine::private));
    for (sandbox, engine) in sandboxes.iter().zip(&engines) {
        sandbox.env("DOCKER_HOST", engine.address());
        set_up_with_cards(sandbox, CARDS / count, tests, "estimate: ${{ item.seconds }}s");
    }
    sandboxes[0].sh("sync");
    let start = |(index, sandbox): (usize, _)| match count {
        1 => Sandbox::start(sandbox, "job.yml"),
        _ => Sandbox::start(sandbox, &format!("job.yml --shard {}/{count}", index + 1)),
    };
    let began = Instant::now();
    let started = Vec::from_iter(sandboxes.iter().enumerate().map(start));
    let runs = Vec::from_iter(started.into_iter().map(Started::wait));
    let seconds = began.elapsed().as_secs_f64();

    let mut passed =
        Vec::from_iter(runs.iter().flat_map(|ran| ran.passes().of_items(1, "name").as_array().unwrap().clone()));
    let mut all = Vec::from_iter(tests.iter().map(|test| test["file"].clone()));
    passed.sort_by_key(Value::to_string);
    all.sort_by_key(Value::to_string);
    assert_eq!(passed, all);
    (seconds, runs)
}

#[test]
#[ignore = "a benchmark"]
fn the_a3_suite_in_two_shards() {
    let tests = tests();
    let (whole, _) = run_on_machines(1, &tests);
    let (in_shards, runs) = run_on_machines(2, &tests);
    let each = Vec::from_iter(runs.iter().map(|ran| format!("{:.1}", ran.result["seconds"].as_f64().unwrap())));
    let figure = format!("{:.2}x as long ({} s, {whole:.1} s)", in_shards / whole, each.join(" and "));
    report("The A3 suite on two machines of 8 cards, beside one of 16", figure);
}
