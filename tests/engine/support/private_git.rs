//! A git server over HTTP that wants a login, with git's own back end. Its part for Git LFS is a stand-in.

use std::{path::Path, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Reply, Request, Sandbox, Server};

/// Serves the repositories in the sandbox's directory `git`. `login` is `USER:PASSWORD`.
pub fn private_git_server(sandbox: &Sandbox, login: &str) -> Server {
    let top = sandbox.path("git");
    let authorization = format!("Basic {}", BASE64_STANDARD.encode(login));
    Server::start(move |request| {
        if request.header("authorization") != Some(&authorization) {
            return Reply::new(401, "").header("www-authenticate", "Basic realm=git");
        }
        match request.path.split_once("/info/lfs/objects/") {
            Some((repository, "batch")) => lfs_batch(request, repository, &authorization),
            Some((repository, id)) => {
                let file = format!("{}{repository}/.git/lfs/objects/{}/{}/{id}", top.display(), &id[..2], &id[2..4]);
                Reply::new(200, std::fs::read(file).unwrap())
            }
            None => git_backend(request, &top),
        }
    })
}

fn lfs_batch(request: &Request, repository: &str, authorization: &str) -> Reply {
    let mut batch: Value = serde_json::from_slice(&request.body).unwrap();
    for object in batch["objects"].as_array_mut().unwrap() {
        let id = object["oid"].as_str().unwrap();
        let href = format!("http://{}{repository}/info/lfs/objects/{id}", request.header("host").unwrap());
        object["actions"] = json!({"download": {"href": href, "header": {"Authorization": authorization}}});
    }
    Reply::new(200, json!({"objects": batch["objects"]}).to_string())
        .header("content-type", "application/vnd.git-lfs+json")
}

fn git_backend(request: &Request, top: &Path) -> Reply {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let body = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&body, &request.body).unwrap();
    let mut backend = Command::new("git");
    backend.arg("http-backend").stdin(body.reopen().unwrap()).env("GIT_PROJECT_ROOT", top).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", &request.method),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", request.header("content-type").unwrap_or_default()),
        ("GIT_PROTOCOL", request.header("git-protocol").unwrap_or_default()),
    ]);
    let output = backend.output().unwrap().stdout;
    let (head, body) = output.split_at(memchr::memmem::find(&output, b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8_lossy(head);
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    headers.fold(Reply::new(200, body), |reply, (name, value)| reply.header(name, value))
}
