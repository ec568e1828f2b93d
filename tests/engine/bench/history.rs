//! A history of a year: 100,000 runs of 100 items on 8 cards. The last month's still have their records.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{medians, report, timed};
use crate::support::*;

const RUNS: u64 = 100_000;
/// How many records there are at a time.
const BATCH: u64 = 10_000;
const SECONDS_APART: i64 = 300;

/// Every tenth is on the main branch, and every seventh has a failure.
fn write_record(sandbox: &Sandbox, result: &mut Value, number: u64) {
    let id = format!("{number:012x}");
    let started = Timestamp::now().as_second() - (RUNS - number) as i64 * SECONDS_APART;
    let failed_item = format!("/phases/0/items/{}/status", number % 100);
    let status = if number.is_multiple_of(7) { "failed" } else { "passed" };
    result["run"] = id.clone().into();
    result["started"] = json!(Timestamp::from_second(started).unwrap());
    result["sha"] = format!("{:040x}", number / 2).into();
    result["inputs"] = result["sha"].clone();
    result["pr"] = json!((!(number / 2).is_multiple_of(10)).then_some(number / 2));
    result["status"] = status.into();
    *result.pointer_mut(&failed_item).unwrap() = status.into();
    sandbox.write(&format!("home/runs/{id}/result.json"), result.to_string());
    *result.pointer_mut(&failed_item).unwrap() = "passed".into();
}

/// A real result, with cards added.
fn model_result(sandbox: &Sandbox) -> Value {
    let mut result = sandbox.jobrun("job.yml --branch main").passes().result.clone();
    for (index, item) in result["phases"][0]["items"].as_array_mut().unwrap().iter_mut().enumerate() {
        item["devices"] = json!([(index % 8).to_string()]);
    }
    result["leases"] = json!([{"devices": ["0", "1", "2", "3", "4", "5", "6", "7"], "start": 0, "seconds": 200}]);
    result
}

#[test]
#[ignore = "a benchmark"]
fn a_year_of_history() {
    let sandbox = Sandbox::on_host();
    let items = json!(Vec::from_iter((0..100).map(|index| format!("tests/test_{index}.py"))));
    sandbox.job(&format!("repo: o/r\nphases: [{{each: {items}, quarantine: '${{{{ history.flaky }}}}', run: ':'}}]"));
    let mut result = model_result(&sandbox);
    let measure = |line: &str| {
        let script = format!("command time -f %M -o peak {} {line}", binary());
        let [seconds] = medians(5, |_| [timed(&sandbox, &script)]);
        format!("{seconds:.2} s, {:.0} MB", sandbox.read("peak").trim().parse::<f64>().unwrap() * 1024.0 / 1e6)
    };
    for first in (0..RUNS).step_by(BATCH as usize) {
        sandbox.sh("rm -r home/runs");
        (first..first + BATCH).for_each(|number| write_record(&sandbox, &mut result, number));
        let seconds = timed(&sandbox, &format!("{} runs -n 1", binary()));
        if first == 0 || first + BATCH == RUNS {
            let size = format!("With {} runs in the history", first + BATCH);
            report(&format!("{size}: taking in the last {BATCH}"), format!("{seconds:.1} s"));
            for line in ["runs", "stats --since 7d", "stats --since 366d"] {
                report(&format!("{size}: {line}"), measure(line));
            }
        }
    }
    assert_eq!(sandbox.jobrun("stats --json --since 366d").json()["runs"], RUNS + 1);
    report("The size of that history", sandbox.sh("du -h home/history.db | cut -f1"));

    let run_in = |home: &str| timed(&sandbox, &format!("JOBRUN_HOME=$PWD/{home} {} job.yml --item '*_1.py'", binary()));
    sandbox.sh("touch home/pruned");
    let [full, empty] = medians(21, |_| [run_in("home"), run_in("empty")]);
    report("A whole run with that history, and with a new one", format!("{:.0} ms, {:.0} ms", full * 1e3, empty * 1e3));
}
