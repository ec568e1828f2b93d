//! A real MinIO with the bucket `builds`, and a proxy before it that can misbehave.

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use serde_json::json;

use super::{Daemon, Reply, Request, Sandbox, Server, eventually, free_port, sh};

const KEY_ID: &str = "test-key-id";
const S3_SECRET: &str = "test-secret-key";
const HOUR: Duration = Duration::from_secs(3600);

pub struct Minio {
    port: u16,
    data: PathBuf,
    _server: Daemon,
}

impl Minio {
    /// It also takes a bucket in a host name below this.
    pub const DOMAIN: &str = "store.test";

    /// It becomes the sandbox's store.
    pub fn start(sandbox: &Sandbox) -> Self {
        let port = free_port();
        let data = sandbox.path("minio");
        let mut server = Command::new("minio");
        server.arg("server").arg(&data).args(["--quiet", "--address", &format!("127.0.0.1:{port}")]);
        server.envs([("MINIO_ROOT_USER", KEY_ID), ("MINIO_ROOT_PASSWORD", S3_SECRET)]).env("HOME", sandbox.root());
        server.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CI_CD", "on")]);
        server.env("MINIO_DOMAIN", Self::DOMAIN);
        let minio = Self { port, data, _server: Daemon(server.stderr(Stdio::null()).spawn().unwrap()) };
        let create = minio.bucket().create_bucket(&credentials()).sign(HOUR);
        eventually("MinIO", || sandbox.sh(&format!("curl -sfX PUT '{create}' && echo made || sleep 0.1")) == "made");
        minio.share_with(sandbox);
        minio
    }

    pub fn share_with(&self, sandbox: &Sandbox) {
        sandbox.env("AWS_ENDPOINT_URL", self.url()).env("AWS_ACCESS_KEY_ID", KEY_ID);
        sandbox.env("AWS_SECRET_ACCESS_KEY", S3_SECRET);
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn bucket(&self) -> Bucket {
        Bucket::new(self.url().parse().unwrap(), UrlStyle::Path, "builds", "us-east-1").unwrap()
    }

    pub fn download_url(&self, key: &str) -> String {
        self.bucket().get_object(Some(&credentials()), key).sign(HOUR).into()
    }

    pub fn upload_url(&self, key: &str) -> String {
        self.bucket().put_object(Some(&credentials()), key).sign(HOUR).into()
    }

    /// Lets anyone get the objects below this prefix, but not list them. Gives their address.
    pub fn open_to_everyone(&self, prefix: &str) -> String {
        let policy = json!({"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": format!("arn:aws:s3:::builds/{prefix}/*"),
        }]});
        let bucket = self.bucket();
        let credentials = credentials();
        let mut request = bucket.put_object(Some(&credentials), "");
        request.query_mut().insert("policy", "");
        sh(&self.data, &format!("curl -sSfX PUT -d '{policy}' '{}'", request.sign(HOUR)));
        format!("{}/builds/{prefix}", self.url())
    }

    pub fn keys(&self) -> Vec<String> {
        let found = sh(&self.data, "cd builds; find . -name xl.meta -printf '%h\\n' | cut -c3- | sort");
        found.lines().map(String::from).collect()
    }

    /// Uploads that were neither completed nor aborted.
    pub fn open_uploads(&self) -> usize {
        sh(&self.data, "find .minio.sys/multipart -name xl.meta 2>/dev/null || true").lines().count()
    }

    /// `meddle` gets each request, and a function that passes it on to MinIO.
    pub fn behind_proxy(
        &self,
        sandbox: &Sandbox,
        meddle: impl Fn(&Request, &dyn Fn() -> Reply) -> Reply + Send + Sync + 'static,
    ) -> Server {
        let port = self.port;
        let proxy = Server::start(move |request| meddle(request, &|| forward(request, port)));
        sandbox.env("AWS_ENDPOINT_URL", &proxy.url);
        proxy
    }
}

fn credentials() -> Credentials {
    Credentials::new(KEY_ID, S3_SECRET)
}

fn forward(request: &Request, port: u16) -> Reply {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    // In this version of HTTP, a reply ends with the connection.
    let head = request.head().replacen("HTTP/1.1", "HTTP/1.0", 1);
    stream.write_all(&[head.as_bytes(), &request.body].concat()).unwrap();
    let mut whole = Vec::new();
    stream.read_to_end(&mut whole).unwrap();
    let (head, body) = whole.split_at(memchr::memmem::find(&whole, b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8_lossy(head);
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    headers.fold(Reply::new(head[9..12].parse().unwrap(), body), |reply, (name, value)| reply.header(name, value))
}
