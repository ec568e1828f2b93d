//! What phases are given, how they run, and what their ends mean.

use serde_json::json;

use crate::support::*;

#[test]
fn a_failure_gives_its_code_and_decides_what_else_runs() {
    let sandbox = Sandbox::new();
    sandbox.job(
        "phases:
  - {name: soft, run: exit 3, allow_failure: true}
  - {name: early, run: 'true', when: failure}
  - {name: off, run: exit 9, if: phases.soft.status == 'passed'}
  - {name: test, run: 'echo k=v >>$JOBRUN_OUTPUT; false | true || exit 8'}
  - {name: later, run: 'true'}
  - {name: dump, run: exit 5, when: failure}
  - {name: last, run: 'true', when: always}",
    );
    let ran = sandbox.jobrun("job.yml --result out/result.json");
    ran.ends("failed", 8, "phase test exited with 8").says("| soft   failed ").says("exit 3, allowed to fail");
    assert_eq!(ran.statuses(), ["failed", "skipped", "skipped", "failed", "skipped", "failed", "passed"]);
    let result = &ran.result;
    let test = &ran.result["phases"][3];
    assert_eq!(
        json!([result["version"], result["run"], result["job"], result["fault"]]),
        json!([1, ran.run, "job", null])
    );
    assert_eq!(json!([test["exit_code"], test["attempts"], test["outputs"]]), json!([8, 1, {"k": "v"}]));
    assert_eq!(json!([result["attempts"][0]["runner"], result["attempts"][0]["status"]]), json!(["docker", "failed"]));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&sandbox.read("out/result.json")).unwrap(), *result);
    assert_eq!(ran.log(), ran.stdout.as_bytes());
}

#[test]
fn variables_are_layered_and_none_of_jobruns_own_come_along() {
    let sandbox = Sandbox::new();
    sandbox.env("GITHUB_TOKEN", "ghp_outside").env("OURS", "ours").env("PASSED", "passed").env("SECRET", "s3cr3t");
    sandbox.job(
        r#"container: {image: test/full, options: -e A=container -e B=container}
params: {b: {default: param, env: B}, c: {default: param, env: C}}
env: {C: job, D: job, LATE: "${{ phases.one.outputs.x }}", TOKEN: "${{ host_env.GITHUB_TOKEN | default('none') }}"}
phases:
  - name: one
    secrets: [SECRET]
    run: |
      echo "<${LATE-unset} ${#SECRET}>"
      printf 'D=file\nE=file\n' >>"$JOBRUN_ENV"
      echo x=late >>"$JOBRUN_OUTPUT"
  - env: {E: phase, F: phase}
    run: |
      echo "<$A $B $C $D $E $F $PASSED $LATE>"
      echo "<$CI $JOBRUN_WORKSPACE $PWD [$JOBRUN_DEVICES] $TOKEN ${OURS-unset} ${GITHUB_TOKEN-unset} ${SECRET-unset}>"
      echo "id $JOBRUN_RUN_ID""#,
    );
    let ran = sandbox.jobrun("job.yml -e F=flag -e PASSED");
    ran.passes().says("<unset 6>").says("<container param job file phase flag passed late>");
    ran.says("<true /workspace /workspace [] none unset unset unset>").says(&format!("id {}", ran.run));
}

#[test]
fn the_four_files_work_under_githubs_names() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(
        r#"phases:
  - name: set
    run: |
      mkdir first second; printf '#!/bin/sh\necho tool\n' >second/ls; chmod +x second/ls
      printf '%s\n' "$PWD/first" "$PWD/second" >>"$GITHUB_PATH"
      printf 'TEXT<<END\na\n$(b) "c"\nEND\n' >>"$GITHUB_ENV"
      echo 'list=a b' >>"$GITHUB_OUTPUT"
      echo '# Heading' >>"$GITHUB_STEP_SUMMARY"
  - env: {SECOND: "${{ (phases.set.outputs.list | split)[1] }}"}
    run: echo "<$(ls) $SECOND $TEXT ${PATH%%:/usr*}>"
  - {name: bad, run: echo oops >>$JOBRUN_ENV}"#,
    );
    ran.says("<tool b a\n$(b) \"c\" /workspace/second:/workspace/first>").says("summary: # Heading");
    ran.ends("failed", 1, "phase bad left a bad $JOBRUN_ENV: line 1");
    assert_eq!(std::fs::read_to_string(ran.record.join("summary.md")).unwrap(), "# Heading\n");
}

#[test]
fn the_four_files_cannot_hang_or_flood_jobrun() {
    let sandbox = Sandbox::new();
    sandbox
        .run("phases: [{run: 'rm $JOBRUN_ENV $JOBRUN_PATH; mkfifo $JOBRUN_ENV; ln -s /dev/zero $JOBRUN_PATH'}]")
        .passes();
    sandbox.run("phases: [{run: 'head -c 9000000 /dev/zero >$JOBRUN_OUTPUT'}]").ends("failed", 1, "limit of 4 MiB");
}

