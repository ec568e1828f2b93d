//! Real git repositories, served on loopback.

use std::{net::TcpStream, process::Command};

use super::{Daemon, Sandbox, eventually, free_port, stdout_of};

pub struct GitServer {
    /// With a slash at the end. It stands for the sandbox's directory `git`.
    pub url: String,
    _daemon: Daemon,
}

impl GitServer {
    pub fn start(sandbox: &Sandbox) -> Self {
        let port = free_port();
        let base = sandbox.path("git");
        std::fs::create_dir_all(&base).unwrap();
        // `git daemon` would be a parent that leaves its child behind.
        let mut command = Command::new(stdout_of(Command::new("git").arg("--exec-path")) + "/git-daemon");
        command.args(["--export-all", "--listen=127.0.0.1", "--log-destination=none"]);
        command.arg(format!("--port={port}")).arg(format!("--base-path={}", base.display()));
        let daemon = Daemon(command.spawn().unwrap());
        eventually("git daemon", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { url: format!("git://127.0.0.1:{port}/"), _daemon: daemon }
    }
}
