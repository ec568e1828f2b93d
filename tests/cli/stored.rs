//! What release 91d5f32 stored. It was written in `/srv/ci`, and nothing in `tests/stored` may be changed.
//!
//! On one commit, `gelu` failed in a run with `-e BROKEN=gelu` and passed in a run without. That release called it flaky.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::*;

const COMMIT: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
const FAILED: &str = "b0ef22af3b97";
const PASSED: &str = "1e6f557d579f";
const KILLED: &str = "20b64af287cd";

/// A sandbox with a copy of it all, as if it had been written there a minute ago.
fn upgraded() -> Sandbox {
    let sandbox = Sandbox::on_host();
    sandbox.sh(&format!("cp -r {}/tests/stored/v1-91d5f32/. .", env!("CARGO_MANIFEST_DIR")));
    sandbox.sh(r#"sed -i "s|/srv/ci|$PWD|" home/work/*/exports-1.json"#);
    let history = rusqlite::Connection::open(sandbox.path("home/history.db")).unwrap();
    let newest: i64 = history.query_row("SELECT max(started) FROM runs", [], |row| row.get(0)).unwrap();
    let age = jiff::Timestamp::now().as_millisecond() - newest - 60_000;
    let shift = format!(
        "UPDATE runs SET started = started + {age}; UPDATE items SET last_run = last_run + {age};
         UPDATE leases SET began = began + {age}, ended = ended + {age}"
    );
    history.execute_batch(&shift).unwrap();
    sandbox
}

#[test]
fn its_history_opens_whole_without_the_records() {
    let sandbox = upgraded();
    sandbox.sh("rm -r home/runs home/work");
    let stats = sandbox.jobrun("stats --json").never_says("warning").json();
    let names = |list: &str| Vec::from_iter(stats[list].as_array().unwrap().iter().map(|test| test["name"].clone()));
    assert_eq!((&stats["runs"], &stats["statuses"]["failed"]), (&json!(4), &json!(1)), "{stats}");
    assert!(names("flaky").contains(&json!("gelu")) && names("slowest").contains(&json!("add")), "{stats}");
    assert_eq!(stats["cards"][0]["card"], "stored-gpu:0");
    let ran = sandbox.jobrun("suite.yml --pr 1 --sha cccc --branch main -e BROKEN=add");
    ran.exits(1).says(&format!("new: it passed on main at aaaaaaaaaaaa, in run {PASSED}")).never_says("warning");
}

#[test]
fn its_passes_and_flakes_excuse_nothing_even_if_the_history_is_built_again() {
    for change in [":", "rm home/history.db"] {
        let sandbox = upgraded();
        sandbox.sh(change);
        sandbox.jobrun("suite.yml --pr 1 --sha cccc --branch main -e BROKEN=gelu").exits(1).never_says("flaky");
        sandbox.jobrun(&format!("suite.yml --branch main --sha {COMMIT} --skip-passed")).passes().says("testing add");
    }
}

#[test]
fn its_records_open_whole_and_can_be_run_again() {
    let sandbox = upgraded();
    let listed = sandbox.jobrun("runs --json").json();
    for run in [FAILED, PASSED] {
        let written: Value = sandbox.read(&format!("home/runs/{run}/result.json")).parse().unwrap();
        assert_has_all_of(listed.as_array().unwrap().iter().find(|listed| listed["run"] == run).unwrap(), &written);
    }
    sandbox.jobrun(&format!("logs {FAILED} --item gelu")).exits(0).says("testing gelu").never_says("testing add");
    let page = sandbox.jobrun(&format!("report {FAILED}")).exits(0).stdout.clone();
    assert!(fs::read_to_string(page.trim()).unwrap().contains("wrong sum"));
    sandbox.jobrun(&format!("rerun {FAILED} --failed")).ends("failed", 1, "[gelu]").says("testing add");
}

fn assert_has_all_of(new: &Value, old: &Value) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| assert_has_all_of(&new[name], value)),
        Value::Array(values) => {
            values.iter().enumerate().for_each(|(index, value)| assert_has_all_of(&new[index], value))
        }
        _ => assert_eq!(new, old),
    }
}

#[test]
fn its_exports_keep_their_marks_and_an_unfinished_one_is_removed() {
    let sandbox = upgraded();
    sandbox.job("sources: {build: {archive: 'builds/${{ sha }}.tar.zst'}}\nphases: [{run: cat kernel.so}]");
    let of_pull_request = "b".repeat(40);
    sandbox.jobrun(&format!("job.yml --sha {COMMIT}")).passes().says("built\n");
    sandbox.jobrun(&format!("job.yml --repo o/r --pr 7 --sha {of_pull_request}")).passes().says("built\n");
    sandbox.jobrun(&format!("job.yml --sha {of_pull_request}")).faults("source", "pull request");
    sandbox.jobrun("gc").exits(0);
    assert_eq!(sandbox.sh("ls -A builds | wc -l; ls home/work"), "2");
    assert_eq!(sandbox.result(KILLED)["status"], "cancelled");
}

#[test]
fn the_artifacts_that_it_has_listed_are_replaced_without_a_backup() {
    let sandbox = upgraded();
    // A copy has other inodes and times than the list says.
    let restamp = |line: &str| {
        let mut line: Value = line.parse().unwrap();
        let numbers = sandbox.sh(&format!("stat -c '%i %.9Y' out/{}", line["name"].as_str().unwrap()));
        let numbers = Vec::from_iter(numbers.split([' ', '.']).map(|number| number.parse::<u64>().unwrap()));
        line["stamp"]["inode"] = numbers[0].into();
        line["stamp"]["modified"] = json!(numbers[1..]);
        format!("{line}\n")
    };
    sandbox
        .write("out/.jobrun-artifacts", sandbox.read("out/.jobrun-artifacts").lines().map(restamp).collect::<String>());
    sandbox.job("phases: [{run: touch add.xml}]\nartifacts: add.xml").jobrun("job.yml --artifacts out").passes();
    assert_eq!(sandbox.sh("ls out"), "add.xml");
}

#[test]
fn its_drain_holds() {
    let sandbox = upgraded();
    // The drains are the whole machine's, so this one gets a kind of its own.
    let kind = format!("kind{}", fastrand::u32(..));
    sandbox.sh("mkdir nodes; touch nodes/card{0,1}");
    sandbox.config(&format!("device_kinds: {{{kind}: {{node: '{}/card{{id}}'}}}}", sandbox.path("nodes").display()));
    sandbox.jobrun(&format!("devices drain {kind}:1")).exits(0);
    let file = Path::new("/var/tmp/jobrun-drains-v1").join(format!("{kind}.1"));
    fs::write(&file, sandbox.read("drains/stored-gpu.1").replace("stored-gpu", &kind)).unwrap();
    let listed = sandbox.jobrun("devices");
    sandbox.jobrun(&format!("devices undrain {kind}:1")).exits(0);
    listed.says("fan is loud");
    assert!(!file.exists());
}
