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
