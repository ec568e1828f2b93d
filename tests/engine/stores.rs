//! The same exports and sources on each kind of S3 store.
//!
//! Garage is real. A vendor's store is a real MinIO, which checks the signatures, behind a proxy that gives the vendor's documented replies.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

const FOR_PULL_REQUEST: &str = "job.yml --repo a/b --pr 7";

/// It replaces two objects, so the first is copied and has a condition.
fn builder(text: &str, directory: &str) -> String {
    let export = |name| format!("{{paths: built, to: 's3://builds/{directory}/{name}'}}");
    format!("exports: {{a: {}, b: {}}}\nphases: [{{run: 'echo {text} >built'}}]", export("构建 a+b"), export("b"))
}

fn reader(directory: &str) -> String {
    let source = format!("{{archive: 's3://builds/{directory}/构建 a+b', optional: true}}");
    format!("sources: {{s: {source}}}\nphases: [{{run: 'echo \"<$(cat built)>\"'}}]")
}

/// Gives the run of the pull request that has exported.
fn all_that_a_store_is_for(sandbox: &Sandbox) -> Ran {
    sandbox.run(&reader("main")).passes().says("not found, and optional");
    for text in ["first", "second"] {
        sandbox.run(&builder(text, "main")).passes().never_says("warning");
        sandbox.run(&reader("main")).passes().says(&format!("<{text}>"));
    }
    sandbox.run("skip: [{exists: 's3://builds/main/b'}]\nphases: [{run: ':'}]").ends("skipped", 0, "exists");
    sandbox.job(&builder("fork", "main")).jobrun(FOR_PULL_REQUEST).faults("export", "may not replace");
    sandbox.job(&builder("earlier", "pr")).jobrun(FOR_PULL_REQUEST).passes();
    let exported = sandbox.job(&builder("fork", "pr")).jobrun(FOR_PULL_REQUEST);
    sandbox.job(&reader("pr")).jobrun(FOR_PULL_REQUEST).passes().says("<fork>");
    sandbox.jobrun("job.yml").passes().says("<>");
    exported.passes();
    exported
}

#[test]
fn garage() {
    let sandbox = Sandbox::on_host();
    let garage = Garage::start(&sandbox);
    all_that_a_store_is_for(&sandbox);
    let large = "exports: {e: {paths: ., to: 's3://builds/big'}}\nphases: [{run: 'head -c 20M /dev/urandom >big; sha256sum big >sum'}]";
    sandbox.run(large).passes();
    sandbox.run("sources: {s: {archive: 's3://builds/big'}}\nphases: [{run: sha256sum -c sum}]").passes();
    assert!(["", "0"].contains(&&*garage.open_uploads(&sandbox)));
}

#[derive(Clone, Copy, Default)]
struct Vendor {
    /// Its answer to a bucket in the path.
    refuses_path: Option<(u16, &'static str)>,
    server: &'static str,
    /// Of its XML.
    namespace: &'static str,
    metadata_prefix: &'static str,
    /// The status with which it refuses a conditional write.
    refuses_conditions: Option<u16>,
    ignores_copies: bool,
}

fn refusal(status: u16, code: &str) -> Reply {
    Reply::new(
        status,
        format!("<?xml version=\"1.0\"?>\n<Error>\n  <Code>{code}</Code>\n  <Message>No.</Message>\n</Error>"),
    )
}

impl Vendor {
    /// The endpoint is a name that only the proxy knows.
    fn serve(self, sandbox: &Sandbox, minio: &Minio) -> Server {
        let proxy = minio.behind_proxy(sandbox, move |request, pass_on| {
            let has_condition = ["if-match", "if-none-match"].iter().any(|name| request.header(name).is_some());
            let reply = match (self.refuses_path, self.refuses_conditions) {
                (Some((status, code)), _) if request.header("host") == Some(Minio::DOMAIN) => refusal(status, code),
                (_, Some(status)) if has_condition && request.method == "POST" => refusal(status, "NotImplemented"),
                _ if self.ignores_copies && request.header("x-amz-copy-source").is_some() => {
                    Reply::new(200, "").header("etag", "\"0\"")
                }
                _ => pass_on(),
            };
            let head = |line: &str| line.replace("x-amz-meta-", self.metadata_prefix).replace("Server:", "Via:");
            let body = |text: &str| text.replace(r#" xmlns="http://s3.amazonaws.com/doc/2006-03-01/""#, self.namespace);
            reply.edited(head, body).header("server", self.server)
        });
        sandbox.env("AWS_ENDPOINT_URL", format!("http://{}", Minio::DOMAIN)).env("http_proxy", &proxy.url);
        proxy
    }

    fn check(self) {
        let sandbox = Sandbox::on_host();
        let minio = Minio::start(&sandbox);
        let _proxy = self.serve(&sandbox, &minio);
        let exported = all_that_a_store_is_for(&sandbox);
        assert_eq!(
            exported.stdout.contains("has no conditional writes"),
            self.refuses_conditions.is_some(),
            "{exported}"
        );
        eventually("the cleanup", || minio.open_uploads() == 0);
    }
}

const OSS: Vendor = Vendor {
    refuses_path: Some((403, "SecondLevelDomainForbidden")),
    server: "AliyunOSS",
    namespace: r#" xmlns="http://doc.oss-cn-hangzhou.aliyuncs.com""#,
    metadata_prefix: "x-oss-meta-",
    refuses_conditions: Some(400),
    ignores_copies: false,
};

#[test]
fn aliyun_oss() {
    OSS.check();
}

#[test]
fn tencent_cos() {
    let refuses_path = Some((403, "PathStyleDomainForbidden"));
    Vendor { refuses_path, server: "tencent-cos", metadata_prefix: "x-cos-meta-", ..Vendor::default() }.check();
}

#[test]
fn huawei_obs() {
    let refuses_path = Some((404, "NoSuchKey"));
    Vendor { refuses_path, server: "OBS", metadata_prefix: "x-obs-meta-", refuses_conditions: Some(501), ..OSS }
        .check();
}

#[test]
fn baidu_bos() {
    Vendor { server: "BceBos", metadata_prefix: "x-bce-meta-", ..Vendor::default() }.check();
}

#[test]
fn google_cloud_storage() {
    Vendor { refuses_path: None, server: "UploadServer", metadata_prefix: "x-goog-meta-", ignores_copies: true, ..OSS }
        .check();
}

#[test]
fn the_config_or_the_profile_may_say_where_the_bucket_goes() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    let _proxy = Vendor { refuses_path: Some((400, "AnUnknownCode")), ..OSS }.serve(&sandbox, &minio);
    sandbox.run(&builder("x", "main")).faults("export", "AnUnknownCode");
    sandbox.config("s3: {bucket_in_host: true}").run(&builder("x", "main")).passes().never_says("warning");
    sandbox.write(".aws/config", "[default]\ns3 =\n    addressing_style = virtual\n");
    sandbox.config("").run(&reader("main")).passes().says("<x>");
}

#[test]
fn a_store_that_cannot_take_an_export_stops_the_job_before_its_first_phase() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    let job = |to: &str| {
        format!("exports: {{e: {{paths: ., to: '{to}'}}}}\nphases: [{{each: [a], run: touch $BOX/ran; exit 1}}]")
    };
    sandbox.run(&job("s3://other/e")).faults("export", "NoSuchBucket");
    sandbox
        .env("AWS_SECRET_ACCESS_KEY", "the-wrong-secret")
        .run(&job("s3://builds/e"))
        .faults("export", "SignatureDoesNotMatch");
    assert!(!sandbox.path("ran").exists());
    sandbox.jobrun("job.yml --item a").ends("failed", 1, "");
    minio.share_with(&sandbox);
    sandbox.jobrun("job.yml").ends("failed", 1, "");
    assert_eq!((minio.keys().len(), minio.open_uploads()), (0, 0));
}

