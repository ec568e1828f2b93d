//! How sources are laid out in the workspace.

use crate::support::*;

const LAYOUT: &str = r#"sources:
  base: {path: base}
  over: {archive: over.tgz, strip: 1}
  inner: {archive: over.tgz, into: vendor/lib}
  wheel: {file: over.tgz, into: link/a.whl}
  absent: {file: gone.whl, optional: true}
  unwanted: {path: gone, if: 1 > 2}
phases:
  - env: {FOUND: "${{ sources.wheel.found }} ${{ sources.absent.found }} ${{ sources.unwanted.found }}"}
    run: |
      echo "<$(find . ! -type d | sort | xargs) $FOUND $(cat both d/over) $(stat -c '%a %Y' d/base) $(readlink odd)>"
      echo changed >d/base; mv vendor moved; rm -r d"#;

fn lay_out(sandbox: &Sandbox, how: &str) {
    sandbox.sh(
        "mkdir -p base/{d,vendor/lib} outside top/d; echo base | tee base/{both,d/base,vendor/kept,vendor/lib/old} >/dev/null
         chmod 751 base/d/base; touch -d @1000 base/d/base; ln -s $PWD/outside base/link; ln -s a//b/ base/odd
         echo over | tee top/{both,d/over} >/dev/null; tar -czf over.tgz top",
    );
    let tree =
        "./both ./d/base ./d/over ./link/a.whl ./odd ./vendor/kept ./vendor/lib/top/both ./vendor/lib/top/d/over";
    sandbox.run(LAYOUT).passes().says(&format!("<{tree} true false false over\nover 751 1000 a//b/>")).says(how);
    assert_eq!(sandbox.sh("cat base/d/base; ls outside"), "base");
}

#[test]
fn later_sources_replace_what_is_at_their_place() {
    lay_out(&Sandbox::new(), "workspace: a copy-on-write overlay");
}

#[test]
fn the_layout_is_the_same_where_overlay_cannot_work() {
    let sandbox = Sandbox::new();
    sandbox.env("JOBRUN_HOME", sandbox.path("a,b:c").display());
    lay_out(&sandbox, "workspace: sent through the API");
    sandbox.jobrun("job.yml --docker-options '-v ./outside:/workspace/d'").says("sent through the API");
    assert_eq!(sandbox.sh("ls outside"), "", "the source's files were written into the host's directory");
}

#[test]
fn files_in_lfs_are_pointers_with_a_warning_until_git_lfs_is_installed() {
    let sandbox = Sandbox::new();
    sandbox.sh("git init -q app; cd app; git lfs install --local; git lfs track '*.bin'
        echo weights >model.bin; git add .; git commit -qm 1");
    sandbox.env("GIT_CONFIG_NOSYSTEM", 1).tool("git-lfs", "exit 127");
    sandbox.job("sources: {s: {git: 'file://$BOX/app'}}\nphases: [{run: cat model.bin}]");
    sandbox.jobrun("job.yml").passes().says("oid sha256:").says("model.bin are only Git LFS pointers");
    sandbox.sh("rm bin/git-lfs");
    sandbox.jobrun("job.yml").passes().says("\nweights\n").never_says("warning");
    sandbox.jobrun("job.yml").passes().says("\nweights\n").says("from the cache");
}
