//! Where the keys for an S3 store come from. The store, and the services that give keys, are one stand-in.

use crate::support::*;

const OPTIONAL: &str = "sources: {s: {file: 's3://private/a', optional: true}}\nphases: [{run: 'echo \"<$(cat a)>\"'}]";

/// Its objects hold the id of the key that has asked for them.
fn store(sandbox: &Sandbox) -> Server {
    let server = Server::start(|request| {
        let asked = format!("{}{}", request.path, String::from_utf8_lossy(&request.body));
        let key = request.header("authorization").and_then(|header| header.split(['=', '/']).nth(1));
        let temporary = |action: &str, id: String| {
            let keys = format!(
                "<AccessKeyId>{id}</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>"
            );
            let keys = format!("<Credentials>{keys}<Expiration>2100-01-01T00:00:00Z</Expiration></Credentials>");
            Reply::new(200, format!("<{action}Response><{action}Result>{keys}</{action}Result></{action}Response>"))
        };
        match key {
            _ if asked.contains("WebIdentityToken=good") => {
                temporary("AssumeRoleWithWebIdentity", "ASIAOFTHEWEBIDENTITY".into())
            }
            Some(key) if asked.contains("Action=AssumeRole") => {
                temporary("AssumeRole", format!("ASIAOFTHEROLEOF{}", key.to_uppercase()))
            }
            _ if asked.ends_with("/security-credentials/machine") => Reply::json(&serde_json::json!({
                "Code": "Success", "AccessKeyId": "machine", "SecretAccessKey": "s", "Token": "t", "Expiration": "2100-01-01T00:00:00Z",
            })),
            _ if asked.starts_with("/latest/") => Reply::new(200, "machine"),
            Some(key) if key != "weak" => Reply::new(200, key),
            _ => Reply::new(403, "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"),
        }
    });
    sandbox.env("AWS_ENDPOINT_URL", &server.url).env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &server.url);
    sandbox.env("AWS_REGION", "eu-west-1");
    server
}

#[test]
fn keys_are_found_where_the_tools_of_aws_find_them() {
    let sandbox = Sandbox::on_host();
    let _store = store(&sandbox);
    let keys = |id: &str| format!("aws_access_key_id: {id}\r\naws_secret_access_key = secret\r\n");
    let file = format!("[default]\r\n{}[other]\r\n{}", keys("first"), keys("second"));
    sandbox.write(".aws/credentials", [b"\xef\xbb\xbf# \xc3\xdc\xd4\xbf\r\n", file.as_bytes()].concat());
    sandbox.write(
        ".aws/config",
        "[profile program]\ncredential_process = vault read\n[profile role]\nrole_arn = arn:aws:iam::123456789012:role/ci\nsource_profile = other",
    );
    sandbox.tool("vault", r#"echo '{"Version": 1, "AccessKeyId": "vault", "SecretAccessKey": "s"}'"#);
    for (profile, key) in [("", "first"), ("other", "second"), ("program", "vault"), ("role", "ASIAOFTHEROLEOFSECOND")]
    {
        sandbox.env("AWS_PROFILE", profile).run(OPTIONAL).passes().says(&format!("<{key}>"));
    }
    sandbox.env("AWS_ACCESS_KEY_ID", "variable").run(OPTIONAL).faults("source", "set both AWS_ACCESS_KEY_ID");
    sandbox.env("AWS_SECRET_ACCESS_KEY", "secret").run(OPTIONAL).passes().says("<variable>");
}

#[test]
fn a_source_of_keys_that_fails_is_named() {
    let sandbox = Sandbox::on_host();
    let _store = store(&sandbox);
    sandbox.write(".aws/config", "[default]\ncredential_process = vault");
    sandbox.tool("vault", "echo a-secret; exit 3");
    sandbox.run(OPTIONAL).faults("source", "credential process failed with status 3").never_says("a-secret");
    sandbox.write(".aws/config", "secret-without-a-section");
    sandbox.run(OPTIONAL).faults("source", "on line 1").never_says("secret-without");
    sandbox.write(".aws/config", "");
    sandbox.env("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/ci");
    sandbox.env("AWS_WEB_IDENTITY_TOKEN_FILE", sandbox.write("token", "expired-token").display());
    sandbox.run(OPTIONAL).faults("source", "cannot get the keys").never_says("expired-token");
    sandbox.write("token", "good");
    sandbox.run(OPTIONAL).passes().says("<ASIAOFTHEWEBIDENTITY>");
}

#[test]
fn a_refusal_is_never_taken_for_a_missing_object() {
    let sandbox = Sandbox::on_host();
    let _store = store(&sandbox);
    sandbox.run(OPTIONAL).faults("source", "no keys were found");
    sandbox.run(&OPTIONAL.replace("optional: true", "wait: 1h")).faults("source", "no keys were found");
    sandbox.env("AWS_ACCESS_KEY_ID", "weak").env("AWS_SECRET_ACCESS_KEY", "secret");
    sandbox.run(OPTIONAL).faults("source", "may list the bucket");
    sandbox.run("skip: [{exists: 's3://private/a'}]\nphases: [{run: ':'}]").passes().says("cannot be checked");
}

#[test]
fn the_metadata_service_is_asked_only_if_the_config_says_so() {
    let sandbox = Sandbox::on_host();
    let store = store(&sandbox);
    sandbox.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{}/latest/security-credentials/machine", store.url));
    sandbox.run(OPTIONAL).faults("source", "no keys were found");
    assert!(store.requests().iter().all(|request| request.path == "/private/a"));
    sandbox.config("s3: {metadata_service: true}").run(OPTIONAL).passes().says("<machine>");
    sandbox.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", "").run(OPTIONAL).passes().says("<machine>");
}

#[test]
fn a_cancel_ends_the_program_that_gives_the_keys() {
    let sandbox = Sandbox::on_host();
    let _store = store(&sandbox);
    let seconds = unique_seconds();
    sandbox.write(".aws/config", "[default]\ncredential_process = vault");
    sandbox.tool("vault", &format!("sleep {seconds}; true"));
    let run = sandbox.job(OPTIONAL).start("job.yml");
    eventually("the program", || sleepers(&seconds) == 1);
    run.signal(nix::sys::signal::Signal::SIGTERM);
    run.finish().exits(130);
    eventually("its end", || sleepers(&seconds) == 0);
}

#[test]
fn a_web_page_in_the_place_of_a_store_says_nothing_about_an_object() {
    let sandbox = Sandbox::on_host();
    for status in [200, 404] {
        let server = Server::start(move |_| Reply::new(status, "<html>").header("content-type", "text/html"));
        sandbox.env("AWS_ENDPOINT_URL", &server.url).run(OPTIONAL).faults("source", "is this an S3 store?");
        sandbox.run("skip: [{exists: 's3://private/a'}]\nphases: [{run: ':'}]").passes().says("cannot be checked");
    }
}
