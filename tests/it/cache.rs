//! The source cache.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP, SIGTERM};

use crate::support::*;

/// An archive of one file `f`, padded to `kib`.
fn archive(sandbox: &Sandbox, content: &str, kib: u32) -> Vec<u8> {
    sandbox.sh(&format!(
        "mkdir -p in/d; echo {content} >in/d/f; head -c {kib}K /dev/urandom >in/pad; tar -C in -cf a.tar ."
    ));
    std::fs::read(sandbox.path("a.tar")).unwrap()
}

/// Shows the file, and then does all that it can to the tree.
fn job(source: &str) -> String {
    format!(
        "sources: {{s: {{{source}}}}}\nphases: [{{run: 'echo \"<$(cat d/f)>\"; echo spoilt >>d/f; chmod 0 d/f; mv d e; rm -f pad'}}]"
    )
}

fn entries(sandbox: &Sandbox) -> usize {
    sandbox.jobrun("gc").exits(0);
    sandbox.sh("ls home/cache/sources-v1; ls home/cache/trash 2>/dev/null || true").lines().count()
}

#[test]
fn a_url_is_downloaded_again_only_if_it_has_changed_or_cannot_say() {
    let sandbox = Sandbox::new();
    let current = Arc::new(Mutex::new(("1", archive(&sandbox, "one", 1))));
    let served = current.clone();
    let server = Server::start(move |request| {
        let (tag, body) = served.lock().unwrap().clone();
        let date = format!("Thu, 0{tag} Jan 1970 00:00:00 GMT").replace("Thu, 02", "Fri, 02");
        match request.path.as_str() {
            "/tagged" => Reply::tagged(request, tag, body.into()),
            "/dated" if request.header("if-modified-since") == Some(&date) => Reply::new(304, ""),
            "/dated" => Reply::new(200, body).header("last-modified", date),
            "/racy" => Reply::new(200, body)
                .header("last-modified", "Thu, 01 Jan 1970 00:00:00 GMT")
                .header("date", "Thu, 01 Jan 1970 00:00:00 GMT"),
            _ => Reply::new(200, body),
        }
    });
    let paths = [("tagged", true), ("dated", true), ("racy", false), ("bare", false)];
    let run = |path: &str, flags: &str| {
        sandbox.job(&job(&format!("archive: '{}/{path}'", server.url))).jobrun(&format!("job.yml {flags}"))
    };
    for (path, is_kept) in paths {
        run(path, "").passes().says("unpacked").says("<one>");
        assert_eq!(
            run(path, "--runner host").passes().says("<one>").stdout.contains("from the cache"),
            is_kept,
            "{path}"
        );
    }
    run("tagged", "").passes().says("from the cache").says("<one>");
    *current.lock().unwrap() = ("2", archive(&sandbox, "two", 1));
    paths.iter().for_each(|(path, _)| _ = run(path, "--runner host").passes().says("<two>"));
    assert_eq!(entries(&sandbox), 4);
}

#[test]
fn a_checksum_needs_no_server_and_a_local_archive_is_watched() {
    let sandbox = Sandbox::new();
    archive(&sandbox, "one", 1);
    let sum = sandbox.sh("sha256sum <a.tar | cut -c1-64");
    sandbox.run(&job(&format!("archive: a.tar, sha256: {sum}"))).passes().says("unpacked");
    sandbox.run(&job(&format!("archive: 'http://127.0.0.1:1', sha256: {sum}"))).passes().says("<one>");
    sandbox.run(&job("archive: a.tar")).passes().says("unpacked");
    sandbox.jobrun("job.yml").passes().says("from the cache");
    sandbox.sh("touch -r a.tar stamp; perl -pi -e 's/one$/two/' a.tar; touch -r stamp a.tar");
    sandbox.jobrun("job.yml").passes().says("<two>");
}

