//! Exports into files. `tests/engine` has those into an S3 store, and on the other runners.

use serde_json::json;

use crate::support::*;

const FOR_PULL_REQUEST: &str = "job.yml --repo a/b --pr 1234 --sha abcd";

fn job(export: &str, script: &str) -> String {
    format!("exports: {{e: {{{export}}}}}\nphases:\n  - run: {script}")
}

#[test]
fn paths_are_globs_and_names_stay_text() {
    let sandbox = Sandbox::on_host();
    let script = r"mkdir d; touch -- d/a.whl d/b.txt .hidden --help 'two words' '$(touch x)' 'back\new'";
    let paths = r"paths: ['./d/*.whl', '.*', '--help', 'two *', '$(touch x)', 'back*'], to: out/new/e.tar.zst";
    sandbox.run(&job(paths, script)).passes();
    let listing = sandbox.sh("ls -A out/new; tar --quoting-style=literal -tf out/new/e.tar.zst");
    assert_eq!(listing, "e.tar.zst\nd/a.whl\n.hidden\n--help\ntwo words\n$(touch x)\nback\\new");
}

#[test]
fn gnu_tar_keeps_the_fractions_of_times() {
    let sandbox = Sandbox::on_host();
    sandbox.run(&job("paths: f, to: e", "touch -d @1000000000.25 f")).passes();
    sandbox.run("sources: {s: {archive: e}}\nphases: [{run: stat -c =%.2Y f}]").says("=1000000000.25");
}

#[test]
fn whatever_is_exported_is_read() {
    let sandbox = Sandbox::on_host();
    sandbox.write(
        "make.sh",
        r"mkdir -p real/sub d; echo x >real/sub/f; ln -s real link; ln -s ../real d/link
        echo y >d/$'\xc3\xfb\n'$(printf %0120d 0); ln d/*0 d/hard; ln -s $'two\nlines'$(printf %0120d 0) d/long",
    );
    let mut unread = Vec::new();
    for (paths, file) in [
        ("d", "d/hard"),
        ("d, d/hard, '*/*0'", "d/*0"),
        ("link/sub/f", "link/sub/f"),
        ("link/sub, link/sub/f", "link/sub/f"),
        ("link, link/sub/f", "link/sub/f"),
        ("link/sub, link", "link/sub/f"),
        ("d, d/link/sub", "d/link/sub/f"),
        ("., '*/sub/f'", "link/sub/f"),
    ] {
        sandbox.run(&job(&format!("paths: [{paths}], to: e"), "bash $BOX/make.sh")).passes();
        let ran = sandbox.run(&format!("sources: {{s: {{archive: e}}}}\nphases: [{{run: 'test -s {file}'}}]"));
        unread.extend((ran.code != Some(0)).then_some(paths));
    }
    assert_eq!(unread, [""; 0]);
}

#[test]
fn only_a_whole_job_that_passed_is_exported() {
    let sandbox = Sandbox::on_host();
    sandbox.write("out/e", "the last good one");
    let export = "paths: [built], to: out/e";
    sandbox.run(&job(export, "touch built; exit 3")).ends("failed", 3, "");
    sandbox.run(&job(export, "touch other")).ends("failed", 1, "export e: nothing matches built");
    sandbox.run(&job("paths: link/e, to: out/e", "ln -s $BOX/out link")).ends("failed", 1, "out of the workspace");
    let items = job(export, "touch built\n    each: [a, b]");
    sandbox.job(&items).jobrun("job.yml --item a").passes().says("nothing is exported");
    sandbox.run(&job("paths: built, to: \"${{ 'out/e' if pr else none }}\"", "touch built")).passes();
    assert_eq!(sandbox.sh("ls -A out; cat out/e"), "e\nthe last good one");
    sandbox.run(&job("paths: ., to: out/e/below", "touch built")).faults("export", "Not a directory");
}

#[test]
fn a_mistake_is_refused_before_the_job_starts() {
    let sandbox = Sandbox::on_host();
    for (export, expected) in [
        ("paths: /etc, to: e", "not a path inside the workspace"),
        ("paths: ../x, to: e", "not a path inside the workspace"),
        ("paths: '**/*.whl', to: e", "a directory is taken whole"),
        ("paths: \"${{ [] }}\", to: e", "has no `paths`"),
        ("paths: x, to: 'http://127.0.0.1:1/e'", "an s3:// URL or to a file"),
        ("paths: x, to: 's3:/ci/e'", "an s3:// URL or to a file"),
        ("paths: x, to: 's3://ci'", "s3://BUCKET/KEY"),
        ("paths: x, to: out/", "must end in a file name"),
        ("paths: x, to: \"out/${{ '../e' }}\"", "has `..` in it"),
        ("paths: x, to: e}, f: {paths: y, to: ./e", "goes to the same place"),
    ] {
        sandbox.run(&job(export, "':'")).is_refused(expected);
    }
}

