//! Runs `docker build` with BuildKit, or `podman build`, on the job's engine.

use std::{
    ffi::OsString,
    fs, io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::symlink},
    },
    path::Path,
    process::Stdio,
    time::Duration,
};

use futures::StreamExt;
use indexmap::IndexMap;
use sha2::{Digest, Sha256};
use tokio::net::unix::pipe;
use tokio_util::io::ReaderStream;

use super::recipe::Recipe;
use crate::{
    base::{Environment, raw, retrying},
    engine::{ClientConfig, Engine, image::BUILD_LABEL},
    model::Tail,
    run::{CommandLine, Fallback, Supervised},
    runner::context::Context,
    shell::Mark,
};

const STEP_FAILED: &str = "did not complete successfully: ";

const NO_BUILDKIT: &str = "cannot connect to the engine's BuildKit";

/// What the two commands say when their connection to the engine fails.
const CONNECTION_TROUBLE: [&str; 9] = [
    "code = unavailable",
    "error reading from server",
    "error during connect",
    "connection reset",
    "cannot connect to",
    "unable to upgrade",
    "bad gateway",
    "service unavailable",
    "unexpected eof",
];

pub struct Builder<'a> {
    pub engine: &'a Engine,
    pub client: &'a ClientConfig,
    pub context: &'a Context,
    pub arguments: IndexMap<String, String>,
    /// For the steps, if not the engine's default.
    pub network: Option<&'static str>,
    /// Podman can be told so. BuildKit cannot, but by now the engine has the images that the Dockerfile names.
    pub may_pull: bool,
}

pub struct Build<'a> {
    pub recipe: &'a Recipe,
    pub tag: &'a str,
    pub target: Option<&'a str>,
    /// Whether the builder's output goes into the log.
    pub is_shown: bool,
}

/// Why a build failed, in the builder's words.
pub struct BuildError(pub String);

impl BuildError {
    /// What follows the step that it quotes. A step's command may have any words.
    pub fn cause(&self) -> &str {
        let ends_of_quotes = [STEP_FAILED, "]: ", "\": "].map(|end| self.0.rfind(end).map_or(0, |at| at + end.len()));
        &self.0[ends_of_quotes.into_iter().max().unwrap_or_default()..]
    }

    pub fn is_connection_trouble(&self) -> bool {
        let cause = self.cause().to_lowercase();
        CONNECTION_TROUBLE.iter().any(|words| cause.contains(words))
    }

    /// Whether the engine could not run a step at all.
    pub fn is_step_without_exit_code(&self) -> bool {
        self.0.contains(STEP_FAILED) && !self.cause().starts_with("exit code")
    }
}

