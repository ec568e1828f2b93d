//! Exports, sources and the skip rule `exists`, with a real S3 store.
//!
//! Where the runner makes no difference, they use the host.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::support::*;

const FOR_PULL_REQUEST: &str = "job.yml --repo a/b --pr 1234";

/// It does not compress, so it takes two parts.
const LARGE_BUILD: &str = "exports: {e: {paths: big, to: 's3://builds/big.tar.zst'}}
phases: [{run: 'head -c 20000000 /dev/urandom >big; sha256sum big >sum; cat sum'}]";

fn builder(text: &str, to: &str) -> String {
    format!("exports: {{e: {{paths: built, to: '{to}'}}}}\nphases: [{{run: 'echo {text} >built'}}]")
}

fn reader(from: &str) -> String {
    format!("sources: {{s: {{archive: '{from}'}}}}\nphases: [{{run: 'echo \"<$(cat built)>\"'}}]")
}

#[test]
fn a_job_that_waits_on_one_engine_tests_what_a_job_on_another_builds() {
    let building = Sandbox::new();
    let minio = Minio::start(&building);
    let testing = Sandbox::new();
    minio.share_with(&testing);
    let other = Engine::private(&testing);
    testing.env("DOCKER_HOST", other.address()).job(
        "sources: {wheel: {archive: 's3://builds/a b+c/${{ sha }}.tar.zst', wait: 20m}}
phases: [{run: 'env; dist/run; stat -c \"<%a %Y>\" dist/tool'}]",
    );
    let mut waiting = testing.start("job.yml --sha abcd");
    waiting.wait_for("not there yet");

    building.job(
        "skip: [{exists: 's3://builds/a b+c/${{ sha }}.tar.zst'}]
exports: {wheel: {paths: dist, to: 's3://builds/a b+c/${{ sha }}.tar.zst'}}
phases:
  - run: mkdir dist; cd dist; echo 'echo \"<it works>\"' >tool; chmod 750 tool; touch -d @1000000000 tool; ln -s tool run",
    );
    let built = building.jobrun("job.yml --sha abcd");
    built.passes().says("export: s3://builds/a b+c/abcd.tar.zst");
    waiting.finish().passes().says("<it works>").says("<750 1000000000>").never_says("AWS_");

    let url = minio.download_url("a b+c/abcd.tar.zst");
    let seen =
        building.sh(&format!("curl -sf '{url}' >got; echo $(wc -c <got) $(sha256sum <got) $(tar -tf got | sort)"));
    let export = &built.result["exports"]["wheel"];
    assert_eq!(seen, format!("{} {} - dist/ dist/run dist/tool", export["size"], export["sha256"].as_str().unwrap()));
    testing.jobrun("job.yml --sha abcd").passes().says("from the cache");
    building.jobrun("job.yml --sha abcd").ends("skipped", 0, "s3://builds/a b+c/abcd.tar.zst exists");
}

#[test]
fn a_pull_request_neither_replaces_nor_plants_what_branches_read() {
    let sandbox = Sandbox::on_host();
    let _minio = Minio::start(&sandbox);
    sandbox.run(&builder("main", "s3://builds/latest")).passes();
    sandbox.job(&builder("fork", "s3://builds/latest")).jobrun(FOR_PULL_REQUEST).faults("export", "may not replace");
    sandbox.run(&reader("s3://builds/latest")).says("<main>");

    for text in ["first", "second"] {
        sandbox.job(&builder(text, "s3://builds/new")).jobrun(FOR_PULL_REQUEST).passes();
    }
    // This also puts it into the cache.
    sandbox.job(&reader("s3://builds/new")).jobrun(FOR_PULL_REQUEST).says("<second>");
    sandbox.jobrun("job.yml").faults("source", "a pull request's run exported it");
    sandbox.run(&format!("skip: [{{exists: 's3://builds/new'}}]\n{}", builder("main", "s3://builds/new"))).passes();
    sandbox.run(&reader("s3://builds/new")).says("<main>");
}

