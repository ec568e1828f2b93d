//! The named pipe that exports take on a local engine, and the way round it where it does not work.

use crate::support::*;

/// Runs a job with two exports, checks them, and gives what `tar` wrote each of them to.
fn outputs_of_tar(sandbox: &Sandbox, options: &str, last_command: &str) -> String {
    sandbox.sh("mkdir -p seen");
    let job = format!(
        r#"container: {{image: test/full, options: "-v $BOX/seen:/seen {options}"}}
exports: {{a: {{paths: a, to: $BOX/a.tar.zst}}, b: {{paths: b, to: $BOX/b.tar.zst}}}}
phases:
  - run: |
      seq 500000 >a; seq 9 >b
      real=$(command -v tar); mkdir /real; cp -L "$real" /real; rm "$real"
      printf '%s\n' '#!/bin/sh' '[ "$1" = --version ] || (readlink /proc/$$/fd/1 >>/seen/outputs)' '/real/tar "$@"' >"$real"
      chmod +x "$real"
      {last_command}"#
    );
    sandbox.run(&job).passes();
    sandbox.sh("tar -xf a.tar.zst; tar -xf b.tar.zst; seq 500000 | cmp - a; seq 9 | cmp - b; cut -d: -f1 seen/outputs")
}

#[test]
fn exports_pass_by_the_engine() {
    assert_eq!(outputs_of_tar(&Sandbox::new(), "", ""), "/jobrun/pipe\n/jobrun/pipe");
}

#[test]
fn a_pipe_that_another_process_writes_to_is_not_used() {
    let writer = "exec 9<>/jobrun/pipe; (sleep 600; :) &";
    assert_eq!(outputs_of_tar(&Sandbox::new(), "", writer), "pipe\npipe");
}

/// This is what an engine in a virtual machine has.
#[test]
fn a_pipe_that_leads_elsewhere_is_not_used() {
    let other_pipe = "mkfifo /other; mount -o bind /other /jobrun/pipe";
    assert_eq!(outputs_of_tar(&Sandbox::new(), "--privileged", other_pipe), "pipe\npipe");
}
