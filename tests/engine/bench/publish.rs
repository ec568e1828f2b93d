//! What publishing to MinIO on loopback adds to a run.

use super::{medians, report, timed_jobrun};
use crate::support::*;

#[test]
#[ignore = "a benchmark"]
fn a_short_log_and_one_of_1_gb() {
    for (what, script, rounds) in [("a short log", ":", 5), ("1 GB of log", "seq -f %0999.0f 1000000", 1)] {
        let sandbox = Sandbox::on_host();
        let minio = Minio::start(&sandbox);
        let url = minio.open_to_everyone("runs");
        sandbox.job(&format!("phases: [{{each: [a], run: '{script}; echo the $((1+1))nd line; false'}}]"));
        let measure = |config: &str| {
            sandbox.config(config);
            timed_jobrun(&sandbox, "--branch main --result result.json >/dev/null || [ $? = 1 ]")
        };
        let [without, with, peak] = medians(rounds, |_| {
            let (without, _) = measure("");
            let (with, peak) = measure(&format!("publish: {{to: 's3://builds/runs', url: '{url}'}}"));
            [without, with, peak]
        });
        let mut browser = Browser::open(&sandbox, &sandbox.sh("jq -r .link result.json"), PHONE);
        assert!(browser.evaluate("document.querySelector('#failures').innerText").to_string().contains("the 2nd line"));
        report(&format!("Publishing {what}"), format!("{with:.2} s, and {without:.2} s without; {peak:.0} MB"));
    }
}
