//! Tells which call of the Engine API a request is.

use http::StatusCode;

use super::message::{Refusal, Request};
use crate::engine::transport::CLIENT_HEADER;

/// The calls that jobrun has a part in. A name is as the client gave it, and may be an id or its beginning.
#[derive(Debug, PartialEq)]
pub enum Call {
    Containers(Action),
    Networks(Action),
    Volumes(Action),
    Images(Action),
    /// Also an import.
    Pull,
    Load,
    Save,
    Commit,
    Build,
    BuildKit,
    Events,
    DiskUsage,
    /// A jobrun inside the command looks for its job's image.
    ImageForJob(String),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    List,
    Create,
    Prune,
    Remove(String),
    /// With the path's last word, such as `start`. For a network or a volume it may be empty.
    On(String, String),
}

impl Call {
    /// None for all that passes through unread.
    pub fn of(request: &Request) -> Result<Option<Self>, Refusal> {
        let path = Vec::from_iter(request.path.iter().map(String::as_str));
        let method = request.method.as_str();
        // Such a jobrun leases and cleans up for itself, and must see the whole queue.
        if request.headers.contains_key(CLIENT_HEADER) {
            return Ok(match (method, &path[..]) {
                ("GET", ["images", name @ .., "json"]) if !name.is_empty() => Some(Self::ImageForJob(name.join("/"))),
                _ => None,
            });
        }
        let refuse = |what: &str| {
            let why = format!("{what} cannot be used under `jobrun wrap`, since it would get no lease and no cleanup");
            Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, why))
        };
        Ok(match (method, &path[..]) {
            ("POST", ["services", "create"] | ["services", _, "update"]) => return refuse("a Swarm service"),
            (_, ["libpod", "_ping" | "version" | "info"] | ["images", "search"]) => None,
            (_, ["libpod", ..]) => return refuse("Podman's own API"),
            ("POST", ["images", "create"]) => Some(Self::Pull),
            ("POST", ["images", "load"]) => Some(Self::Load),
            ("GET", ["images", .., "get"]) => Some(Self::Save),
            ("POST", ["commit"]) => Some(Self::Commit),
            ("POST", ["build"]) => Some(Self::Build),
            ("POST", ["grpc"]) => Some(Self::BuildKit),
            ("GET", ["events"]) => Some(Self::Events),
            ("GET", ["system", "df"]) => Some(Self::DiskUsage),
            ("DELETE", ["images", name @ ..]) => Some(Self::Images(Action::Remove(name.join("/")))),
            (_, ["images", name @ .., word]) if !name.is_empty() => {
                Some(Self::Images(Action::On(name.join("/"), (*word).into())))
            }
            (_, ["images", rest @ ..]) => Action::of(method, rest, &["json"]).map(Self::Images),
            (_, ["containers", rest @ ..]) => Action::of(method, rest, &["json"]).map(Self::Containers),
            (_, ["networks", rest @ ..]) => Action::of(method, rest, &[]).map(Self::Networks),
            (_, ["volumes", rest @ ..]) => Action::of(method, rest, &[]).map(Self::Volumes),
            _ => None,
        })
    }

    pub fn makes_something(&self) -> bool {
        matches!(self, Self::Containers(Action::Create) | Self::Networks(Action::Create))
    }
}

impl Action {
    /// `path` follows the kind of thing. `list` is that for a list.
    fn of(method: &str, path: &[&str], list: &[&str]) -> Option<Self> {
        Some(match (method, path) {
            ("GET", _) if path == list => Self::List,
            ("POST", ["create"]) => Self::Create,
            ("POST", ["prune"]) => Self::Prune,
            ("DELETE", [name]) => Self::Remove((*name).into()),
            (_, [name, rest @ ..]) => Self::On((*name).into(), rest.join("/")),
            (_, []) => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(line: &str) -> Result<Option<Call>, Refusal> {
        let (method, path) = line.split_once(' ').unwrap();
        Call::of(&Request::new(method.parse().unwrap(), &Vec::from_iter(path.split('/'))))
    }

    #[test]
    fn a_name_may_be_any_word_of_the_api() {
        let on = |name: &str, word: &str| Action::On(name.into(), word.into());
        for (line, expected) in [
            ("POST containers/create", Call::Containers(Action::Create)),
            ("POST containers/create/restart", Call::Containers(on("create", "restart"))),
            ("GET networks/json", Call::Networks(on("json", ""))),
            ("DELETE volumes/prune", Call::Volumes(Action::Remove("prune".into()))),
            ("GET images/a/get/json", Call::Images(on("a/get", "json"))),
            ("DELETE images/a/json", Call::Images(Action::Remove("a/json".into()))),
        ] {
            assert_eq!(call(line).unwrap(), Some(expected));
        }
        assert_eq!(call("POST exec/1f/start").unwrap(), None);
    }

    #[test]
    fn other_ways_to_make_a_container_are_refused() {
        assert!(call("POST services/create").unwrap_err().message.contains("Swarm"));
        assert!(call("POST libpod/containers/create").unwrap_err().message.contains("Podman"));
    }
}