#[test]
fn a_pull_request_replaces_what_branches_read_only_if_the_job_says_so() {
    let sandbox = Sandbox::on_host();
    let build = |text: &str, to: &str| sandbox.job(&job(&format!("paths: f, to: {to}"), &format!("echo {text} >f")));
    let read =
        |from: &str| sandbox.job(&format!("sources: {{s: {{archive: {from}}}}}\nphases: [{{run: 'sed s/^/=/ f'}}]"));
    build("main", "latest").jobrun("job.yml").passes();
    build("fork", "latest").jobrun(FOR_PULL_REQUEST).faults("export", "set `pull_requests_may_overwrite`");
    read("latest").jobrun("job.yml").says("=main");
    build("fork", "latest, pull_requests_may_overwrite: true").jobrun(FOR_PULL_REQUEST).passes();
    read("latest").jobrun("job.yml").says("=fork");

    build("fork", "'${{ sha }}.zst'").jobrun(FOR_PULL_REQUEST).passes();
    assert_eq!(sandbox.sh("tar -xOf abcd.zst"), "fork");
    read("abcd.zst").jobrun(FOR_PULL_REQUEST).says("=fork");
    read("abcd.zst").jobrun("job.yml").faults("source", "a pull request's run exported it");
    build("main", "abcd.zst").jobrun("job.yml").passes();
    build("fork", "abcd.zst").jobrun(FOR_PULL_REQUEST).passes().says("already, so that is kept");
    read("abcd.zst").jobrun("job.yml").says("=main");
}

#[test]
fn exists_skips_only_if_all_are_there() {
    let sandbox = Sandbox::on_host();
    let server = Server::start(|request| Reply::new(if request.path == "/there" { 206 } else { 404 }, "x"));
    sandbox.config(&format!("rewrite: {{'s3://ci': '{}'}}", server.url)).write("file", "");
    let run = |locations: &str| sandbox.run(&format!("skip: [{{exists: {locations}}}]\nphases: [{{run: ':'}}]"));
    run("[file, 's3://ci/there']").ends("skipped", 0, "file, s3://ci/there exist");
    run("[file, 's3://ci/missing']").passes();
    run("missing").passes().never_says("warning");
}

/// Serves the sandbox's files, with or without ranges.
fn serve(sandbox: &Sandbox, takes_ranges: bool) -> Server {
    let root = sandbox.root().to_owned();
    Server::start(move |request| {
        let file = std::fs::read(root.join(&request.path[1..])).unwrap();
        match request.header("range").and_then(|range| range["bytes=".len()..].split_once('-')) {
            Some((first, last)) if takes_ranges => {
                let first: usize = first.parse().unwrap();
                let last = last.parse().unwrap_or(file.len() - 1);
                Reply::new(206, &file[first..=last])
                    .header("content-range", format!("bytes {first}-{last}/{}", file.len()))
            }
            _ => Reply::tagged(request, &file.len().to_string(), file.into()),
        }
    })
}

#[test]
fn a_pull_requests_export_on_a_web_server_is_no_source_for_a_branch() {
    let sandbox = Sandbox::on_host();
    sandbox.job(&job("paths: f, to: e", "echo fork >f")).jobrun(FOR_PULL_REQUEST).passes();
    let server = serve(&sandbox, false);
    let read = |source: &str| sandbox.job(&format!("sources: {{s: {{{source}}}}}\nphases: [{{run: ':'}}]"));
    for kind in ["archive", "file"] {
        let source = format!("{kind}: '{}/e', into: got", server.url);
        read(&source).jobrun("job.yml").faults("source", "a pull request's run exported it");
        sandbox.jobrun(FOR_PULL_REQUEST).passes().says("from the cache");
        sandbox.jobrun("job.yml").faults("source", "a pull request's run exported it");
        read(&format!("{source}, optional: true")).jobrun("job.yml").passes().says("not found, and optional");
    }
    let downloads = server.requests().iter().filter(|request| request.header("if-none-match").is_none()).count();
    assert_eq!(downloads, 2);
    read(&format!("archive: '{}/e', sha256: {}", server.url, sandbox.sh("sha256sum e | cut -c-64")));
    sandbox.jobrun("job.yml").passes();
    sandbox.run(&job("paths: f, to: e", "seq 1000 >f")).passes();
    read(&format!("archive: '{}/e', into: got", server.url)).jobrun("job.yml").passes();
}

