//! Pulls from a real registry, and the logins for them.

use base64::{Engine as _, engine::general_purpose as b64};
use serde_json::{Value, json};

use crate::support::{
    registry::{PASSWORD, login},
    *,
};

#[test]
fn pull_policies_and_logins_in_dockers_order() {
    let sandbox = Sandbox::new();
    let registry = Registry::start(&sandbox);
    let host = registry.host.clone();
    sandbox
        .config(&format!("rewrite: {{vendor.example/: '{host}/'}}\nlimits: {{idle: 8s}}"))
        .env("JOBRUN_LOG", "trace");
    sandbox.tool(
        "docker-credential-good",
        &format!(r#"[ "$1 $(cat)" = "get {host}" ] && echo '{{"Username": "ci", "Secret": "{PASSWORD}"}}'"#),
    );
    sandbox.tool("docker-credential-empty", "echo credentials not found in native keychain; exit 1");
    sandbox.tool("docker-credential-hung", "exec sleep 600");
    let pull = |policy: &str, config: Value| {
        sandbox.write(".docker/config.json", config.to_string());
        let ran = sandbox.run(&format!(
            "container: {{image: vendor.example/team/image, pull: {policy}}}\nphases: [{{run: cat /unique}}]"
        ));
        ran.never_says(PASSWORD);
        ran
    };
    pull("never", login(&host)).faults("image", "`pull` is never");
    pull("missing", json!({})).faults("image", "no basic auth credentials");
    pull("missing", login(&format!("https://{host}/v2/"))).passes().says("image: layer ");
    pull("missing", json!({})).passes().never_says("pulling");
    pull("always", json!({"credsStore": "good"})).passes().says("pulling");
    pull("always", json!({"credsStore": "empty", "credHelpers": {&host: "good"}})).passes();
    pull("always", json!({"credsStore": "empty", "auths": login(&host)["auths"]}))
        .faults("image", "no basic auth")
        .never_says("warning");
    pull("always", json!({"credsStore": "hung"}))
        .faults("image", "no basic auth")
        .says("docker-credential-hung gave no login");
    sandbox.env("DOCKER_AUTH_CONFIG", login(&host));
    pull("always", json!({"credsStore": "empty"})).passes();
    sandbox.jobrun(&format!("job.yml --image {host}/team/image:other")).faults("image", "manifest");
}

#[test]
fn an_identity_token_is_sent_as_one() {
    let sandbox = Sandbox::new();
    let proxy = EngineProxy::start(&sandbox, |request| {
        request.path.contains("/images/create").then(|| Reply::new(404, r#"{"message": "manifest unknown"}"#))
    });
    sandbox.tool("docker-credential-cloud", r#"echo '{"Username": "<token>", "Secret": "t0ken"}'"#);
    sandbox.write(".docker/config.json", r#"{"credsStore": "cloud"}"#);
    sandbox.run("container: 127.0.0.1:1/x\nphases: [{run: 'true'}]").faults("image", "manifest unknown");
    let pull = proxy.requests().into_iter().find(|request| request.path.contains("/images/create")).unwrap();
    let sent: Value =
        serde_json::from_slice(&b64::URL_SAFE.decode(pull.header("x-registry-auth").unwrap()).unwrap()).unwrap();
    assert_eq!((&sent["identitytoken"], &sent["username"]), (&json!("t0ken"), &Value::Null));
    assert!(pull.path.contains("tag=latest"), "{}", pull.path);
}
