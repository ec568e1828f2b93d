//! A real HAProxy that closes every connection which is silent for a while.

use std::{net::TcpStream, process::Command};

use super::{Daemon, PACKAGES, Sandbox, eventually, free_port};

pub struct LoadBalancer {
    pub port: u16,
    _haproxy: Daemon,
}

impl LoadBalancer {
    /// Less than the 20 s that jobrun promises to survive, to keep the tests short.
    pub const IDLE_SECONDS: u32 = 9;

    /// `server` is an address or the path of a socket.
    pub fn before(sandbox: &Sandbox, server: &str) -> Self {
        let port = free_port();
        let idle = Self::IDLE_SECONDS;
        let settings = format!(
            "defaults\n mode tcp\n timeout connect 5s\n timeout client {idle}s\n timeout server {idle}s\n\
             listen only\n bind 127.0.0.1:{port}\n server only {server}\n"
        );
        let mut haproxy = Command::new(format!("{PACKAGES}/servers/usr/sbin/haproxy"));
        haproxy.env("LD_LIBRARY_PATH", format!("{PACKAGES}/servers/usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        haproxy.args(["-db", "-n", "100", "-f"]).arg(sandbox.write("haproxy.cfg", settings));
        let balancer = Self { port, _haproxy: Daemon(haproxy.spawn().unwrap()) };
        eventually("HAProxy", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        balancer
    }

    /// Phases that say nothing for longer than that, in the foreground and in the background.
    pub fn quiet_phases() -> String {
        let seconds = Self::IDLE_SECONDS + 3;
        format!(
            "phases:\n  - run: (sleep {seconds}; echo '<background>'; touch said) &\n  \
             - run: sleep {seconds}; until [ -e said ]; do sleep 0.1; done; sleep 1"
        )
    }
}
