//! A job's output on its way through the engine, and secrets in it.

use crate::support::*;

fn holds(bytes: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(bytes, part).is_some()
}

#[test]
fn bytes_pass_unchanged() {
    let sandbox = Sandbox::new();
    sandbox.env("S", "some-secret");
    let ran = sandbox.run(
        r"secrets: [S]
phases:
  - run: printf '\346'; sleep 0.1; printf '\226\271\n'; printf 'x\n' >&2; printf '\377\0\1\2\r\n\1'",
    );
    assert!(holds(&ran.passes().log(), b"\n\xe6\x96\xb9\nx\n\xff\0\x01\x02\r\n\x01\n"), "{ran}");
}

#[test]
fn a_huge_line_takes_bounded_memory_and_the_log_keeps_both_ends() {
    for filler in ["x", r"\r"] {
        let sandbox = Sandbox::new();
        sandbox.env("S", "some-secret").config("limits: {log: 1M}").job(&format!(
            "secrets: [S]\nphases:\n  - run: echo BEGIN; head -c {} /dev/zero | tr '\\0' '{filler}'; echo $S END; sleep 600",
            if filler == "x" { 100_000_000 } else { 10_000_000 }
        ));
        let mut started = sandbox.start("job.yml");
        eventually("the line's end", || started.output_ends_with("*** END\n"));
        let status = std::fs::read_to_string(format!("/proc/{}/status", started.pid())).unwrap();
        let peak_kib: u64 = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        assert!(peak_kib < 80_000, "{peak_kib} KiB");
        started.wait_for("END").signal(nix::sys::signal::Signal::SIGTERM);
        let log = started.finish().log();
        assert!(log.len() < (1 << 20) + 200);
        assert!(
            [&b"BEGIN"[..], b"the log is truncated here", b"*** END", b"job cancelled"]
                .iter()
                .all(|part| holds(&log, part))
        );
    }
}

#[test]
fn secrets_are_masked_in_every_output_and_absent_from_the_engine_and_command_lines() {
    let secret = "s3cr3t/+ value'";
    let key = "-----BEGIN-----\nfirst-key-line\nsecond-key-line";
    let sandbox = Sandbox::new();
    sandbox.env("S", secret).env("KEY", key).env("GITHUB_TOKEN", "ghp_t0ken").env("JOBRUN_LOG", "debug");
    sandbox.job(
        r#"container: {image: test/full, options: -e S -v $BOX:/box}
secrets: [S, KEY]
env: {COPY: "is ${{ host_env.S }}"}
artifacts: ["s3*/*"]
phases:
  - run: |
      printf %s "${S:0:4}"; sleep 0.2; echo "${S:4} $COPY"
      echo "$KEY" | sed 's/$/\r/'; echo "$KEY" | tail -n 1; echo ghp_t0ken
      for lead in '' a ab; do echo "$lead$S" | base64 -w 8; done
      echo 's3cr3t%2F%2B%20value%27'
      echo "out=$S" >>$JOBRUN_OUTPUT; echo "$S" >>$JOBRUN_SUMMARY; mkdir s3cr3t; touch "$S"
      echo ready; until [ -e /box/go ]; do sleep 0.05; done
  - {workdir: "${{ host_env.S }}", run: 'true', timeout: "${{ phases.phase1.outputs.out }}"}"#,
    );
    let mut started = sandbox.start("job.yml --result result.json");
    let container = Engine::shared().job_container(&started.wait_for("ready\n").run_id().unwrap());
    let mut places = vec![docker(&format!("inspect {container}")), command_lines().join("\n")];
    sandbox.write("go", "");
    let ran = started.finish();
    ran.ends("failed", 1, "`***` is not a duration").says("\n*** is ***\n***\r\n***\n***\n").says("summary: ***");
    places.extend([
        ran.stdout.clone(),
        ran.stderr.clone(),
        sh(&ran.record, "cat log *.json *.md"),
        sandbox.read("result.json"),
    ]);
    for flags in ["--dry-run", "--dry-run --json", &format!("--docker-options \"--cpus=\\\"{secret}\\\"\"")] {
        let other = sandbox.jobrun(&format!("job.yml {flags}"));
        assert!((other.stdout.clone() + &other.stderr).contains("***"), "{other}");
        places.extend([other.stdout, other.stderr]);
    }
    for place in places.iter().map(|place| place.replace('\n', "")) {
        for part in ["s3cr3t/", "s3cr3t%", "key-line", "ghp_t0ken", "czNjcjN0", "M2NyM3Qv", "Y3IzdC8r"] {
            assert!(!place.contains(part), "{part} in {place}");
        }
    }
}