#[test]
fn a_pull_requests_export_on_a_web_server_does_not_exist_for_a_branch() {
    let sandbox = Sandbox::on_host();
    sandbox.job(&job("paths: f, to: fork", "head -c 300000 /dev/urandom >f")).jobrun(FOR_PULL_REQUEST).passes();
    sandbox.run(&job("paths: f, to: main", "touch f")).passes();
    for takes_ranges in [true, false] {
        let server = serve(&sandbox, takes_ranges);
        let rule =
            |name: &str| sandbox.job(&format!("skip: [{{exists: '{}/{name}'}}]\nphases: [{{run: ':'}}]", server.url));
        rule("fork").jobrun("job.yml").passes().never_says("warning");
        rule("fork").jobrun(FOR_PULL_REQUEST).ends("skipped", 0, "exists");
        rule("main").jobrun("job.yml").ends("skipped", 0, "exists");
    }
}

/// Both go to one file. So the first can make the place of the second forbidden, after that has been staged.
const TWO_EXPORTS: &str = "exports: {a: {paths: f, to: out/latest}, b: {paths: f, to: link/latest}}
phases: [{run: echo new >f}]";

#[test]
fn an_export_that_is_withdrawn_puts_back_what_it_replaced() {
    let sandbox = Sandbox::on_host();
    sandbox.job(&job("paths: f, to: out/latest", "echo old >f")).jobrun(FOR_PULL_REQUEST).passes();
    sandbox.sh("ln -s out link");
    let jobs = TWO_EXPORTS.replace("out/latest}", "out/latest, pull_requests_may_overwrite: true}");
    sandbox.job(&jobs).jobrun(FOR_PULL_REQUEST).faults("export", "export b: ");
    assert_eq!(sandbox.sh("ls -A out; tar -xOf out/latest"), "latest\nold");
    sandbox.run(TWO_EXPORTS).passes();
    assert_eq!(sandbox.sh("ls -A out; tar -xOf out/latest"), "latest\nnew");
}

#[test]
fn an_export_does_not_destroy_a_file_that_is_no_export() {
    let sandbox = Sandbox::on_host();
    sandbox.write("out/e", "mine");
    sandbox.run(&job("paths: f, to: out/e", "echo new >f")).passes().says("out/e.~1~");
    sandbox.jobrun("job.yml").passes();
    assert_eq!(sandbox.sh("ls -A out; tar -xOf out/e; cat out/e.~1~"), "e\ne.~1~\nnew\nmine");
}

#[test]
fn the_sweep_deletes_no_published_export_that_the_first_journal_lists() {
    let sandbox = Sandbox::on_host();
    let published = sandbox.write("out/latest", "the only copy");
    let staged = sandbox.write("out/.jobrun-0123456789ab-00000000.part", "half");
    let identity = sandbox.sh("touch -d @1000.5 out/latest; stat -c %i-%s-1000.500000000 out/latest");
    let journal = json!([{"file": {"path": published, "identity": identity}}, {"staged_file": {"path": staged}}]);
    sandbox.write("home/work/0123456789ab/exports-1.json", journal.to_string());
    sandbox.jobrun("gc").exits(0);
    assert_eq!(sandbox.sh("ls -A out; ls -A home/work"), "latest");
}

#[test]
fn a_pull_request_does_not_read_anothers_export() {
    let sandbox = Sandbox::on_host();
    sandbox.write("build.yml", format!("skip: [{{exists: e}}]\n{}", job("paths: f, to: e", "touch f")));
    sandbox.write("test.yml", "sources: {s: {archive: e}}\nphases: [{run: cat f}]");
    let run = |job: &str, number: u32| sandbox.jobrun(&format!("{job}.yml --repo a/b --pr {number} --sha abcd"));
    run("build", 1).passes();
    run("test", 1).passes();
    run("build", 1).ends("skipped", 0, "exists");
    run("test", 2).faults("source", "only that pull request's runs read it");
    run("build", 2).passes();
}

#[test]
fn an_archive_that_jobrun_has_not_written_is_kept() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("touch mine; tar -c mine | zstd -qo e");
    for _ in 0..2 {
        sandbox.run(&job("paths: f, to: e", "touch f")).passes();
    }
    assert_eq!(sandbox.sh("ls -d e*; tar -tf e.~1~"), "e\ne.~1~\nmine");
}

#[test]
fn a_matrix_is_refused_if_rewrite_leads_two_of_its_exports_to_one_place() {
    let sandbox = Sandbox::on_host();
    sandbox.config("rewrite: {old/: new/}");
    sandbox.job("params: {to: {}}\nexports: {e: {paths: ., to: '${{ params.to }}/e'}}\nphases: [{run: ':'}]");
    sandbox.jobrun("job.yml --matrix to=old,new").is_refused("export to the same place");
}
