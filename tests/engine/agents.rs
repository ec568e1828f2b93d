//! A cancel by GitHub Actions. `tests/host` has the rest about CI agents.

use nix::sys::signal::Signal::{SIGINT, SIGTERM};

use crate::support::*;

#[test]
fn githubs_cancel_of_the_steps_shell_leaves_nothing() {
    // The runner's last resort may come before jobrun has finished.
    for is_swept_at_once in [false, true] {
        let sandbox = Sandbox::new();
        let seconds = unique_seconds();
        sandbox.env("GITHUB_ACTIONS", "true");
        sandbox.env("RUNNER_TRACKING_ID", format!("github_{seconds}")).write("src/f", "");
        sandbox.job(&format!(
            "sources: {{s: {{path: src}}}}\nphases: [{{run: 'trap \"\" TERM; echo ready; sleep {seconds}'}}]"
        ));
        sandbox.write("step.sh", format!("{} job.yml\necho after\n", binary()));
        let mut step = sandbox.spawn(sandbox.program("bash".as_ref(), "-e step.sh"));
        let run = step.wait_for("ready\n").run_id().unwrap();
        [SIGINT, SIGTERM].into_iter().for_each(|signal| step.signal(signal));
        step.wait();
        if is_swept_at_once {
            sandbox.sh(&format!(
                "grep -lz ID=github_{seconds} /proc/[0-9]*/environ 2>/dev/null | cut -d/ -f3 | xargs -r kill -9 || true"
            ));
        }
        eventually("the cleanup", || sleepers(&seconds) == 0 && sandbox.remains(&run).is_empty());
        let reason = sandbox.result(&run)["reason"].to_string();
        assert!(is_swept_at_once || reason.contains("the step's shell"), "{reason}");
    }
}