#[test]
fn a_pull_request_loses_against_a_branch_that_publishes_at_the_same_moment() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    let upload = minio.upload_url("latest");
    let _proxy = minio.behind_proxy(&sandbox, move |request, pass_on| {
        if is_completion(request) {
            sh("/".as_ref(), &format!("curl -sfX PUT -d main '{upload}'"));
        }
        pass_on()
    });
    sandbox.job(&builder("fork", "s3://builds/latest")).jobrun(FOR_PULL_REQUEST).faults("export", "may not replace");
    assert_eq!(sandbox.sh(&format!("curl -sf '{}'", minio.download_url("latest"))), "main");
    assert_eq!(minio.open_uploads(), 0);
}

#[test]
fn every_request_may_fail_once_and_a_download_resumes() {
    let sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    let seen = Mutex::new(HashSet::new());
    let proxy = minio.behind_proxy(&sandbox, move |request, pass_on| {
        let is_completion = is_completion(request);
        let part = request.path.split(['?', '&']).find(|pair| pair.starts_with("partNumber")).map(String::from);
        match request.method.as_str() {
            // It only asks why there is no such object.
            "GET" if request.header("range") == Some("bytes=0-0") => pass_on(),
            _ if !seen.lock().unwrap().insert((request.method.clone(), is_completion, part)) => pass_on(),
            // The store has done it, and its reply is lost.
            "POST" if is_completion => pass_on().cut_at(0),
            "GET" => pass_on().cut_at(5_000_000),
            _ => Reply::new(503, "<Error><Code>SlowDown</Code></Error>"),
        }
    });
    let built = sandbox.run(LARGE_BUILD);
    let sum = built.passes().stdout.lines().find(|line| line.ends_with("  big")).unwrap();
    sandbox
        .run("sources: {s: {archive: 's3://builds/big.tar.zst'}}\nphases: [{run: sha256sum big}]")
        .passes()
        .says(sum);
    assert_eq!(proxy.requests().last().unwrap().header("range"), Some("bytes=5000000-"));
    assert_eq!((minio.keys(), minio.open_uploads()), (vec!["big.tar.zst".to_owned()], 0));
}

#[test]
fn a_cancelled_or_killed_run_leaves_no_part_of_an_export() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    let proxy = minio.behind_proxy(&sandbox, |request, pass_on| match request.path.contains("partNumber=2") {
        true => Reply::new(200, "never").stall_at(0),
        false => pass_on(),
    });
    for (earlier, signal) in [SIGTERM, SIGKILL].into_iter().enumerate() {
        let running = sandbox.job(LARGE_BUILD).start("job.yml");
        let second_parts = || proxy.requests().iter().filter(|request| request.path.contains("partNumber=2")).count();
        eventually("the upload", || second_parts() > earlier);
        assert_eq!((minio.keys().len(), minio.open_uploads()), (0, 1));
        running.signal(signal);
        let ran = running.wait();
        eventually("the cleanup", || minio.open_uploads() == 0 && sandbox.remains(&ran.run).is_empty());
        assert_eq!((minio.keys().len(), &sandbox.result(&ran.run)["status"]), (0, &"cancelled".into()));
    }
}

#[test]
fn if_one_export_cannot_be_stored_none_is_and_the_fault_names_the_cause() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    let two = |second: &str| {
        format!(
            "exports: {{a: {{paths: x, to: 's3://builds/a'}}, b: {{paths: x, to: '{second}'}}}}\nphases: [{{run: touch x}}]"
        )
    };
    sandbox
        .run(&two("s3://other/b"))
        .faults("export", "export b: cannot store s3://other/b: 404 Not Found (NoSuchBucket");
    let _proxy = minio.behind_proxy(&sandbox, |request, pass_on| {
        let completes_second =
            request.method == "POST" && request.path.starts_with("/builds/b?") && !request.body.is_empty();
        if completes_second { Reply::new(200, "<Error><Code>QuotaExceeded</Code></Error>") } else { pass_on() }
    });
    let ran = sandbox.run(&two("s3://builds/b"));
    ran.faults("export", "QuotaExceeded");
    assert_eq!((minio.keys().len(), minio.open_uploads(), ran.result["exports"].to_string()), (0, 0, "{}".into()));

    // Neither a wrong bucket nor wrong keys mean that a source is not there yet.
    let waiting = |bucket| format!("sources: {{s: {{archive: 's3://{bucket}/a', wait: 1h}}}}\nphases: [{{run: ':'}}]");
    sandbox.run(&waiting("other")).faults("source", "NoSuchBucket");
    sandbox.env("AWS_SECRET_ACCESS_KEY", "the-wrong-secret");
    sandbox.run(&waiting("builds")).faults("source", "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    let ran = sandbox.run("skip: [{exists: 's3://builds/a'}]\nphases: [{run: echo the-wrong-secret}]");
    ran.passes().says("a skip rule cannot be checked").never_says("the-wrong-secret").never_says("X-Amz");
}