#[test]
fn concurrent_runs_share_one_download_and_outlive_whoever_began_it() {
    let sandbox = Sandbox::new();
    let body = archive(&sandbox, "one", 300);
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    let server = Server::start(move |request| match request.header("if-none-match") {
        None if counter.fetch_add(1, SeqCst).is_multiple_of(2) => Reply::new(200, &*body).stall_at(200_000),
        _ => Reply::tagged(request, "1", body.clone().into()),
    });
    for (signal, idle) in [(SIGKILL, "60s"), (SIGSTOP, "3s")] {
        let before = sent.load(SeqCst);
        let first = sandbox.config("").job(&job(&format!("archive: '{}/{signal}'", server.url))).start("job.yml");
        eventually("the first request", || sent.load(SeqCst) > before);
        sandbox.config(&format!("limits: {{idle: {idle}}}"));
        let mut others = [(); 3].map(|()| sandbox.start("job.yml --runner host"));
        others.iter_mut().for_each(|other| _ = other.wait_for("another run is fetching it"));
        first.signal(signal);
        others.map(Started::finish).iter().for_each(|ran| _ = ran.passes().says("<one>"));
        assert!(signal == SIGSTOP || sent.load(SeqCst) == 2);
    }
    eventually("only whole entries", || entries(&sandbox) == 2);
}

#[test]
fn the_least_recently_used_is_evicted_and_never_while_it_is_in_use() {
    let sandbox = Sandbox::new();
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
        sandbox
            .job(&job(&format!("archive: {name}.keep")))
            .jobrun("job.yml --runner host")
            .passes()
            .stdout
            .contains("from the cache")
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
    let sandbox = Sandbox::new();
    archive(&sandbox, "one", 1);
    let is_cached_after = |change: &str| {
        sandbox.sh(&format!("cd home/cache/sources-v1; {change}"));
        sandbox.jobrun("job.yml --runner host").passes().says("<one>").stdout.contains("from the cache")
    };
    sandbox.run(&job("archive: a.tar")).passes();
    let reboot = r#"sed -i 's/"boot":"/&earlier/' */entry.json"#;
    assert!(!is_cached_after(reboot));
    assert!(is_cached_after(r#"sed -i 's/"stored":"20../"stored":"2020/' */entry.json"#));
    sandbox.jobrun("gc");
    assert!(is_cached_after(reboot));
    assert!(!is_cached_after("truncate -s 9 */entry.json"));
}

#[test]
fn a_repository_is_fetched_incrementally_and_is_never_stale() {
    for depth in ["", ", depth: 1"] {
        let sandbox = Sandbox::new();
        let git = GitServer::start(&sandbox);
        let change = |script: &str| sandbox.sh(&format!("cd git/r; {script}"));
        sandbox.sh("git init -q git/r");
        change("head -c 1M /dev/urandom >big; echo one >f; git add .; git commit -qm 1; git tag v1");
        let run = || {
            let ran = sandbox.run(&format!(
                "sources: {{s: {{git: '{}r'{depth}}}}}\nphases: [{{run: 'git fsck; echo \"<$(cat f) $(git tag --points-at HEAD)>\"; rm -rf .git/objects/*'}}]",
                git.url
            ));
            ran.passes();
            ran
        };
        run().says("<one v1>");
        run().says("from the cache").says("<one v1>");
        change("git tag -d v1; git tag v2");
        run().says("<one v2>");
        // The server can no longer send what the mirror has already.
        change(
            "echo two >f; git commit -qam 2; git tag -f v2; blob=$(git rev-parse HEAD:big); rm .git/objects/${blob:0:2}/${blob:2}",
        );
        run().says("<two v2>");
        assert_eq!(entries(&sandbox), 2);
    }
}

#[test]
fn the_cache_gives_way_before_its_disk_is_too_full_for_a_run() {
    let sandbox = Sandbox::new();
    let _disk = Disk::mount(&sandbox, "home", "size=20m");
    sandbox.sh("head -c 9000000 /dev/zero >big");
    sandbox.config("limits: {min_free: 7m}").job("sources: {s: {file: big}}\nphases: [{run: ls big}]");
    sandbox.jobrun("job.yml").passes();
    eventually("the eviction", || entries(&sandbox) == 0);
}
