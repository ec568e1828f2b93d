//! AWS's settings and keys. reqsign knows where they are; this gives it jobrun's files, network and programs.

use std::{process::Stdio, sync::LazyLock, time::Duration};

use bytes::Bytes;
use regex::Regex;
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider, ProcessCredentialProvider,
    RequestSigner, SharedConfig,
};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, FileRead, HttpSend, ProvideCredential, SignRequest, SigningCredential,
    StaticEnv,
};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqwest::Url;
use tokio::{sync::Mutex, time::timeout};

use super::Settings;
use crate::base::{Environment, processes::GroupGuard, retrying, show_duration, text::root_cause};

/// AWS's command takes `key: value` too.
static KEY_WITH_COLON: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^([ \t]*\w+)[ \t]*:(\s)").unwrap());

/// What the variables and the profile say about reaching a store.
#[derive(Debug, Default)]
pub struct Profile {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub bucket_in_host: Option<bool>,
    pub ca_bundle: Option<String>,
    /// For the service that gives a role's keys.
    sts_endpoint: Option<String>,
}

impl Profile {
    pub async fn read(environment: &Environment) -> Result<Self, String> {
        let context = local_context(environment);
        let read = async |config: SharedConfig| {
            config.load(&context).await.map_err(|error| format!("in ~/.aws/config or ~/.aws/credentials: {error}"))
        };
        let profile = read(SharedConfig::new()).await?;
        // reqsign reads `[services NAME]` only as it reads the sections of a file of keys.
        let file = environment.get("AWS_CONFIG_FILE").unwrap_or("~/.aws/config".into());
        let section = format!("services {}", profile.get("services").unwrap_or_default());
        let services = read(SharedConfig::new().with_credentials_file(file).with_profile(section)).await?;
        let setting = |variable, key| environment.get(variable).or(profile.get(key).map(str::to_owned));
        let ignores_endpoints = setting("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let endpoint = |service: &str| {
            let variables = [&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()), "AWS_ENDPOINT_URL"];
            let in_blocks = [&services, &profile].map(|section| nested(section.get(service), "endpoint_url"));
            let all = variables.map(|name| environment.get(name)).into_iter().chain(in_blocks);
            let mut all = all.chain([profile.get("endpoint_url").map(str::to_owned)]).flatten();
            if ignores_endpoints { None } else { all.next() }
        };
        let style = nested(profile.get("s3"), "addressing_style").filter(|style| style != "auto");
        Ok(Self {
            region: profile.region().map(str::to_owned),
            endpoint: endpoint("s3"),
            sts_endpoint: endpoint("sts"),
            bucket_in_host: style.map(|style| style == "virtual"),
            ca_bundle: setting("AWS_CA_BUNDLE", "ca_bundle"),
        })
    }
}

/// A setting in an indented block.
fn nested(block: Option<&str>, key: &str) -> Option<String> {
    let mut settings = block?.lines().filter_map(|line| line.split_once('='));
    settings.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned())
}

pub struct Keys {
    context: Context,
    provider: DefaultCredentialProvider,
    idle: Duration,
    /// Absent for a public bucket.
    current: Mutex<Option<Credential>>,
}

impl Keys {
    pub async fn find(
        environment: &Environment,
        profile: &Profile,
        settings: Settings,
        http: reqwest::Client,
        idle: Duration,
    ) -> Result<Self, String> {
        if environment.get("AWS_ACCESS_KEY_ID").is_some() != environment.get("AWS_SECRET_ACCESS_KEY").is_some() {
            return Err("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither".into());
        }
        let mut provider = DefaultCredentialProvider::builder();
        if !settings.metadata_service {
            provider = provider.no_imds().no_ecs();
        }
        let sts_endpoint = profile.sts_endpoint.as_ref().and_then(|endpoint| endpoint.parse().ok());
        let context = local_context(environment).with_http_send(Network { http, sts_endpoint });
        let mut keys = Self { context, provider: provider.build(), idle, current: Mutex::default() };
        keys.current = keys.fetch().await?.into();
        Ok(keys)
    }

