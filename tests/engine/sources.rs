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
fn files_in_lfs_are_fetched_or_a_fault_unless_pointers_will_do() {
    let sandbox = Sandbox::on_host();
    sandbox.sh(LFS_REPOSITORY);
    sandbox
        .sh("git init -q outer; cd outer; git -c protocol.file.allow=always submodule add -q ../app; git commit -qm 1");
    sandbox.write(".gitconfig", "[protocol \"file\"]\nallow = always\n");
    let run = |keys: &str| sandbox.run(&format!("sources: {{s: {{{keys}}}}}\nphases: [{{run: cat model.bin}}]"));
    sandbox.env("GIT_CONFIG_NOSYSTEM", 1).tool("git-lfs", "exit 127");
    run("git: app").faults("source", "model.bin are in Git LFS; install git-lfs");
    run("git: outer, submodules: true").faults("source", "model.bin are in Git LFS");
    run("git: app, lfs: false").passes().says("oid sha256:").never_says("warning");
    sandbox.env("GIT_LFS_SKIP_SMUDGE", 1).sh("rm bin/git-lfs");
    run("git: app").passes().says("weights\n");
    run("git: app, lfs: false").passes().says("oid sha256:");
}

const LFS_REPOSITORY: &str = "git init -q app; cd app; git lfs install --local; git lfs track '*.bin'
    echo weights >model.bin; git add .; git commit -qm 1";

#[test]
fn a_submodule_whose_large_files_cannot_be_had_is_a_fault() {
    let sandbox = Sandbox::on_host();
    sandbox.write(".gitconfig", "[protocol \"file\"]\nallow = always\n");
    sandbox.sh(&format!(
        "{LFS_REPOSITORY}; git init -q ../outer; cd ../outer
        git -c protocol.file.allow=always submodule add -q ../app; git commit -qm 1; rm -r ../app/.git/lfs/objects"
    ));
    let job = "sources: {s: {git: outer, submodules: true}}\nphases: [{run: 'true'}]";
    sandbox.config("limits: {idle: 1s}").run(job).faults("source", "git submodule");
}

#[test]
fn the_machines_config_leaves_out_no_large_file_and_another_run_disturbs_none() {
    let sandbox = Sandbox::on_host();
    sandbox.sh(LFS_REPOSITORY);
    sandbox.write(".gitconfig", "[lfs]\nfetchexclude = *.bin\n");
    let source = "sources: {s: {git: app}}";
    sandbox.job(&format!(
        "{source}\nphases: [{{run: 'cat model.bin; echo ready; until [ -e $BOX/go ]; do sleep 0.1; done'}}]"
    ));
    let mut first = sandbox.start("job.yml");
    first.wait_for("ready\n");
    sandbox.sh("git -C app commit -qm 2 --allow-empty");
    sandbox.run(&format!("{source}\nphases: [{{run: touch $BOX/go}}]")).passes();
    first.finish().passes().says("weights\n");
}
