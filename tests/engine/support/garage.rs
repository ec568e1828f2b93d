//! A real Garage with the bucket `builds`, in the region `garage`.

use std::process::{Command, Stdio};

use super::{Daemon, Sandbox, eventually, free_port};

pub struct Garage {
    _server: Daemon,
}

impl Garage {
    /// It becomes the sandbox's store, through the files of AWS's tools. They do not name its region.
    pub fn start(sandbox: &Sandbox) -> Self {
        let (port, rpc_port) = (free_port(), free_port());
        let directory = sandbox.path("garage").display().to_string();
        let config = format!(
            "metadata_dir = '{directory}/meta'\ndata_dir = '{directory}/data'\nreplication_factor = 1
rpc_bind_addr = '127.0.0.1:{rpc_port}'\nrpc_public_addr = '127.0.0.1:{rpc_port}'\nrpc_secret = '{}'
[s3_api]\ns3_region = 'garage'\napi_bind_addr = '127.0.0.1:{port}'",
            "5".repeat(64)
        );
        let mut server = Command::new("garage");
        server.arg("-c").arg(sandbox.write("garage.toml", config)).arg("server").stderr(Stdio::null());
        let garage = Self { _server: Daemon(server.spawn().unwrap()) };
        let client = "garage -c garage.toml";
        eventually("Garage", || {
            sandbox.sh(&format!("{client} status >/dev/null 2>&1 && echo up || sleep 0.1")) == "up"
        });
        let (id, secret) = (format!("GK{}", "1".repeat(24)), "2".repeat(64));
        sandbox.sh(&format!(
            "{client} layout assign -z here -c 1G $({client} node id -q | cut -c-16); {client} layout apply --version 1
            {client} bucket create builds; {client} key import --yes {id} {secret}; {client} bucket allow --read --write builds --key {id}"
        ));
        sandbox.write(
            ".aws/credentials",
            format!("[default]\naws_access_key_id = {id}\naws_secret_access_key = {secret}"),
        );
        sandbox.write(".aws/config", format!("[default]\nendpoint_url = http://127.0.0.1:{port}"));
        // Whatever reads neither file must not go to Amazon.
        sandbox.env("https_proxy", "http://127.0.0.1:1");
        garage
    }

    pub fn open_uploads(&self, sandbox: &Sandbox) -> String {
        sandbox.sh("garage -c garage.toml bucket info builds | grep -i 'unfinished.*uploads:' | grep -o '[0-9]*' | sort -n | tail -n 1 || true")
    }
}
