//! The source cache.

use nix::sys::signal::Signal::SIGTERM;

use crate::support::{
    cache::{archive, entries, job},
    *,
};

#[test]
fn a_checksum_needs_no_server_and_a_local_archive_is_watched() {
    let sandbox = Sandbox::on_host();
    archive(&sandbox, "one", 1);
    let sum = sandbox.sh("sha256sum <a.tar | cut -c1-64");
    sandbox.run(&job(&format!("archive: a.tar, sha256: {sum}"))).passes().says("unpacked");
    sandbox.run(&job(&format!("archive: 'http://127.0.0.1:1', sha256: {sum}"))).passes().says("<one>");
    sandbox.run(&job("archive: a.tar")).passes().says("unpacked");
    sandbox.jobrun("job.yml").passes().says("from the cache");
    sandbox.sh("touch -r a.tar stamp; LC_ALL=C sed -i 's/one$/two/' a.tar; touch -r stamp a.tar");
    sandbox.jobrun("job.yml").passes().says("<two>");
}

#[test]
fn the_least_recently_used_is_evicted_and_never_while_it_is_in_use() {
    let sandbox = Sandbox::on_host();
    for name in ["held", "a", "b", "c"] {
        sandbox.write(&format!("{name}.tar"), archive(&sandbox, name, 1000));
        sandbox.sh(&format!("cp {name}.tar {name}.keep"));
    }
    sandbox.config("limits: {cache: 3500k}");
    let mut holder = sandbox
        .job("sources: {s: {archive: held.keep}}\nphases: [{run: echo ready; sleep 600}, {when: always, run: cat d/f}]")
        .start("job.yml");
    holder.wait_for("ready\n");
    let is_cached = |name: &str| {
        sandbox.job(&job(&format!("archive: {name}.keep"))).jobrun("job.yml").passes().stdout.contains("from the cache")
    };
    assert_eq!(["a", "b", "a", "c", "a", "b"].map(is_cached), [false, false, true, false, true, false]);
    assert_eq!(entries(&sandbox), 3);
    holder.signal(SIGTERM);
    holder.finish();
    sandbox.config("limits: {cache: 0}");
    eventually("an empty cache", || entries(&sandbox) == 0);
}

#[test]
fn what_was_stored_just_before_a_power_cut_is_not_trusted() {
    let sandbox = Sandbox::on_host();
    archive(&sandbox, "one", 1);
    let is_cached_after = |change: &str| {
        sandbox.sh(&format!("cd home/cache/sources-v1; {change}"));
        sandbox.jobrun("job.yml").passes().says("<one>").stdout.contains("from the cache")
    };
    sandbox.run(&job("archive: a.tar")).passes();
    let reboot = r#"sed -i 's/"boot":"/&earlier/' */entry.json"#;
    assert!(!is_cached_after(reboot));
    assert!(is_cached_after(r#"sed -i 's/"stored":"20../"stored":"2020/' */entry.json"#));
    sandbox.jobrun("gc");
    assert!(is_cached_after(reboot));
    assert!(!is_cached_after("truncate -s 9 */entry.json"));
}

/// Each spoils the cached tree in the current directory, or what jobrun knows of it.
const DAMAGES: [&str; 6] = [
    "rm d/f",
    "rm -r d",
    "touch d/extra",
    "touch -r d/f ../time; echo two >d/f; touch -r ../time d/f",
    // As an earlier release stored it.
    "rm -f ../seal-*; rm d/f",
    "rm -f ../seal-*; echo two >d/f",
];

#[test]
fn a_damaged_tree_is_fetched_again() {
    let sandbox = Sandbox::on_host();
    archive(&sandbox, "one", 1);
    let sum = sandbox.sh("sha256sum <a.tar | cut -c1-64");
    sandbox.sh("cd in; git init -qb main; git add .; git commit -qm 1");
    for source in ["archive: a.tar".into(), format!("archive: a.tar, sha256: {sum}"), "git: in".into()] {
        sandbox
            .run(&format!("sources: {{s: {{{source}}}}}\nphases: [{{run: 'echo \"<$(cat d/*) $(ls d)>\"'}}]"))
            .passes();
        for damage in DAMAGES {
            sandbox.jobrun("gc");
            sandbox.sh(&format!("cd $(ls -d home/cache/sources-v1/*/tree/d)/..; {damage}"));
            sandbox.jobrun("job.yml").passes().says("<one f>").says("fetching it again");
        }
        sandbox.jobrun("job.yml").passes().says("from the cache").never_says("fetching it again");
        sandbox.sh("rm home/cache/sources-v1/*/seal-*");
        sandbox.jobrun("job.yml").passes().says("from the cache").never_says("fetching it again");
        sandbox.sh("rm -r home/cache/sources-v1");
    }
}

#[test]
fn a_damaged_mirror_is_fetched_again_and_a_whole_one_of_an_earlier_release_is_kept() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("git init -qb main app; cd app; echo one >f; git add .; git commit -qm 1");
    let blob = sandbox.sh("git -C app rev-parse HEAD:f");
    let blob = format!("objects/{}/{}", &blob[..2], &blob[2..]);
    sandbox.run("sources: {s: {git: app}}\nphases: [{run: 'git fsck; echo \"<$(cat f)>\"'}]").passes();
    let run_after = |change: &str| {
        sandbox.jobrun("gc");
        sandbox.sh(&format!("cd $(dirname $(grep -l 'a mirror' home/cache/sources-v1/*/entry.json))/tree; {change}"));
        sandbox.sh("git -C app commit -qm more --allow-empty");
        sandbox.jobrun("job.yml")
    };
    let overwrite = format!("chmod u+w {blob}; printf xxxx | dd of={blob} bs=1 seek=4 conv=notrunc; chmod u-w {blob}");
    for damage in [format!("rm -f {blob}"), overwrite, "echo '[' >config".into()] {
        run_after(&damage).passes().says("<one>").says("fetching it again");
    }
    run_after("rm ../seal-*").passes().says("<one>").never_says("fetching it again");
}

#[test]
fn a_path_source_leaves_out_the_home_and_a_shared_history() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("mkdir -p src/state src/moved; touch src/code; ln -s src/state home; ln -s ../moved home/runs");
    sandbox.config("history: src/history.db").job("sources: {s: {path: src}}\nphases: [{run: 'echo \"<$(ls)>\"'}]");
    sandbox.jobrun("job.yml").passes();
    sandbox.jobrun("job.yml").passes().says("<code>");
}