#[test]
fn the_prelude_runs_in_the_phases_shell_and_shifts_no_line() {
    let ran = Sandbox::new().run(
        r#"prelude: |
  greet() { echo "<hello $1>"; }
  export FROM=prelude
  [ -n "" ] && echo never
phases:
  - run: |
      greet "$LINENO"
      mkdir sub; [ -t 1 ] || read -r _ || echo '<no terminal, no stdin>'
      for n in 1 2; do echo "out $n"; echo "err $n" >&2; done
  - {shell: sh, workdir: sub, run: 'greet "${BASH_VERSION-sh} $PWD"'}
  - {shell: 'awk -f {0}', run: 'BEGIN { print "<awk " ENVIRON["FROM"] ">" }'}
  - {workdir: gone, run: 'true'}"#,
    );
    ran.says("<hello 1>\n<no terminal, no stdin>\nout 1\nerr 1\nout 2\nerr 2\n").says("<hello sh /workspace/sub>");
    ran.says("<awk prelude>").says("workdir, /workspace/gone").ends("failed", 1, "phase4");
}

#[test]
fn output_is_live() {
    let sandbox = Sandbox::new();
    sandbox.env("S", "yellow-submarine").job(
        "container: {image: test/full, options: '-v $BOX:/box'}\nsecrets: [S]\n\
         phases: [{run: 'echo ready; until [ -e /box/go ]; do sleep 0.05; done'}]",
    );
    let mut started = sandbox.start("job.yml");
    started.wait_for("ready\n");
    sandbox.write("go", "");
    started.finish().passes();
}

#[test]
fn what_is_left_in_the_background_lives_and_is_heard_until_the_job_ends() {
    let seconds = unique_seconds();
    let ran = Sandbox::new().run(&format!(
        "phases:
  - run: (sleep 3; echo still here; touch alive; sleep {seconds}) &
  - run: trap 'kill 0' EXIT; trap 'exit 0' TERM; until [ -e alive ]; do sleep 0.1; done
    timeout: 60s"
    ));
    ran.passes().says("still here\n");
    assert_eq!(sleepers(&seconds), 0);
}

#[test]
fn a_timed_out_phase_loses_all_its_processes_and_no_others() {
    let ours = unique_seconds();
    let server = unique_seconds();
    let ran = Sandbox::new().run(&format!(
        r#"prelude: count() {{ ps -o args | grep -c "sleep $1\$" || true; }}
phases:
  - run: sleep {server} &
  - name: slow
    timeout: 1s
    retry: {{attempts: 2}}
    run: |
      echo "<before $(count {ours})>"
      trap '' TERM
      setsid sleep {ours} &
      (env -i setsid sleep {ours} &)
      wait
  - when: failure
    run: echo "<after $(count {ours}) $(count {server})>""#
    ));
    ran.ends("timed_out", 124, "phase slow ran past its timeout of 1s").says("<after 0 1>");
    assert_eq!(ran.stdout.matches("\n<before 0>").count(), 2, "{ran}");
}

#[test]
fn the_jobs_timeout_sends_term_and_still_runs_the_last_phases() {
    let ran = Sandbox::new().run(
        "timeout: 8s\nartifacts: [note]\nphases:
  - {run: 'trap \"echo got TERM; exit\" TERM; sleep 600 & wait', allow_failure: true, retry: {attempts: 3}}
  - {run: 'true'}
  - {run: 'touch note', when: always}",
    );
    ran.ends("timed_out", 124, "the job ran past its timeout of 8s").says("got TERM");
    assert_eq!((ran.statuses(), &ran.result["artifacts"]), (vec!["timed_out", "skipped", "passed"], &json!(["note"])));
}

#[test]
fn caches_last_and_pull_requests_have_their_own() {
    let sandbox = Sandbox::new();
    sandbox.job(&format!(
        "repo: test/r{}\ncaches: {{c-1: /var/c}}\n\
         phases: [{{run: 'echo >>$JOBRUN_CACHE_C_1/runs; echo \"<$(wc -l <$JOBRUN_CACHE_C_1/runs)>\"'}}]",
        fastrand::u32(..)
    ));
    for (flags, count) in [("", 1), ("--pr 1", 2), ("", 2), ("--pr 2", 3), ("--repo test/other", 1)] {
        sandbox.jobrun(&format!("job.yml {flags}")).passes().says(&format!("<{count}>"));
    }
}

#[test]
fn a_retry_never_runs_beside_a_hung_attempt_whatever_the_containers_limits() {
    let sandbox = Sandbox::new();
    let engine = Engine::configured(sandbox.root(), &Engine::kind(), |directory| {
        let limits = r#"{"default-ulimits": {"locks": {"Name": "locks", "Soft": 1000, "Hard": 1000}}}"#;
        std::fs::write(directory.join("extra.json"), limits).unwrap();
    });
    sandbox.env("DOCKER_HOST", engine.address());
    let run = |options: &str| {
        sandbox.run(&format!(
            "container: {{image: test/full, options: '{options}'}}\nphases:
  - run: if [ -e pid ]; then [ ! -e /proc/$(cat pid) ] || exit 9; else echo $$ >pid; exec sleep 600; fi
    timeout: 3s
    retry: {{attempts: 2}}"
        ))
    };
    run("").passes();
    let ran = run("--ulimit rss=1000000000");
    assert_eq!(ran.ends("timed_out", 124, "").result["phases"][0]["attempts"], 1);
}
