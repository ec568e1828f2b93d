//! A directory to publish to, and a static web server for it.

use std::fs;

use tempfile::TempDir;

use super::{Reply, Sandbox, Server};

pub struct Site {
    pub directory: TempDir,
    pub server: Server,
}

impl Site {
    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().to_owned();
        let server = Server::start(move |request| {
            let file = request.path.strip_prefix("/runs/").and_then(|name| fs::read(top.join(name)).ok());
            let missing = || Reply::new(404, "<h1>Not Found</h1>").header("content-type", "text/html");
            file.map_or_else(missing, |file| Reply::new(200, file))
        });
        Self { directory, server }
    }

    /// A line for a config.
    pub fn config(&self) -> String {
        format!("publish: {{to: '{}', url: '{}/runs/'}}", self.directory.path().display(), self.server.url)
    }

    /// A machine that publishes here.
    pub fn machine(&self) -> Sandbox {
        let sandbox = Sandbox::on_host();
        sandbox.config(&self.config());
        sandbox
    }

    pub fn link(&self, run: &str) -> String {
        format!("{}/runs/{run}/index.html", self.server.url)
    }

    pub fn sh(&self, script: &str) -> String {
        super::sh(self.directory.path(), script)
    }
}
