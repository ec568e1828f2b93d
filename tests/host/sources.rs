//! Kinds of source.

use crate::support::*;

#[test]
fn a_time_before_1970_reaches_the_workspace() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("mkdir src; touch -d @-86400 src/old; tar -C src -cf src.tar old");
    for source in ["path: src", "archive: src.tar"] {
        sandbox
            .run(&format!("sources: {{s: {{{source}}}}}\nphases: [{{run: 'stat -c \"<%Y>\" old'}}]"))
            .says("<-86400>");
    }
}

#[test]
fn a_path_source_leaves_jobruns_home_out() {
    Sandbox::on_host().run("sources: {s: {path: .}}\nphases: [{run: 'ls job.yml; [ ! -e home ]'}]").passes();
}

#[test]
fn the_source_flag_takes_a_directory_a_file_or_a_url() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("mkdir top; echo packed >top/f; tar -cJf a.txz top; echo directory >top/f");
    let archive = std::fs::read(sandbox.path("a.txz")).unwrap();
    let server = Server::start(move |_| Reply::new(200, &*archive));
    sandbox.job(&format!(
        "sources: {{s: {{archive: 'http://127.0.0.1:1/${{{{ pr.number }}}}', sha256: {}, strip: 1, into: s}}}}\n\
         phases: [{{run: cat s/f}}]",
        "0".repeat(64)
    ));
    sandbox.jobrun("job.yml --source s=top").passes().says("\ndirectory\n");
    sandbox.jobrun("job.yml --source s=a.txz").passes().says("\npacked\n");
    sandbox.jobrun(&format!("job.yml --source s={}/a", server.url)).passes().says("\npacked\n");
    sandbox.jobrun("job.yml --source s=typo").is_refused("cannot read typo");
}

#[test]
fn a_bad_archive_is_a_source_fault_and_writes_nothing_outside() {
    let sandbox = Sandbox::on_host();
    sandbox.sh(
        "mkdir outside x; ln -s $PWD/outside l; echo x >x/f; tar -cf escape.tar l; tar -rf escape.tar --transform s,x/,l/, x/f
         seq 99999 >big; tar -c big | zstd -q >big.tar; head -c 9000 big.tar >cut.tar; echo '<Error/>' >page.tar",
    );
    sandbox.config("limits: {unpacked: 500k}");
    for (name, cause) in
        [("escape", "through the link `l`"), ("cut", "cut short"), ("page", "<Error/>"), ("big", "limits.unpacked")]
    {
        sandbox
            .run(&format!("sources: {{s: {{archive: {name}.tar}}}}\nphases: [{{run: 'true'}}]"))
            .faults("source", cause);
    }
    assert_eq!(sandbox.sh("ls outside"), "");
}

#[test]
fn what_gnu_tar_and_bsdtar_write_is_unpacked() {
    let sandbox = Sandbox::on_host();
    sandbox
        .sh(r"mkdir -p d/e; truncate -s 2M d/sparse; echo x >>d/sparse; ln d/sparse d/$(printf 'a\303\373%0120d' 0)");
    let mut refused = Vec::new();
    for writer in ["tar -j", "tar -g snapshot", "tar -S -H posix", "tar -V label", "bsdtar", "bsdtar --lz4"] {
        sandbox.sh(&format!("{writer} -cf a.tar d"));
        let ran = sandbox.run("sources: {s: {archive: a.tar, strip: 1}}\nphases: [{run: 'diff -r . $BOX/d'}]");
        refused.extend((ran.code != Some(0)).then_some(writer));
    }
    assert_eq!(refused, [""; 0]);
}

#[test]
fn a_device_is_left_out_and_every_run_says_so() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("tar -C / -cf a.tar dev/null dev/zero");
    let job = "sources: {s: {archive: a.tar}}\nphases: [{run: 'rmdir dev'}]";
    sandbox.run(job).passes().says("warning: source s: left out 2 devices: dev/null, dev/zero");
    sandbox.run(job).passes().says("from the cache (2 entries").says("2 devices left out");
}

#[test]
fn a_whole_download_without_an_end_marker_is_unpacked() {
    let sandbox = Sandbox::on_host();
    let sum =
        sandbox.sh("echo x >f; tar -cf whole.tar f; head -c 1024 whole.tar >a.tar; gzip -k a.tar; sha256sum a.tar");
    let run = |keys: &str| sandbox.run(&format!("sources: {{s: {{{keys}}}}}\nphases: [{{run: cat f}}]"));
    run("archive: a.tar").faults("source", "cut short");
    run("archive: a.tar.gz").passes().says("source s: the archive has no end marker");
    run(&format!("archive: a.tar, sha256: {}", &sum[..64])).passes().never_says("end marker");
}

