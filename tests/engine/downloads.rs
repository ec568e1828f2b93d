//! A download whose pauses are too long for `tests/host`, which has the rest about downloads.

use crate::support::*;

#[test]
fn a_download_that_is_always_cut_is_given_up() {
    let sandbox = Sandbox::new();
    sandbox.config("limits: {idle: 3s}");
    sandbox.sh("head -c 300000 /dev/urandom >f; tar -c f | zstd -q -o a.tar.zst");
    let archive = std::fs::read(sandbox.path("a.tar.zst")).unwrap();
    let server = Server::start(move |_| Reply::new(200, &*archive).cut_at(1000));
    let ran = sandbox.run(&format!("sources: {{s: {{archive: {}/a}}}}\nphases: [{{run: 'true'}}]", server.url));
    ran.faults("source", "the download was cut after 1000 B");
    assert!((3..10).contains(&server.requests().len()));
}
