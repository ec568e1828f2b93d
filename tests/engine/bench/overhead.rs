use super::*;

/// The command that runs `steps` under act.
fn act(sandbox: &Sandbox, steps: &str) -> &'static str {
    sandbox.write(
        "repo/.github/workflows/w.yml",
        format!("on: push\njobs:\n  j:\n    runs-on: box\n    steps: {steps}\n"),
    );
    sandbox.env("ACT_DISABLE_VERSION_CHECK", 1).sh("cd repo; git init -q; git add .; git commit -qm x");
    "act -C repo -P box=test/full --pull=false --no-cache-server --cache-server-addr 127.0.0.1 --artifact-server-addr 127.0.0.1 \
     --container-daemon-socket - --action-offline-mode -s TOKEN=$TOKEN >/dev/null 2>&1"
}

#[test]
#[ignore = "a benchmark"]
fn five_empty_phases() {
    let sandbox = Sandbox::new();
    let act = act(sandbox.env("TOKEN", "unused").job(FIVE_PHASES), &FIVE_PHASES["phases: ".len()..]);
    let by_hand = format!("c=$(docker run -dt test/full /bin/bash); {FIVE_EXECS}; docker rm -f $c");
    let [ours, by_hand, act] =
        medians(11, |_| [timed_jobrun(&sandbox, "").0, timed(&sandbox, &by_hand), timed(&sandbox, act)]);
    compare("Five empty phases, beside docker run, exec and rm -f by hand", ours, by_hand);
    compare("The same, beside act", ours, act);
}

#[test]
#[ignore = "a benchmark"]
fn a_long_log_with_secrets() {
    let sandbox = Sandbox::new();
    let script = |megabytes: u32| {
        format!(
            "yes \"[ 42%] Building CXX object kernels/gpu/activation_grad_kernel.cu.o\" | head -c {megabytes}000000"
        )
    };
    let job = |megabytes| {
        sandbox.job(&format!("secrets: [TOKEN, KEY]\nphases: [{{run: '{}'}}]", script(megabytes) + " || :"))
    };
    sandbox
        .env("TOKEN", "hf_0123456789abcdefghijklmnopqrstuv")
        .env("KEY", "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END KEY-----");
    let act = act(job(100), &format!("[{{run: '{} || :'}}]", script(100)));
    let docker = format!("docker run --rm --log-driver none test/full sh -c '{}' >/dev/null", script(100));
    let [ours, memory, docker, act] = medians(7, |_| {
        let (ours, memory) = timed_jobrun(&sandbox, ">/dev/null");
        [ours, memory, timed(&sandbox, &docker), timed(&sandbox, act)]
    });
    compare("100 MB of log with secrets set, beside docker run --log-driver none", ours, docker);
    compare("The same, beside act", ours, act);
    report(
        "Peak memory with 100 MB of log, and with 1,000 MB",
        format!("{memory:.0} MB, {:.0} MB", timed_jobrun(job(1000), ">/dev/null").1),
    );
}

#[test]
#[ignore = "a benchmark"]
fn fifty_jobs_at_once() {
    let sandbox = Sandbox::new();
    sandbox.job(FIVE_PHASES);
    let fifty = |one: &str| timed(&sandbox, &format!("seq 50 | xargs -P 50 -I% bash -ec '{one}' >/dev/null"));
    let ours = fifty(&format!("{} job.yml", binary()));
    eventually("the cleanup", || docker("ps -aq").is_empty());
    let by_hand = fifty(&format!("c=$(docker run -dt test/full /bin/bash); {FIVE_EXECS}; docker rm -f $c"));
    compare("50 jobs of five empty phases at once, beside docker by hand", ours, by_hand);
}