#[test]
fn git_never_runs_on_the_host_inside_an_archive() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("git init -q clean; git -C clean commit -q --allow-empty -m x; cp -r clean trap
         git -C trap config core.fsmonitor \"touch $PWD/ran\"; git -C trap config core.sshCommand \"touch $PWD/ran\"
         tar -C trap -cf trap.tar .");
    sandbox.tool("git", &format!("pwd >>{}/places; exec /usr/bin/git \"$@\"", sandbox.root().display()));
    sandbox.run("sources: {a: {archive: trap.tar}, b: {git: clean, into: sub}}\nphases: [{run: 'true'}]").passes();
    assert!(!sandbox.path("ran").exists());
    assert!(sandbox.read("places").lines().all(|place| !place.contains("source-0")));
}

#[test]
fn git_sources_take_any_ref_a_depth_and_submodules() {
    let sandbox = Sandbox::on_host();
    let server = GitServer::start(&sandbox);
    let first = sandbox.sh(
        "cd git; git init -q lib; (cd lib; echo lib >f; git add f; git commit -qm lib)
         git init -qb trunk app; cd app; git config uploadpack.allowAnySHA1InWant true
         for n in 1 2 3; do echo $n >f; git add f; git commit -qm $n; git tag -am v v$n; done
         git branch old v2; git update-ref refs/pull/7/head v2^{}
         git -c protocol.file.allow=always submodule -q add ../lib; git config -f .gitmodules submodule.lib.url https://git.example/lib
         git commit -qam 4; git rev-parse v1^{}",
    );
    sandbox.config(&format!("rewrite: {{'https://git.example/': '{}'}}", server.url));
    let clone = |keys: &str| {
        sandbox.run(&format!(
            "sources: {{s: {{git: 'https://git.example/app', {keys}}}}}\nphases:
  - run: echo \"<$(cat f lib/f 2>/dev/null | xargs) $(git rev-list --count HEAD) $(git rev-parse --abbrev-ref HEAD)>\"
  - run: git remote get-url origin; git config remote.origin.url"
        ))
    };
    clone("submodules: true")
        .passes()
        .says("<3 lib 4 trunk>")
        .says(&format!("{}app\nhttps://git.example/app\n", server.url));
    clone("ref: old, depth: 1").says("<2 1 old>");
    clone("ref: v3").says("<3 3 HEAD>");
    clone("ref: pull/7/head").says("<2 2 HEAD>");
    clone(&format!("ref: {first}")).says("<1 1 HEAD>");
    clone("ref: gone").faults("source", "there is no branch, tag or ref `gone`");
    clone(&format!("ref: '--upload-pack=touch {}'", sandbox.path("ran").display()))
        .faults("source", "there is no branch");
    clone("merge_pr: 8").ends("failed", 1, "pull request #8 does not exist");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_repositorys_login_does_not_reach_the_job_through_a_submodule() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("mkdir git; cd git; for name in lib app; do git init -q $name; git -C $name commit -qm 1 --allow-empty; done
    cd app; git -c protocol.file.allow=always submodule -q add ../lib; git config -f .gitmodules submodule.lib.url ../../lib/.git
    git commit -qam 2; git update-server-info; git -C ../lib update-server-info");
    let root = sandbox.path("git");
    let server = Server::start(move |request| {
        let file = std::fs::read(root.join(request.path[1..].split('?').next().unwrap()));
        file.map_or(Reply::new(404, ""), |bytes| Reply::new(200, bytes))
    });
    let url = server.url.replace("://", "://me:hunter2@");
    sandbox.run(&format!("sources: {{s: {{git: '{url}/app/.git', submodules: true}}}}\nphases: [{{run: 'ls lib/.git; grep -r \"url = \" .git; grep -rl hunter . || :'}}]"))
.passes().says(&format!("url = {}/lib/.git", server.url)).never_says("hunter2").never_says("./.git");
}

#[test]
fn a_workspace_does_not_depend_on_the_callers_umask() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("umask 022; git init -q app; mkdir app/d; touch app/d/f; git -C app add .; git -C app commit -qm 1; tar -C app -cf a.tar d");
    sandbox.through("sh -c 'umask 077; exec \"$0\" \"$@\"'");
    sandbox.job(
        "sources: {a: {git: app, into: in/git}, b: {archive: a.tar, into: tar}, c: {file: a.tar}}
phases: [{run: 'echo \"<$(stat -c %a in in/git/d in/git/d/f tar tar/d/f a.tar | xargs) $(umask)>\"'}]",
    );
    sandbox.jobrun("job.yml --result result.json").passes().says("<755 755 644 755 644 644 0077>");
    assert_eq!(sandbox.sh("stat -c %a result.json"), "600");
}
