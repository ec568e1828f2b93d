//! Downloads from servers that misbehave.

use crate::support::*;

/// A tarball whose one file holds `word` and then noise, so that it is large enough to be cut.
fn tarball(sandbox: &Sandbox, word: &str) -> Vec<u8> {
    sandbox.sh(&format!("(echo {word}; head -c 300000 /dev/urandom) >f; tar -c f | zstd -qf -o a.tar.gz"));
    std::fs::read(sandbox.path("a.tar.gz")).unwrap()
}

fn fetch(sandbox: &Sandbox, source: &str) -> Ran {
    sandbox.run(&format!("sources: {{s: {{{source}}}}}\nphases: [{{run: 'echo \"<$(head -n 1 f)>\"'}}]"))
}

fn offset(request: &Request) -> Option<usize> {
    request.header("range")?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
}

fn rest(whole: &[u8], from: usize) -> Reply {
    Reply::new(206, &whole[from..]).header("content-range", format!("bytes {from}-{}/{}", whole.len() - 1, whole.len()))
}

#[test]
fn a_download_that_is_cut_or_stalls_is_resumed() {
    let sandbox = Sandbox::on_host();
    let archive = tarball(&sandbox, "whole");
    let sum = sandbox.sh("sha256sum a.tar.gz | cut -c-64 | tr a-f A-F");
    let server = Server::start(move |request| match offset(request) {
        None => Reply::new(200, &*archive).header("etag", "\"v1\"").cut_at(100_000),
        Some(from) if request.index == 1 => rest(&archive, from).stall_at(archive.len() - from - 10),
        Some(from) => rest(&archive, from),
    });
    sandbox.config("limits: {idle: 3s}");
    fetch(&sandbox, &format!("archive: {}/a, sha256: {sum}", server.url))
        .passes()
        .says("<whole>")
        .says("sent nothing for 3s");
    let requests = server.requests();
    assert_eq!(
        (requests.len(), offset(&requests[1]), requests[1].header("if-range")),
        (3, Some(100_000), Some("\"v1\""))
    );
}

#[test]
fn only_the_same_content_is_resumed() {
    let sandbox = Sandbox::on_host();
    let old = tarball(&sandbox, "old");
    let new = tarball(&sandbox, "new");
    for second in ["ignores Range", "ignores If-Range", "sends another part", "has no validator"] {
        let old = old.clone();
        let new = new.clone();
        let server = Server::start(move |request| match (request.index, offset(request), second) {
            (0, _, "has no validator") => Reply::new(200, &*old).header("etag", "W/\"weak\"").cut_at(100_000),
            (0, ..) => Reply::new(200, &*old).header("etag", "\"old\"").cut_at(100_000),
            (_, Some(from), "ignores If-Range" | "has no validator") => rest(&new, from).header("etag", "\"new\""),
            (_, Some(from), "sends another part") => rest(&old, from - 1),
            _ => Reply::new(200, &*new),
        });
        fetch(&sandbox, &format!("archive: {}/a", server.url)).passes().says("<new>");
    }
}

#[test]
fn a_timeout_ends_a_download_and_a_refusal_shows_no_credentials() {
    let sandbox = Sandbox::on_host();
    let archive = tarball(&sandbox, "x");
    let server = Server::start(move |request| match request.path.as_str() {
        "/drip" => Reply::new(200, &*archive).dripping(),
        _ => Reply::new(403, ""),
    });

    fetch(&sandbox, &format!("archive: {}/drip, timeout: 1s", server.url)).faults("source", "its timeout of 1s");
    let signed = server.url.replace("//", "//user:password@");
    let ran = fetch(&sandbox, &format!("archive: '{signed}/x?signature=abc', optional: true"));
    ran.faults("source", "403 Forbidden").never_says("password").never_says("signature");
}

#[test]
fn the_first_mirror_that_works_is_used_and_leaves_nothing_of_the_others() {
    let sandbox = Sandbox::on_host();
    let wrong = tarball(&sandbox, "wrong");
    let right = tarball(&sandbox, "right");
    let sum = sandbox.sh("sha256sum a.tar.gz | cut -c-64");
    let server = Server::start(move |request| match request.path.as_str() {
        "/wrong" => Reply::new(200, &*wrong),
        "/short" => Reply::new(200, &right[..200_000]),
        "/moved" => Reply::new(302, "").header("location", "/busy"),
        "/busy" if request.index < 5 => Reply::new(503, ""),
        "/busy" => Reply::new(200, &*right),
        _ => Reply::new(404, ""),
    });
    sandbox.config(&format!("rewrite: {{'https://store.example/': '{}/'}}", server.url));
    let mirrors = ["gone", "wrong", "short", "moved"].map(|name| format!("https://store.example/{name}"));
    let ran = fetch(&sandbox, &format!("archive: {mirrors:?}, sha256: {sum}"));
    ran.passes().says("<right>").says("404 Not Found").says("its sha256 is").says("cut short").says("503");
    sandbox.sh("rm -r home/cache");
    fetch(&sandbox, &format!("archive: {:?}, sha256: {sum}", &mirrors[..2])).faults("source", "its sha256 is");
}