impl Builder<'_> {
    fn program(&self) -> &'static str {
        if self.engine.is_podman { "podman" } else { "docker" }
    }

    pub fn what_to_install(&self) -> &'static str {
        if self.engine.is_podman {
            "`container.build` needs the podman command, 4.8 or later, where jobrun runs"
        } else {
            "`container.build` needs the docker command with its buildx plugin where jobrun runs \
             (the package docker-buildx-plugin or docker-buildx)"
        }
    }

    pub async fn build(&self, build: &Build<'_>) -> Result<(), BuildError> {
        let may_pass = |error: &BuildError| error.is_connection_trouble() && !self.engine.gone.is_cancelled();
        let build_once = || async {
            let failure =
                self.run(build).await.unwrap_or_else(|error| Some(format!("cannot run {}: {error}", self.program())));
            failure.map_or(Ok(()), |why| Err(BuildError(why)))
        };
        retrying(self.engine.idle_timeout, may_pass, build_once).await
    }

    /// Gives the builder's error, if it fails. The command ends when this is dropped or jobrun dies, and the engine then stops the build.
    async fn run(&self, build: &Build<'_>) -> io::Result<Option<String>> {
        let directory = tempfile::tempdir_in(&self.context.scratch)?;
        let command = self.command(build, &directory.path().canonicalize()?)?;
        let (reader, writer) = io::pipe()?;
        let streams = [Stdio::null(), writer.try_clone()?.into(), writer.into()];
        let fallback = Fallback { mark: Mark::random(), loss: self.context.loss.clone() };
        let process = Supervised::start(command, streams, fallback, &self.context.environment).await?;
        let mut tail = Tail::default();
        let reading = async {
            let mut chunks = ReaderStream::new(pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?);
            let mut output = self.context.events.output();
            while let Some(chunk) = chunks.next().await.transpose()? {
                if starts_own_buildkit(&chunk) {
                    process.end(Duration::ZERO).await;
                    tail.push(format!("\nERROR: {NO_BUILDKIT}").as_bytes());
                    break;
                }
                tail.push(&chunk);
                if build.is_shown {
                    output.wait_for_room().await;
                    output.write(&chunk);
                }
            }
            output.finish();
            io::Result::Ok(())
        };
        let ending = async {
            let code = process.exit_code().await;
            // A shared ssh connection may outlast the command, and keep the pipe open.
            process.end(Duration::ZERO).await;
            Ok(code)
        };
        let ((), code) = tokio::try_join!(reading, ending)?;
        Ok((code != Some(0)).then(|| last_error(&tail.lines())))
    }

    /// `directory` is this build's own.
    fn command(&self, build: &Build, directory: &Path) -> io::Result<CommandLine> {
        let dockerfile = directory.join("Dockerfile");
        let ignore_file = directory.join("Dockerfile.dockerignore");
        let mut ignored = build.recipe.ignored.clone();
        let mut context = build.recipe.context.clone();
        let mut words: Vec<OsString> = vec![self.program().into()];
        let environment = if self.engine.is_podman {
            // Podman sends a Dockerfile from elsewhere as a part of the context, under its whole path.
            let inside = dockerfile.strip_prefix("/").unwrap_or(&dockerfile);
            let added = inside.ancestors().filter(|path| context.join(path).symlink_metadata().is_err());
            ignored.extend([b"\n", added.last().unwrap_or(inside).as_os_str().as_bytes()].concat());
            let proxies = self.client.proxy_variables(&self.engine.endpoint.address);
            words.extend(self.podman_words(&proxies).into_iter().map(OsString::from));
            words.extend(["--ignorefile".into(), ignore_file.clone().into()]);
            self.context
                .environment
                .clone()
                .with_variables(proxies.into_iter().map(|(name, value)| (name, Some(value))))
        } else {
            words.extend(["build", "--progress=plain"].map(OsString::from));
            // From a client with a known id and a context of a known name, BuildKit does not fetch a file again
            // that has the same size and time as before. That is right only for the very same files.
            fs::write(directory.join(".buildNodeID"), hex::encode(Sha256::digest(&build.recipe.version)))?;
            context = directory.join("context");
            symlink(&build.recipe.context, &context)?;
            self.docker_environment(directory)
        };
        fs::write(&dockerfile, &build.recipe.dockerfile.0)?;
        fs::write(&ignore_file, ignored)?;
        let flags = self.arguments.iter().map(|(name, value)| format!("--build-arg={name}={value}"));
        let flags = flags
            .chain(build.target.map(|target| format!("--target={target}")))
            .chain(self.network.map(|network| format!("--network={network}")))
            .chain([format!("--tag={}", build.tag)]);
        words.extend(flags.map(OsString::from));
        words.extend(["--file".into(), dockerfile.into(), context.into()]);
        Ok(CommandLine {
            words,
            variables: environment.variables.iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
            umask: environment.umask,
            has_own_session: true,
            mark: None,
            wants_pid_namespace: false,
        })
    }

    /// A proxy's address may have a password, so it is named here and given in the environment.
    fn podman_words(&self, proxies: &[(String, String)]) -> Vec<String> {
        let mut words = vec![format!("--url={}", self.engine.endpoint.address)];
        words.extend(["build", "--format=docker", "--layers", "--force-rm"].map(String::from));
        words.push(format!("--layer-label={BUILD_LABEL}=1"));
        words.extend((!self.may_pull).then(|| "--pull=never".into()));
        words.extend(proxies.iter().map(|(name, _)| format!("--build-arg={name}")));
        words
    }

    fn docker_environment(&self, directory: &Path) -> Environment {
        let endpoint = &self.engine.endpoint;
        let path = |path: &Path| Some(raw::os_to_text(path));
        let text = |text: &str| Some(text.to_owned());
        let settings = [
            ("DOCKER_HOST", text(&endpoint.address)),
            ("DOCKER_CONTEXT", None),
            ("DOCKER_CONFIG", path(&crate::engine::client_directory(&self.context.environment))),
            ("DOCKER_TLS", None),
            ("DOCKER_TLS_VERIFY", endpoint.tls.as_ref().and_then(|_| text("1"))),
            ("DOCKER_CERT_PATH", endpoint.tls.as_ref().and_then(|tls| path(&tls.directory))),
            // Without this, the command may take the old builder, which drops a heredoc without a word.
            ("DOCKER_BUILDKIT", text("1")),
            // The image is for this engine, whichever builder and platform the user has chosen for other work.
            ("BUILDX_BUILDER", None),
            ("DOCKER_DEFAULT_PLATFORM", None),
            ("BUILDX_CONFIG", path(directory)),
            // They would give each build another id.
            ("BUILDX_NO_DEFAULT_ATTESTATIONS", text("1")),
            // git must not run in a source, whose `.git/config` could name commands.
            ("BUILDX_GIT_INFO", text("0")),
            ("BUILDX_GIT_LABELS", None),
        ];
        self.context.environment.clone().with_variables(settings.map(|(name, value)| (name.to_owned(), value)))
    }
}

/// If buildx cannot reach the engine's BuildKit, it says this, and goes on to pull one and start it in a container.
fn starts_own_buildkit(output: &[u8]) -> bool {
    let mut lines = output.split(|&byte| byte == b'\n');
    lines.any(|line| line.starts_with(b"#0 building with ") && line.ends_with(b" docker-container driver"))
}

fn last_error(lines: &[String]) -> String {
    let error = lines.iter().rev().find_map(|line| line.strip_prefix("ERROR: ").or(line.strip_prefix("Error: ")));
    let why = error.or(lines.last().map(String::as_str)).unwrap_or("the builder ended without a word");
    why.trim_start_matches("failed to build: ").trim_start_matches("failed to solve: ").to_owned()
}
