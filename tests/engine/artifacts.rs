//! Collecting artifacts.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

#[test]
fn artifacts_keep_their_paths_and_bytes_after_a_failure_too() {
    let sandbox = Sandbox::new();
    sandbox.job(
        r#"artifacts: [dist/*.whl, /case_logs/**, "**/*.xml", ./docs, none/*]
phases:
  - run: |
      mkdir -p dist/deep /case_logs/a docs/.hidden
      head -c 3000000 /dev/urandom >dist/a.whl; sha256sum dist/a.whl
      touch dist/b.txt dist/deep/c.whl dist/deep/r.xml top.xml docs/.hidden/x "/case_logs/a/it's
      odd"
      chmod 755 dist/a.whl; chmod 000 top.xml; mkfifo dist/pipe.whl
      exit 8"#,
    );
    let ran = sandbox.jobrun("job.yml --artifacts out");
    ran.ends("failed", 8, "").says(&sandbox.sh("cd out; sha256sum dist/a.whl")).says("nothing matches none/*");
    let names = ["case_logs/a/it's\nodd", "dist/a.whl", "dist/deep/r.xml", "docs/.hidden/x", "top.xml"];
    assert_eq!(ran.result["artifacts"], json!(names));
    assert_eq!(sandbox.sh("find out/* -type f -printf x"), "xxxxx");
    assert_eq!(sandbox.path("out/dist/a.whl").metadata().unwrap().permissions().mode() & 0o777, 0o755);
}

#[test]
fn a_link_never_leads_to_a_file_of_the_host() {
    let sandbox = Sandbox::new();
    sandbox.write("private/key.log", "the host's");
    let ran = sandbox.run(
        "container: {image: test/full, options: '-v $BOX/private:/mounted'}
artifacts: [out/*, through/*.log, cache/*.log]
phases:
  - run: |
      mkdir out /elsewhere; echo ours >/elsewhere/real.log
      ln -s $BOX/private/key.log out/by-host-path
      ln -s /mounted/key.log out/by-mount
      ln -s /mounted through
      ln -s /elsewhere/real.log out/latest
      ln -s /elsewhere cache",
    );
    ran.passes().says("out/by-mount is left out").says("through/key.log is left out");
    assert_eq!(ran.result["artifacts"], json!(["cache/real.log", "out/latest"]));
    assert_eq!(sh(&ran.record, "find artifacts -type l; cat artifacts/*/*"), "ours\nours");
}
