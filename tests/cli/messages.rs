//! What each command that needs no engine prints, as snapshots. `UPDATE_EXPECT=1` rewrites them.

use expect_test::expect;
use regex::Regex;

use crate::support::*;

/// Runs the commands in order, and gives what a terminal would show, less what differs from run to run.
fn transcript(sandbox: &Sandbox, lines: &[&str]) -> String {
    let mut text = String::new();
    for line in lines {
        let ran = sandbox.jobrun(line);
        text += &format!("$ jobrun {line}\n{}{}[exit {}]\n", ran.stdout, ran.stderr, ran.code.unwrap());
    }
    let replacements = [
        (&*regex::escape(sandbox.root().to_str().unwrap()), "BOX"),
        (r"\b[0-9a-f]{12}\b", "RUN"),
        (r"(?m)^\[\d\d:\d\d:\d\d\] ", ""),
        (r"\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?", "DATE"),
        (r" +\d+(\.\d+)?s\b", " TIME"),
        // The widths of a table's columns follow from the times in it.
        (r"(\S)  +", "$1  "),
        (r"[\d.]+ [MGT]iB free", "SIZE free"),
        (r"git version .*", "git version N"),
    ];
    for (pattern, replacement) in replacements {
        text = Regex::new(pattern).unwrap().replace_all(&text, replacement).into_owned();
    }
    text
}