#[test]
fn keys_that_may_only_write_can_export() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    let _proxy = minio.behind_proxy(&sandbox, |request, pass_on| match request.method.as_str() {
        "PUT" | "POST" => pass_on(),
        _ => refusal(403, "AccessDenied"),
    });
    sandbox.run(&builder("x", "main")).passes().never_says("warning");
    assert_eq!((minio.keys().len(), sandbox.sh("ls home/work")), (2, String::new()));
}

#[test]
fn a_store_may_send_blanks_while_it_joins_the_parts() {
    let sandbox = Sandbox::on_host();
    let minio = Minio::start(&sandbox);
    let is_first = AtomicBool::new(true);
    let _proxy = minio.behind_proxy(&sandbox, move |request, pass_on| {
        let blanks = " ".repeat(500);
        match request.method.as_str() {
            "POST" if request.body.is_empty() => pass_on(),
            // The blanks end, and nothing was done.
            "POST" if is_first.swap(false, SeqCst) => Reply::new(200, blanks),
            "POST" => pass_on().edited(str::to_owned, |text| format!("{blanks}{text}")).paced(100),
            // So the reply alone tells.
            "HEAD" | "GET" => refusal(403, "AccessDenied"),
            _ => pass_on(),
        }
    });
    sandbox.config("limits: {idle: 2s}").job("exports: {e: {paths: ., to: 's3://builds/e'}}\nphases: [{run: touch x}]");
    sandbox.jobrun("job.yml").faults("export", "ended before it had joined the parts");
    sandbox.jobrun("job.yml").passes();
    assert_eq!(minio.keys(), ["e"]);
}

#[test]
fn a_stores_own_authority_is_trusted_as_the_tools_of_aws_are_told_to() {
    let sandbox = Sandbox::on_host();
    let tls = Engine::shared().path("tls").display().to_string();
    let port = free_port();
    sandbox.write("www/builds/a", "over TLS");
    let serve = format!("s_server -quiet -WWW -accept 127.0.0.1:{port} -cert {tls}/server.pem -key {tls}/key.pem");
    let _server = Daemon(sandbox.program("openssl".as_ref(), &serve).current_dir(sandbox.path("www")).spawn().unwrap());
    eventually("the server", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    sandbox.config("limits: {idle: 2s}").env("AWS_ENDPOINT_URL", format!("https://127.0.0.1:{port}"));
    let job = "sources: {s: {file: 's3://builds/a'}}\nphases: [{run: cat a}]";
    sandbox.run(job).faults("source", "UnknownIssuer");
    sandbox.write(".aws/config", format!("[default]\nca_bundle = {tls}/ca.pem"));
    sandbox.run(job).passes().says("over TLS");
    sandbox.env("AWS_CA_BUNDLE", "job.yml").run(job).faults("source", "job.yml has no certificate");
}
