//! A place for published files: a directory, a prefix in an S3 store, or a web server, which can only be read.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use reqwest::Response;
use tokio::time::timeout;

use crate::{
    base::{
        blocking, files,
        http::{self, Proxy, ProxySettings},
        raw, retrying, show_duration, show_size,
    },
    store::s3::{self, Access, Prefix},
};

/// Of one file that is read. A suite of 100,000 items has a result of about 60 MB.
const MAX_BYTES: usize = 256 << 20;

pub struct Site {
    kind: Kind,
    idle: Duration,
}

enum Kind {
    Directory { top: PathBuf, umask: u32 },
    Bucket(Box<Prefix>),
    Web { url: String, client: reqwest::Client },
}

impl Site {
    pub async fn open(location: &str, access: Access<'_>) -> Result<Self, String> {
        let Access { environment, idle, .. } = access;
        let kind = if s3::is_url(location) {
            Kind::Bucket(Prefix::open(location, access).await.map_err(|error| error.to_string())?.into())
        } else if http::is_url(location) {
            let client = http::client(idle, &ProxySettings::new(&Proxy::Environment, environment))?;
            Kind::Web { url: location.to_owned(), client }
        } else {
            Kind::Directory { top: environment.absolute(raw::on_disk(location)), umask: environment.umask }
        };
        Ok(Self { kind, idle })
    }

    /// A reader sees the whole file, or none.
    pub async fn put(&self, name: &str, body: Bytes) -> Result<(), String> {
        match &self.kind {
            Kind::Directory { top, umask } => {
                let (top, name, umask) = (top.clone(), PathBuf::from(name), *umask);
                self.on_disk(move || write_below(&top, &name, &body, umask)).await
            }
            Kind::Bucket(prefix) => prefix.put(name, content_type(name), body).await.map_err(|error| error.to_string()),
            Kind::Web { .. } => Err("nothing can be written to a web server".into()),
        }
    }

    /// None if there is no such file.
    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        let body = match &self.kind {
            Kind::Directory { top, .. } => {
                let path = top.join(name);
                self.on_disk(move || unless_missing(read_start(&path))).await?
            }
            Kind::Bucket(prefix) => self.download(|| prefix.download(name)).await?,
            Kind::Web { url, client } => {
                let ask = || async {
                    let sent = client.get(format!("{url}/{name}")).send().await;
                    s3::answer_or_refusal(sent.map_err(|error| self.broken(error))?).await
                };
                self.download(ask).await?
            }
        };
        if body.as_ref().is_some_and(|body| body.len() > MAX_BYTES) {
            return Err(format!("{name} is larger than the limit of {}", show_size(MAX_BYTES as u64)));
        }
        Ok(body)
    }

    /// The first names in a directory, in the order of their bytes.
    pub async fn list(&self, directory: &str, count: usize) -> Result<Vec<String>, String> {
        match &self.kind {
            Kind::Directory { top, .. } => {
                let path = top.join(directory);
                let listed = self.on_disk(move || unless_missing(names_in(&path))).await?;
                Ok(listed.into_iter().flatten().take(count).collect())
            }
            Kind::Bucket(prefix) => prefix.list(directory, count).await.map_err(|error| error.to_string()),
            Kind::Web { .. } => Err("a web server cannot be listed".into()),
        }
    }

    /// A network disk may never answer.
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let silent = |_| format!("the disk did not answer for {} (limits.idle)", show_duration(self.idle));
        timeout(self.idle, blocking(work)).await.map_err(silent)?.map_err(|error| error.to_string())
    }

    async fn download<F>(&self, ask: impl Fn() -> F + Sync) -> Result<Option<Vec<u8>>, String>
    where
        F: Future<Output = Result<Response, s3::Error>> + Send,
    {
        let download_once = || async { self.read_start_of(ask().await?).await };
        match retrying(self.idle, s3::Error::is_transient, download_once).await {
            Ok(body) => Ok(Some(body)),
            Err(s3::Error::Refused(refusal)) if refusal.is_missing_key() => Ok(None),
            Err(error) => Err(error.to_string()),
        }
    }

    async fn read_start_of(&self, mut response: Response) -> Result<Vec<u8>, s3::Error> {
        let silent = |_| s3::Error::Connection("the reply did not go on".into());
        let mut body = Vec::new();
        while body.len() <= MAX_BYTES {
            match timeout(self.idle, response.chunk()).await.map_err(silent)?.map_err(|error| self.broken(error))? {
                Some(chunk) => body.extend(chunk),
                None => break,
            }
        }
        Ok(body)
    }

    fn broken(&self, error: reqwest::Error) -> s3::Error {
        s3::Error::Connection(http::describe(error, self.idle))
    }
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit_once('.') {
        Some((_, "html")) => "text/html; charset=utf-8",
        Some((_, "json")) => "application/json",
        _ => "text/plain; charset=utf-8",
    }
}

/// `top` itself is never made. It may be a disk that is not mounted, and no link would lead to the files then.
fn write_below(top: &Path, name: &Path, body: &[u8], umask: u32) -> io::Result<()> {
    let mut directory = top.to_owned();
    for part in name.parent().into_iter().flatten() {
        directory.push(part);
        match fs::create_dir(&directory) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => made.and_then(|()| open_up(&directory, umask))?,
        }
    }
    files::write_atomically_with_mode(&top.join(name), body, 0o666 & !umask)
}

/// Lets the caller's umask decide who else may add files. The directory keeps the set-group-id bit that it has inherited.
fn open_up(directory: &Path, umask: u32) -> io::Result<()> {
    let mode = directory.metadata()?.permissions().mode();
    fs::set_permissions(directory, Permissions::from_mode(mode & 0o7000 | 0o777 & !umask))
}

fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut body)?;
    Ok(body)
}

fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(directory)?.map(|entry| Ok(raw::os_to_text(entry?.file_name())));
    let mut names: Vec<String> = names.collect::<io::Result<_>>()?;
    names.sort();
    Ok(names)
}

fn unless_missing<T>(found: io::Result<T>) -> io::Result<Option<T>> {
    match found {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}
