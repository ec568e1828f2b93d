//! What can go wrong with a `git` source.

use crate::support::*;

#[test]
fn a_server_that_wants_a_login_is_asked_once_and_the_cure_is_named() {
    let sandbox = Sandbox::on_host();
    let server = Server::start(|_| Reply::new(401, "").header("www-authenticate", "Basic realm=git"));
    let job = |url: &str| format!("sources: {{s: {{git: '{url}/r'}}}}\nphases: [{{run: 'true'}}]");
    sandbox.run(&job(&server.url)).faults("source", "the server wants a login; give git a credential helper");
    assert_eq!(server.requests().len(), 1);
    let with_login = server.url.replace("://", "://me:hunter2@");
    sandbox.run(&job(&with_login)).faults("source", "refuses access").never_says("again in").never_says("hunter2");
}
