//! JUnit reports as tools write them.

use serde_json::json;

use crate::support::*;

fn report(encoding: &str, name: &str) -> String {
    let case = format!(r#"<testcase name="{name}"><failure message="Failed">want 3, got 4</failure></testcase>"#);
    format!(r#"<?xml version="1.0" encoding="{encoding}"?><testsuite>{case}</testsuite>"#)
}

#[test]
fn a_report_is_read_in_the_encoding_that_it_declares() {
    let sandbox = Sandbox::on_host();
    let cases = [("GBK", "算子"), ("ISO-8859-1", "café"), ("UTF-16", "算子é")];
    for (encoding, name) in cases {
        sandbox.write("report", report(encoding, name));
        sandbox.sh(&format!("iconv -f UTF-8 -t {encoding} report >{encoding}.xml"));
    }
    // .NET declares this for text that it then saves as UTF-8.
    sandbox.write("wrong.xml", report("utf-16", "é"));
    let ran = sandbox.run("junit: ['*.xml']\nphases: [{run: cp $BOX/*.xml .}]");
    let failures = ["算子", "café", "算子é", "é"]
        .map(|name| json!({"name": name, "message": "want 3, got 4", "label": null, "evidence": null}));
    assert_eq!(ran.passes().result["tests"]["failures"], json!(failures), "{ran}");
}

#[test]
fn a_report_that_is_too_large_costs_no_other() {
    let sandbox = Sandbox::on_host();
    sandbox.write("b.xml", report("UTF-8", "kept"));
    let ran = sandbox.run("junit: ['*.xml']\nphases: [{run: cp $BOX/b.xml .; truncate -s 65M a.xml}]");
    ran.says("a.xml is left out: it goes past the limit of 64 MiB").says("failed test: kept");
}

#[test]
fn an_item_that_crashes_is_named_with_its_signal_beside_the_counts() {
    let job = r#"junit: ['*.xml']
phases:
  - name: t
    each: [good, bad]
    run: |
      [ $JOBRUN_ITEM = bad ] || exec echo '<testsuite><testcase name="a"/></testsuite>' >good.xml
      echo 'Current thread 0x7f (most recent call first):'; echo '  File "test_a.py", line 3 in test_gelu'
      seq 30; kill -SEGV $$"#;
    let ran = Sandbox::on_host().run(job);
    ran.ends("failed", 139, "exited with 139 (SIGSEGV)").says("tests: 1 passed, 0 failed");
    ran.says("tests: t [bad] died of SIGSEGV, so it probably left no report").says("|   File \"test_a.py\"");
}
