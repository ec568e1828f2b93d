//! The requests of the Engine API that the socket looks into.

use http::Method;
use percent_encoding::percent_decode_str;

/// A container is named as in the request's path: by its name, its id or the beginning of that.
#[derive(Debug, PartialEq)]
pub enum Call {
    CreateContainer,
    CreateNetwork,
    /// Also a restart.
    Start {
        container: String,
    },
    CreateExec {
        container: String,
    },
}

impl Call {
    /// None for all that passes through unread.
    pub fn of(method: &Method, path: &str) -> Option<Self> {
        if method != Method::POST {
            return None;
        }
        let mut parts = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()));
        let is_version = |part: &&str| part.strip_prefix('v').is_some_and(|rest| rest.starts_with(char::is_numeric));
        if parts.first().is_some_and(is_version) {
            parts.remove(0);
        }
        let name = |container: &str| percent_decode_str(container).decode_utf8_lossy().into_owned();
        match parts[..] {
            ["containers", "create"] => Some(Self::CreateContainer),
            ["networks", "create"] => Some(Self::CreateNetwork),
            ["containers", container, "start" | "restart"] => Some(Self::Start { container: name(container) }),
            ["containers", container, "exec"] => Some(Self::CreateExec { container: name(container) }),
            _ => None,
        }
    }

    pub fn makes_something(&self) -> bool {
        matches!(self, Self::CreateContainer | Self::CreateNetwork)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_known_with_or_without_a_version() {
        let call = |path| Call::of(&Method::POST, path);
        assert_eq!(call("/v1.41/containers/create"), Some(Call::CreateContainer));
        assert_eq!(call("/containers/create"), Some(Call::CreateContainer));
        assert_eq!(call("/v1.41/containers/create/restart"), Some(Call::Start { container: "create".into() }));
        assert_eq!([call("/volumes/create"), call("/v1.41/exec/1f/start"), call("/")], [None, None, None]);
        assert_eq!(Call::of(&Method::GET, "/containers/create"), None);
    }
}