fn is_completion(request: &Request) -> bool {
    request.method == "POST" && request.path.contains("uploadId")
}

fn content_of(sandbox: &Sandbox, minio: &Minio, key: &str) -> String {
    sandbox.sh(&format!("curl -sf '{}' | tar --zstd -xO built", minio.download_url(key)))
}

#[test]
fn a_pull_requests_object_is_hidden_behind_a_signed_url_and_in_a_copy() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    sandbox.job(&builder("fork", "s3://builds/new")).jobrun(FOR_PULL_REQUEST).passes();
    let signed = minio.download_url("new");
    sandbox.sh(&format!("curl -sf '{signed}' >copy; curl -sfT copy '{}'", minio.upload_url("copy")));
    for location in [&signed, "copy", "s3://builds/copy"] {
        sandbox.job(&reader(location)).jobrun(FOR_PULL_REQUEST).says("<fork>");
        sandbox.jobrun("job.yml").faults("source", "a pull request's run exported it");
        sandbox
            .run(&format!("skip: [{{exists: '{location}'}}]\nphases: [{{run: ':'}}]"))
            .passes()
            .never_says("warning");
    }
}

#[test]
fn twelve_pull_requests_export_to_one_key_at_once() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    // In two rounds, all look at the key before any of them may write it.
    let completions = AtomicUsize::new(0);
    let _proxy = minio.behind_proxy(&sandbox, move |request, pass_on| {
        if is_completion(request) {
            let round_end = [12, 23, 0][(completions.fetch_add(1, SeqCst) / 12).min(2)];
            eventually("the other runs", || completions.load(SeqCst) >= round_end);
        }
        pass_on()
    });
    sandbox.config("limits: {idle: 80s}").job(&builder("$JOBRUN_RUN_ID", "s3://builds/latest"));
    let running = Vec::from_iter((1..=12).map(|number| sandbox.start(&format!("job.yml --repo a/b --pr {number}"))));
    let runs = Vec::from_iter(running.into_iter().map(|run| run.finish().passes().run.clone()));
    assert!(runs.contains(&content_of(&sandbox, &minio, "latest")));
    assert_eq!(minio.open_uploads(), 0);
}

const TWO_EXPORTS: &str =
    "exports: {a: {paths: built, to: 's3://builds/a b+c'}, b: {paths: built, to: 's3://builds/b'}}
phases: [{run: 'echo new >built'}]";

#[test]
fn a_refused_second_export_puts_back_the_object_that_the_first_replaced() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    // The store copies it in two parts.
    let large = "exports: {e: {paths: ., to: 's3://builds/a b+c'}}\nphases: [{run: 'head -c 70M /dev/urandom >big'}]";
    let first = sandbox.job(large).jobrun(FOR_PULL_REQUEST);
    let _proxy = minio.behind_proxy(&sandbox, |request, pass_on| {
        let is_refused = is_completion(request) && request.path.starts_with("/builds/b?");
        if is_refused { Reply::new(400, "<Error><Code>QuotaExceeded</Code></Error>") } else { pass_on() }
    });
    let ran = sandbox.run(TWO_EXPORTS);
    ran.faults("export", "QuotaExceeded");
    eventually("the cleanup", || minio.open_uploads() == 0);
    let sum = sandbox.sh(&format!("curl -sfD headers '{}' | sha256sum | cut -c-64", minio.download_url("a b+c")));
    assert_eq!(first.result["exports"]["e"]["sha256"], sum);
    assert!(sandbox.read("headers").to_lowercase().contains("jobrun-pull-request: 1234"));

    minio.share_with(&sandbox);
    sandbox.jobrun("job.yml").passes();
    eventually("the cleanup", || minio.open_uploads() == 0);
    assert_eq!(content_of(&sandbox, &minio, "a b+c"), "new");
}