#[test]
fn proxies_are_followed_unless_a_source_says_off() {
    let sandbox = Sandbox::on_host();
    let proxied = tarball(&sandbox, "proxied");
    let direct = tarball(&sandbox, "direct");
    let proxy = Server::start(move |_| Reply::new(200, &*proxied));
    let server = Server::start(move |_| Reply::new(200, &*direct));
    fetch(&sandbox, &format!("archive: {}/a, proxy: {}", server.url, proxy.url)).says("<proxied>");
    sandbox.env("http_proxy", &proxy.url);
    fetch(&sandbox, &format!("archive: {}/a", server.url)).says("<proxied>");
    fetch(&sandbox, &format!("archive: {}/a, proxy: off", server.url)).says("<direct>");
    fetch(&sandbox, &format!("archive: {}/a, proxy: on", server.url)).says("<proxied>");
    fetch(&sandbox, &format!("archive: {}/a, proxy: 'a b'", server.url)).is_refused("neither `off` nor");
    for exceptions in ["127.0.0.1", "*", "*.example;127.0.0.1:80"] {
        sandbox.env("no_proxy", exceptions);
        fetch(&sandbox, &format!("archive: {}/a", server.url)).says("<direct>");
    }
}

#[test]
fn a_source_with_wait_is_asked_for_until_it_is_there() {
    let sandbox = Sandbox::on_host();
    let archive = tarball(&sandbox, "uploaded");
    let uploaded = sandbox.path("uploaded");
    let server = Server::start(move |request| match request.path.as_str() {
        "/late" if uploaded.exists() => Reply::new(200, &*archive),
        "/late" if request.index % 2 == 0 => Reply::new(403, "<Error><Code>AccessDenied</Code></Error>"),
        "/secret" => Reply::new(401, ""),
        _ => Reply::new(404, ""),
    });
    let url = &server.url;
    sandbox.job(&format!("sources: {{s: {{archive: {url}/late, wait: 5m}}}}\nphases: [{{run: head -n 1 f}}]"));
    let mut started = sandbox.start("job.yml");
    started.wait_for("not there yet; waiting for it up to 5m");
    eventually("both kinds of refusal", || server.requests().len() >= 2);
    sandbox.write("uploaded", "");
    let ran = started.finish();
    assert_eq!(ran.passes().says("\nuploaded\n").stdout.matches("fetching").count(), 1);
    fetch(&sandbox, &format!("archive: {url}/never, wait: 1s")).faults("source", "404 Not Found, after waiting 1");
    fetch(&sandbox, &format!("archive: {url}/never, wait: 1s, optional: true")).passes().says("waiting for it");
    fetch(&sandbox, &format!("archive: {url}/secret, wait: 5m")).faults("source", "401").never_says("waiting");
}

#[test]
fn a_stores_access_denied_does_not_count_as_absent() {
    let sandbox = Sandbox::on_host();
    let server = Server::start(|request| {
        let message = if request.path == "/old" { "Request has expired" } else { "Access Denied" };
        Reply::new(403, format!("<Error><Code>AccessDenied</Code><Message>{message}</Message></Error>"))
    });
    fetch(&sandbox, &format!("archive: {}/a, optional: true", server.url))
        .faults("source", "it is not there, or may not be read");
    fetch(&sandbox, &format!("archive: {}/old, wait: 1h", server.url)).faults("source", "403 Forbidden");
}

#[test]
fn a_server_that_asks_for_a_pause_gets_it_up_to_a_limit() {
    let sandbox = Sandbox::on_host();
    let archive = tarball(&sandbox, "served");
    let first_asked = std::sync::OnceLock::new();
    let server = Server::start(move |request| match first_asked.get_or_init(std::time::Instant::now).elapsed() {
        _ if request.path == "/closed" => Reply::new(503, "").header("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT"),
        since if since.as_secs() < 3 => Reply::new(429, "").header("retry-after", 3),
        _ => Reply::new(200, &*archive),
    });
    fetch(&sandbox, &format!("archive: {}/a", server.url)).passes().says("<served>");
    assert_eq!(server.requests().len(), 2);
    fetch(&sandbox, &format!("archive: {}/closed", server.url)).faults("source", "asks for a pause of");
}

#[test]
fn a_redirect_does_not_tell_the_next_host_a_signed_url() {
    let sandbox = Sandbox::on_host();
    let archive = tarball(&sandbox, "moved");
    let next = Server::start(move |_| Reply::new(200, &*archive));
    let location = format!("{}/a", next.url);
    let first = Server::start(move |_| Reply::new(302, "").header("location", &location));
    let url = first.url.replace("://", "://me:hunter2@");
    fetch(&sandbox, &format!("archive: '{url}/a?token=hunter2'")).passes().says("<moved>");
    let asked = &next.requests()[0];
    assert_eq!((asked.header("referer"), asked.header("authorization")), (None, None));
}