#[test]
fn a_run_that_fails_and_what_is_kept_of_it() {
    let sandbox = Sandbox::on_host();
    sandbox.write("src/code.c", "");
    sandbox.write(
        "job.yml",
        "sources: {app: {path: src}}
artifacts: [out, '*.whl']
junit: [report.xml]
phases:
  - {name: build, run: 'echo built | tee out; echo Fine >>$JOBRUN_SUMMARY'}
  - {name: lint, run: exit 3, allow_failure: true}
  - name: test
    each: [add, mul]
    retry: {attempts: 2}
    run: |
      echo '<testsuite><testcase name=\"mul\"><failure message=\"6 != 5\"/></testcase></testsuite>' >report.xml
      [ $JOBRUN_ITEM = add ] || { echo 'error: wrong product'; exit 8; }
  - {name: pack, run: 'true'}",
    );
    let commands =
        ["job.yml", "runs", "logs --phase lint", "logs --phase lnt", "report -o page.html", "ps", "cancel last", "gc"];
    expect![[r#"
        $ jobrun job.yml
        jobrun: run RUN of job (BOX/job.yml)
        jobrun: log: BOX/home/runs/RUN/log
        jobrun: runner: host
        jobrun: source app: fetching src
        jobrun: source app: copied 1 entry, in TIME
        jobrun: workspace: a copy in BOX/home/work/RUN/attempt-1/workspace
        ==> build
        built
        <== build: passed in TIME
        ==> lint
        jobrun: phase lint exited with 3
        <== lint: failed in TIME
        ==> test
        jobrun: test [add]: started
        jobrun: test [add]: passed, in TIME
        jobrun: test [mul]: started
        error: wrong product
        jobrun: phase test [mul] exited with 8; attempt 2 of 2 in TIME
        error: wrong product
        jobrun: test [mul]: exited with 8, in TIME
        jobrun: phase test [mul] exited with 8
        <== test: failed in TIME
        jobrun: warning: artifacts: nothing matches *.whl
        jobrun: artifacts: 1 in BOX/home/runs/RUN/artifacts

        | phase  status  time
        | build  passed TIME
        | lint  failed TIME  exit 3, allowed to fail
        | test  failed TIME  exit 8, 1 of 2 items passed, 2 attempts
        | pack  skipped

        failed: test [mul]: exited with 8
        tests: 0 passed, 1 failed, 0 skipped
        failed test: mul: 6 != 5
        summary: Fine
        warning: artifacts: nothing matches *.whl
        artifact: out
        the last lines of test [mul]:
          | error: wrong product
        log: BOX/home/runs/RUN/log
        again: jobrun rerun RUN
        jobrun: job failed after TIME: phase test [mul] exited with 8
        [exit 8]
        $ jobrun runs
        run  started  job  pr  status  time  runner  cards  waited  flaky
        RUN  DATE  job  failed TIME  host  phase test [mul] exited with 8
        [exit 0]
        $ jobrun logs --phase lint
        ==> lint
        jobrun: phase lint exited with 3
        <== lint: failed in TIME
        [exit 0]
        $ jobrun logs --phase lnt
        error: run RUN has not run a phase `lnt`
         |
         = help: did you mean `lint`?
        [exit 2]
        $ jobrun report -o page.html
        page.html
        [exit 0]
        $ jobrun ps
        nothing is running
        [exit 0]
        $ jobrun cancel last
        error: no run `last` is in progress
        [exit 2]
        $ jobrun gc
        [exit 0]
    "#]]
    .assert_eq(&transcript(&sandbox, &commands));
}

#[test]
fn a_matrix() {
    let sandbox = Sandbox::on_host();
    sandbox
        .write("job.yml", "params: {code: {env: CODE}}\nskip: [{if: params.code == '1'}]\nphases: [{run: exit $CODE}]");
    let text = transcript(&sandbox, &["job.yml --matrix code=0,1,8"]);
    expect![[r#"
        | matrix  status  time  run
        | code=0  passed TIME  RUN
        | code=1  skipped TIME  RUN  `params.code == '1'` holds
        | code=8  failed TIME  RUN  phase phase1 exited with 8

        jobrun: job failed after TIME: 1 of 3 runs did not pass
        [exit 8]
    "#]]
    .assert_eq(&text[text.find("| matrix").unwrap()..]);
}

#[test]
fn a_run_whose_engine_is_absent() {
    let sandbox = Sandbox::without_engine();
    sandbox.job("phases: [{run: 'true'}]");
    expect![[r#"
        $ jobrun job.yml
        jobrun: run RUN of job (BOX/job.yml)
        jobrun: log: BOX/home/runs/RUN/log
        jobrun: runner: docker

        log: BOX/home/runs/RUN/log
        again: jobrun rerun RUN
        jobrun: job fault (engine) after TIME: cannot reach the engine at unix:///nowhere: No such file or directory (os error 2)
        jobrun: job fault (engine) after TIME: cannot reach the engine at unix:///nowhere: No such file or directory (os error 2)
        [exit 125]
        $ jobrun ps
        jobrun: docker: cannot reach the engine at unix:///nowhere: No such file or directory (os error 2)
        [exit 125]
        $ jobrun devices
        jobrun: docker: cannot reach the engine at unix:///nowhere: No such file or directory (os error 2)
        [exit 125]
        $ jobrun gc
        jobrun: docker: cannot reach the engine at unix:///nowhere: No such file or directory (os error 2)
        [exit 125]
    "#]].assert_eq(&transcript(&sandbox, &["job.yml", "ps", "devices", "gc"]));
}

#[test]
fn a_dry_run() {
    let sandbox = Sandbox::without_engine();
    sandbox.job(
        "container: {image: example/cuda, options: --shm-size 1g}
devices: {kind: cuda, count: 2}
sources: {app: {archive: 'http://127.0.0.1:1/app.tar.zst', strip: 1}}
phases: [{name: build, run: make}, {name: test, needs_devices: true, run: make test}]",
    );
    expect![[r#"
        $ jobrun job.yml --dry-run
        job: job
        file: BOX/job.yml
        timeout: 6h
        runners: docker
        sources:
          - name: app
            archive: http://127.0.0.1:1/app.tar.zst
            strip: 1
            into: .
            optional: false
        container:
          image: example/cuda
          pull: missing
          workdir: /workspace
        devices:
          kind: cuda
          count: 2
          wait: 6h
          priority: normal
          require_all: false
        phases:
          - name: build
            when: success
            run: make
          - name: test
            when: success
            needs_devices: true
            run: make test
        docker_run: docker run --rm -it -v "$PWD":/workspace -w /workspace --shm-size=1g --entrypoint=sh example/cuda
        [exit 0]
    "#]]
    .assert_eq(&transcript(&sandbox, &["job.yml --dry-run"]));
}

#[test]
fn writing_and_checking_a_job() {
    let sandbox = Sandbox::without_engine();
    sandbox.write("wrong.yml", "container: x\nphases:\n  - run: make\n    when: sometimes\n");
    let from_docker = "init - --from-docker 'docker run --gpus 2 -p 80:80 -v $PWD:/src -w /src image make test'";
    let commands = ["init", "init", from_docker, "check job.yml wrong.yml", "list", "ixuka", "shell job.yml"];
    expect![[r#"
        $ jobrun init
        Wrote job.yml. See what it would do with `jobrun job.yml --dry-run`, and run it with `jobrun job.yml`.
        [exit 0]
        $ jobrun init
        error: cannot make job.yml: File exists (os error 17)
        [exit 2]
        $ jobrun init - --from-docker 'docker run --gpus 2 -p 80:80 -v $PWD:/src -w /src image make test'
        # -p is left out: jobrun does not support it

        sources: # a copy, so list what the job must bring back under `artifacts`
          code:
            path: .

        container:
          image: image
          workdir: /src

        devices: {kind: cuda, count: 2}

        # Split this into a build and a test phase with `needs_devices: true`, and no card waits for the build.
        phases:
          - name: main
            run: |
              make test
        jobrun: -p is left out: jobrun does not support it
        [exit 0]
        $ jobrun check job.yml wrong.yml
        BOX/job.yml: ok
        error: `sometimes` is not one of: success, failure, always
         --> BOX/wrong.yml:4:11
          |
        4 |  when: sometimes
          |  ^^^^^^^^^
        [exit 2]
        $ jobrun list
        ascend-ops  Build and run the unit tests of the operators in CANN's ops-nn that a change affects
        demo  A small build and test that needs only a shell and no network
        ixuca  Build Paddle's Iluvatar CoreX back end for a pull request, and test it
        paddle-build  Build Paddle's wheel; for a pull request, also its base's, and both API specs
        tensorflow  TensorFlow's parameterized build, driven by the TF_* variables
        [exit 0]
        $ jobrun ixuka
        error: there is no job named `ixuka` (a path must end in .yml or .yaml)
         |
         = help: did you mean `ixuca`?
        [exit 2]
        $ jobrun shell job.yml
        error: `jobrun shell` needs a terminal as stdin and stdout
        [exit 2]
    "#]]
    .assert_eq(&transcript(&sandbox, &commands));
}

#[test]
fn affected_tests() {
    let sandbox = Sandbox::without_engine();
    sandbox.write("deps.json", r#"{"attention": ["softmax"], "softmax": []}"#);
    sandbox.write("changed", "softmax/kernel.cu\nREADME.md\nnew/a.cu\n");
    sandbox.job(
        "affected:
  graph: {file: deps.json, format: json}
  units: [{match: '^(\\w+)/', unit: $1}]
  suites: [{match: ., suite: gpu}]
phases: [{each: '${{ affected }}', run: x}]",
    );
    let commands =
        ["affected job.yml --changed changed", "affected job.yml --changed changed --explain", "affected job.yml"];
    expect![[r#"
        $ jobrun affected job.yml --changed changed
        suite gpu (default)
          test: attention new softmax
          build: attention new softmax
        jobrun: warning: no rule of `affected` selects a test for 1 of the changed files: README.md
        jobrun: warning: the graph does not have new; taking that to depend on nothing, and nothing on it
        [exit 0]
        $ jobrun affected job.yml --changed changed --explain
        file softmax/kernel.cu: softmax by job.yml:4; gpu (default) by job.yml:5
        file README.md: no unit rule matches
        file new/a.cu: new by job.yml:4; gpu (default) by job.yml:5
        suite gpu (default)
          test attention: it depends on softmax
          test new: new/a.cu changed
          test softmax: softmax/kernel.cu changed
          build: attention new softmax
        jobrun: warning: no rule of `affected` selects a test for 1 of the changed files: README.md
        jobrun: warning: the graph does not have new; taking that to depend on nothing, and nothing on it
        [exit 0]
        $ jobrun affected job.yml
        error: `affected` needs --pr, --changed or --changed-since
         |
         = help: to test everything instead, give it `without_changes: everything`
        [exit 2]
    "#]]
    .assert_eq(&transcript(&sandbox, &commands));
}

#[test]
fn cards_and_health_on_the_host() {
    let sandbox = Sandbox::without_engine();
    GitHub::meddled(sandbox.env("GITHUB_TOKEN", "an-old-token"), |_| {
        Some(Reply::new(401, r#"{"message": "Bad credentials"}"#))
    });
    sandbox.config(
        "device_kinds: {stand-in: {tool: nvidia-smi}}\nrunners: {here: {host: true, devices: {stand-in: all}}}",
    );
    sandbox.tool(
        "nvidia-smi",
        "case $1 in --query-gpu=*) ;; *) exit 2 ;; esac
echo 'index, name, memory.total [MiB], memory.used [MiB], gpu_recovery_action'
echo '0, Card, 80000 MiB, 3 MiB, None'; echo '1, Card, 80000 MiB, 9000 MiB, None'; echo '2, Card, 80000 MiB, 0 MiB, Reset'",
    );
    expect![[r#"
        $ jobrun devices
        stand-in on here
        card  name  memory  health  holder
        0  Card  3/80000 MiB  ok  free
        1  Card  9000/80000 MiB  ok  9000 MiB of it are in use
        2  Card  0/80000 MiB  unhealthy: it needs this to recover: Reset  free
        [exit 0]
        $ jobrun doctor
        this machine
          ok  records  SIZE free in BOX/home
          ok  cache  SIZE free in BOX/home/cache
          ok  git  git version N
          failed  github  the request to GitHub for /api/v3/rate_limit failed: 401 Unauthorized: Bad credentials
                             to fix it: renew GITHUB_TOKEN or GH_TOKEN
        runner here
          ok  stand-in  cards 0,1 can be used
          failed  stand-in  card 2 is unhealthy: it needs this to recover: Reset
                             to fix it: look at it with the vendor's tool, and reset it or reboot; jobs skip it until then
        [exit 125]
    "#]].assert_eq(&transcript(&sandbox, &["devices", "doctor"]));
}

#[test]
fn help() {
    expect![[r#"
        $ jobrun --help
        Runs CI jobs in containers on machines with GPUs or NPUs

        Usage: jobrun <JOB> [FLAGS]
               jobrun <COMMAND> [FLAGS]

        Commands:
          run  Run a job; the word `run` may be left out
          rerun  Run a recorded run again, with the same job text, commit and parameters
          wrap  Run any command, lease cards for the containers that it starts, and remove them
                       afterwards
          watch  Run a job for each pull request whose job on GitHub Actions is stuck or has lost its
                       agent
          shell  Open a shell in a job's container, with its sources, variables and cards
          init  Write a first job file
          check  Check job files and the machine's config, and run nothing
          list  List the jobs that have names
          affected  Show which tests a change affects
          ps  Show the runs that are in progress, here and on the runners
          runs  List recent runs, the newest first
          logs  Print a run's log
          report  Write a run as one HTML page
          stats  Show the machine over time: the use of its cards, waits, and flaky and slow tests
          cancel  Cancel a run
          devices  Show each card (GPU or NPU), its health and memory, who holds it, and the queue; or
                       drain cards
          doctor  Check this machine and its runners, and say how to fix them
          gc  Remove what dead runs have left, here and on the runners, and old records
          schema  Print a JSON Schema of job files, for editors
          completions  Print completions for a shell
          man  Write the man pages into a directory
          help  Print this message or the help of the given subcommand(s)

        Options:
              --config <FILE>  The machine's config [default: $JOBRUN_CONFIG, ~/.config/jobrun/config.yml,
                               /etc/jobrun/config.yml]
          -h, --help  Print help
          -V, --version  Print version

        Examples:
          jobrun demo  run a small bundled job
          jobrun init  write a starter job.yml
          jobrun job.yml -p python=3.12  run a job file
          jobrun ixuca --pr 1234  run a bundled job on a pull request
          jobrun logs -f  follow the last run

        `jobrun run --help` has the flags of a run.
        [exit 0]
    "#]]
    .assert_eq(&transcript(&Sandbox::without_engine(), &["--help"]));
}

#[test]
fn the_schema_completions_and_man_pages_know_the_keys_and_flags() {
    let sandbox = Sandbox::without_engine();
    assert!(sandbox.jobrun("schema").json()["properties"]["phases"].is_object());
    sandbox.write("completions", sandbox.jobrun("completions bash").exits(0).stdout.clone());
    let completing =
        ". ./completions; COMP_WORDS=(jobrun logs --ph) COMP_CWORD=2; _jobrun jobrun --ph logs; echo $COMPREPLY";
    assert_eq!(sandbox.sh(completing), "--phase");
    sandbox.jobrun("man pages").exits(0);
    assert!(sandbox.read("pages/jobrun-run.1").contains(r"\-\-shell\-on\-failure"));
}