#[test]
fn a_store_that_cannot_copy_keeps_the_new_object_in_place_of_none() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    sandbox.run(&builder("old", "s3://builds/a b+c")).passes();
    let _proxy = minio.behind_proxy(&sandbox, |request, pass_on| {
        let is_unknown = ["x-amz-copy-source", "if-match"].iter().any(|name| request.header(name).is_some());
        match is_completion(request) && request.path.starts_with("/builds/b?") {
            true => Reply::new(400, "<Error><Code>QuotaExceeded</Code></Error>"),
            false if is_unknown => Reply::new(501, "<Error><Code>NotImplemented</Code></Error>"),
            false => pass_on(),
        }
    });
    sandbox.run(TWO_EXPORTS).faults("export", "QuotaExceeded");
    eventually("the cleanup", || minio.open_uploads() == 0);
    assert_eq!(content_of(&sandbox, &minio, "a b+c"), "new");
}

#[test]
fn a_run_that_is_cancelled_or_killed_while_it_publishes_leaves_a_whole_set() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    let job = TWO_EXPORTS.replace("exports: {", "exports: {file: {paths: built, to: out/e}, ");
    for (signal, key, expected) in [(SIGTERM, "a", "old"), (SIGKILL, "a", "old"), (SIGKILL, "b", "new")] {
        minio.share_with(&sandbox);
        sandbox.run(&job.replace("echo new", "echo old")).passes();
        let is_published = Arc::new(AtomicBool::new(false));
        let seen = is_published.clone();
        let _proxy = minio.behind_proxy(&sandbox, move |request, pass_on| {
            let reply = pass_on();
            let is_chosen = is_completion(request) && request.path.starts_with(&format!("/builds/{key}"));
            if is_chosen && !seen.swap(true, SeqCst) { reply.stall_at(0) } else { reply }
        });
        let running = sandbox.job(&job).start("job.yml");
        eventually("the export", || is_published.load(SeqCst));
        running.signal(signal);
        running.wait();
        eventually("the cleanup", || sandbox.sh("ls home/work").is_empty() && minio.open_uploads() == 0);
        assert_eq!(sandbox.sh("ls -A out; tar -xOf out/e"), format!("e\n{expected}"));
        assert_eq!(["a b+c", "b"].map(|key| content_of(&sandbox, &minio, key)), [expected; 2]);
    }
}

#[test]
fn parts_that_could_not_be_removed_are_removed_once_the_store_is_back() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    let is_down = Arc::new(AtomicBool::new(false));
    let state = is_down.clone();
    let proxy = minio.behind_proxy(&sandbox, move |request, pass_on| {
        state.fetch_or(request.path.contains("partNumber=2"), SeqCst);
        if state.load(SeqCst) { Reply::new(503, "") } else { pass_on() }
    });
    let other_store = Server::start(|_| Reply::new(404, "<Error><Code>NoSuchUpload</Code></Error>"));
    sandbox.config("limits: {idle: 3s}").write("other.yml", "container: x\nphases: [{run: ':'}]");
    for line in ["gc", "other.yml"] {
        let ran = sandbox.job(LARGE_BUILD).jobrun("job.yml");
        ran.faults("export", "503");
        let watchdog = format!("jr-watchdog {} ", ran.run);
        eventually("the watchdog's end", || !command_lines().iter().any(|line| line.ends_with(&watchdog)));
        let unfinished = sandbox.jobrun("gc");
        is_down.store(false, SeqCst);
        sandbox.env("AWS_ENDPOINT_URL", &other_store.url).jobrun("gc");
        assert_eq!((minio.open_uploads(), other_store.requests().len()), (1, 0));
        sandbox.env("AWS_ENDPOINT_URL", &proxy.url);
        eventually("the cleanup", || sandbox.jobrun(line).code == Some(0) && minio.open_uploads() == 0);
        assert!(unfinished.exits(125).stderr.contains("s3://builds/big.tar.zst"), "{unfinished}");
    }
}
