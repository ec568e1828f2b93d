//! A stand-in for GitHub's REST API, with one pull request: number 1234 of any repository.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Reply, Request, Sandbox, Server};

pub const HEAD_SHA: &str = "1111111111222222222233333333334444444444";
/// Small, so that every list has several pages.
const PAGE: usize = 2;

pub struct GitHub {
    pub server: Server,
    state: Arc<Mutex<Value>>,
}

impl GitHub {
    pub fn start(sandbox: &Sandbox) -> Self {
        Self::meddled(sandbox, |_| None)
    }

    /// `meddle` may answer in GitHub's place.
    pub fn meddled(sandbox: &Sandbox, meddle: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Self {
        let state = Arc::new(Mutex::new(json!({
            "pull": {
                "number": 1234, "title": "Mend a kernel", "body": null, "user": {"login": "author"}, "labels": [],
                "head": {"ref": "mend", "sha": HEAD_SHA, "repo": null}, "base": {"ref": "develop", "sha": "ba5e"},
            },
            "reviews": [], "comments": [], "events": [], "files": [], "compared": [],
            "commits": [{"sha": "aaaa"}, {"sha": "bbbb"}],
        })));
        let shared = state.clone();
        let server =
            Server::start(move |request| meddle(request).unwrap_or_else(|| answer(&shared.lock().unwrap(), request)));
        sandbox.env("GITHUB_API_URL", format!("{}/api/v3", server.url));
        Self { server, state }
    }

    /// Sets the value at a JSON pointer, such as `/pull/title` or `/reviews`.
    pub fn set(&self, pointer: &str, value: impl Into<Value>) -> &Self {
        *self.state.lock().unwrap().pointer_mut(pointer).unwrap() = value.into();
        self
    }
}

fn answer(state: &Value, request: &Request) -> Reply {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    match path.strip_prefix("/api/v3/repos/").unwrap_or_default().split('/').skip(2).collect::<Vec<_>>()[..] {
        ["pulls", "1234"] => Reply::json(&state["pull"]),
        ["compare", _] => Reply::json(&json!({"merge_base_commit": state["commits"][0], "files": state["compared"]})),
        ["commits"] if query.contains(&format!("sha={}", state["commits"][0]["sha"].as_str().unwrap())) => {
            Reply::json(&state["commits"])
        }
        ["statuses", _] if request.method == "POST" => Reply::new(201, "{}"),
        ["pulls", "1234", list @ ("reviews" | "files")] | ["issues", "1234", list @ ("comments" | "events")] => {
            let items = state[list].as_array().unwrap();
            let size = if items.len() > 100 { 100 } else { PAGE };
            let page: usize = query.strip_prefix("page=").map_or(0, |page| page.parse().unwrap());
            let reply = Reply::json(&items.iter().skip(page * size).take(size).cloned().collect());
            let url = format!("http://{}{path}", request.header("host").unwrap());
            match (page + 1) * size < items.len() {
                true => reply
                    .header("link", format!("<{url}?page=0>; rel=\"first\", <{url}?page={}>; rel=\"next\"", page + 1)),
                false => reply,
            }
        }
        _ => Reply::new(404, r#"{"message": "Not Found"}"#),
    }
}