    async fn fetch(&self) -> Result<Option<Credential>, String> {
        let context = &self.context;
        let fetch_once = || async {
            if let Some(found) = self.provider.provide_credential(context).await? {
                return Ok(Some(found));
            }
            // The chain passes over a source that is named but fails. Asked alone, each says why.
            match AssumeRoleWithWebIdentityCredentialProvider::default().provide_credential(context).await? {
                None => ProcessCredentialProvider::default().provide_credential(context).await,
                found => Ok(found),
            }
        };
        let limit = self.idle * 3;
        let fetched = timeout(limit, retrying(self.idle, reqsign_core::Error::is_retryable, fetch_once)).await;
        let fetched = fetched.map_err(|_| format!("no keys came in {}", show_duration(limit)))?;
        fetched.map_err(|error| format!("cannot get the keys: {error}"))
    }

    pub async fn are_there(&self) -> bool {
        self.current.lock().await.is_some()
    }

    /// Keys that are about to expire are renewed first.
    pub async fn sign(&self, request: &mut http::request::Parts, region: &str) -> Result<(), String> {
        let mut current = self.current.lock().await;
        if current.as_ref().is_some_and(|keys| !keys.is_valid()) {
            *current = Some(self.fetch().await?.ok_or("the keys have expired")?);
        }
        let signer = RequestSigner::new("s3", region);
        let signed = signer.sign_request(&self.context, request, current.as_ref(), None).await;
        signed.map_err(|error| format!("cannot sign the request: {error}"))
    }
}

fn local_context(environment: &Environment) -> Context {
    let names = environment.variables.keys().filter_map(|name| name.to_str());
    let mut variables = StaticEnv { home_dir: environment.home_directory.clone(), ..StaticEnv::default() };
    variables.envs.extend(environment.get("AWS_DEFAULT_PROFILE").map(|name| ("AWS_PROFILE".into(), name)));
    variables.envs.extend(names.filter_map(|name| Some((name.to_owned(), environment.get(name)?))));
    let machine = Machine(environment.clone());
    let context = Context::new().with_env(variables).with_crypto(RustCryptoProvider::new());
    context.with_file_read(machine.clone()).with_command_execute(machine)
}

fn failure(error: impl ToString) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(error.to_string())
}

#[derive(Clone)]
struct Machine(Environment);

/// The environment has secrets.
impl std::fmt::Debug for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Machine")
    }
}

impl FileRead for Machine {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        let content = tokio::fs::read(self.0.absolute(path)).await;
        let content = content.map_err(|error| failure(format!("{path}: {error}")))?;
        // Only a comment can be in another encoding, and reqsign would refuse the whole file for it.
        Ok(KEY_WITH_COLON.replace_all(&String::from_utf8_lossy(&content), "$1 =$2").as_bytes().to_vec())
    }
}

impl CommandExecute for Machine {
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> reqsign_core::Result<CommandOutput> {
        let mut command = tokio::process::Command::from(self.0.command(program));
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let unable = |error| failure(format!("cannot run {program}: {error}"));
        let child = command.spawn().map_err(unable)?;
        let mut group = GroupGuard(child.id());
        let output = child.wait_with_output().await.map_err(unable)?;
        group.0 = None;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

#[derive(Debug)]
struct Network {
    http: reqwest::Client,
    sts_endpoint: Option<Url>,
}

impl HttpSend for Network {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let mut request = reqwest::Request::try_from(request).map_err(failure)?;
        // For a profile's `role_arn`, reqsign asks Amazon even if an endpoint is set.
        let is_amazons = |host: &str| host.starts_with("sts.") && host.contains(".amazonaws.com");
        if let Some(endpoint) = self.sts_endpoint.as_ref().filter(|_| request.url().host_str().is_some_and(is_amazons))
        {
            let query = request.url().query().map(str::to_owned);
            *request.url_mut() = endpoint.clone();
            request.url_mut().set_query(query.as_deref());
        }
        let broken = |error: reqwest::Error| failure(root_cause(&error.without_url())).set_retryable(true);
        let response = self.http.execute(request).await.map_err(broken)?;
        let mut reply = http::Response::new(Bytes::new());
        *reply.status_mut() = response.status();
        *reply.headers_mut() = response.headers().clone();
        *reply.body_mut() = response.bytes().await.map_err(broken)?;
        Ok(reply)
    }
}
