//! The source cache below a job's overlay, among runs that die, and on a small disk. `tests/cli` has the rest about it.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP};

use crate::support::{
    cache::{archive, entries, job},
    *,
};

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
            "/dated" if request.header("if-modified-since").is_some_and(|since| since[5..] >= date[5..]) => {
                Reply::new(304, "")
            }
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
    *current.lock().unwrap() = ("1", archive(&sandbox, "one", 1));
    run("dated", "--runner host").passes().says("<one>");
    assert_eq!(entries(&sandbox), 4);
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
