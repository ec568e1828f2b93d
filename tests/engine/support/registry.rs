//! A real image registry on loopback.

use std::{
    net::TcpStream,
    process::{Command, Stdio},
};

use base64::{Engine as _, engine::general_purpose as b64};
use serde_json::{Value, json};

use super::{Daemon, Sandbox, docker, eventually, free_port, import_image};

/// In base64 this has `+` or `/` at every alignment, which the engine takes only in URL-safe form.
pub const PASSWORD: &str = "p:???>>>~~~";

pub struct Registry {
    pub host: String,
    _daemon: Daemon,
}

impl Registry {
    /// It wants the login `ci`, and holds `team/image`.
    pub fn start(sandbox: &Sandbox) -> Self {
        let host = format!("127.0.0.1:{}", free_port());
        sandbox.write("htpasswd", "ci:$2y$04$z1tdL.bKdS6/OedctJw6aOsaCl2fZhpdPOMClwqa3HG21tX2u.2.K\n");
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": sandbox.path("registry")}},
            "http": {"addr": host},
            "auth": {"htpasswd": {"realm": "test", "path": sandbox.path("htpasswd")}},
        });
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(sandbox.write("registry.yml", config.to_string()));
        let daemon = Daemon(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("the registry", || TcpStream::connect(&host).is_ok());

        sandbox.write("image/unique", &host);
        let local = import_image(sandbox, "busybox", &[]);
        let remote = format!("{host}/team/image");
        sandbox.write("pusher/config.json", login(&host).to_string());
        docker(&format!("tag {local} {remote}"));
        docker(&format!("--config {} push {remote}", sandbox.path("pusher").display()));
        docker(&format!("rmi {local} {remote}"));
        Self { host, _daemon: daemon }
    }
}

pub fn login(key: &str) -> Value {
    json!({"auths": {key: {"auth": b64::STANDARD.encode(format!("ci:{PASSWORD}"))}}})
}
