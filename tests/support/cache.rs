//! What the tests of the source cache and of the jobs' caches share.

use super::{Ran, Sandbox, Started};

/// An archive of one file `f`, padded to `kib`.
pub fn archive(sandbox: &Sandbox, content: &str, kib: u32) -> Vec<u8> {
    sandbox.sh(&format!(
        "mkdir -p in/d; echo {content} >in/d/f; head -c {kib}K /dev/urandom >in/pad; tar -C in -cf a.tar ."
    ));
    std::fs::read(sandbox.path("a.tar")).unwrap()
}

/// Shows the file, and then does all that it can to the tree.
pub fn job(source: &str) -> String {
    format!(
        "sources: {{s: {{{source}}}}}\nphases: [{{run: 'echo \"<$(cat d/f)>\"; echo spoilt >>d/f; chmod 0 d/f; mv d e; rm -f pad'}}]"
    )
}

pub fn entries(sandbox: &Sandbox) -> usize {
    sandbox.jobrun("gc").exits(0);
    sandbox.sh("ls home/cache/sources-v1; ls home/cache/trash 2>/dev/null || true").lines().count()
}

/// Starts a job that has a cache at `kept`, and runs `script` in that directory. `flags` are jobrun's.
pub fn start_in_cache<'a>(sandbox: &'a Sandbox, flags: &str, script: &str) -> Started<'a> {
    start_with_cache(sandbox, "caches: {c: kept}", flags, script)
}

/// `keys` are the job's other keys. The sandbox has a repository of its own, and so caches of its own.
pub fn start_with_cache<'a>(sandbox: &'a Sandbox, keys: &str, flags: &str, script: &str) -> Started<'a> {
    let repo = sandbox.root().file_name().unwrap().to_str().unwrap().trim_start_matches('.');
    let name = format!("job-{}.yml", fastrand::u32(..));
    let phases = serde_json::json!([{"run": format!("cd kept; {script}")}]);
    sandbox.job(&format!("repo: o/{repo}\n{keys}\nphases: {phases}")).sh(&format!("mv job.yml {name}"));
    sandbox.start(&format!("{name} {flags}"))
}

#[track_caller]
pub fn in_cache(sandbox: &Sandbox, flags: &str, script: &str) -> Ran {
    let ran = start_in_cache(sandbox, flags, script).finish();
    ran.passes();
    ran
}

/// Prints the names in the current directory.
pub const LIST: &str = r#"echo "<$(ls -A | LC_ALL=C sort | xargs)>""#;
