//! What the tests of the source cache share.

use super::Sandbox;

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
