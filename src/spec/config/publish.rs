//! Where runs are published.

use std::path::PathBuf;

use reqwest::Url;

use crate::{
    base::{Invalid, http, raw},
    lang::{
        docker_flags::without_dots,
        yaml::{FromNode, Located, Node},
    },
    store::{published::PAGE, s3},
};

#[derive(Debug, Clone)]
pub struct PublishConfig {
    /// A prefix in an S3 store, or a directory. It does not end in `/`.
    pub to: String,
    /// Where a browser finds the same files.
    url: Option<Url>,
}

impl PublishConfig {
    /// The address of a run's page.
    pub fn link(&self, run: &str) -> Option<String> {
        Some(format!("{}/{run}/{PAGE}", self.url()?))
    }

    /// It does not end in `/`.
    pub fn url(&self) -> Option<&str> {
        Some(self.url.as_ref()?.as_str().trim_end_matches('/'))
    }

    /// None for a bucket.
    pub fn directory(&self) -> Option<PathBuf> {
        (!s3::is_url(&self.to)).then(|| without_dots(&raw::on_disk(&self.to)))
    }
}

impl FromNode for PublishConfig {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["to", "url"])?;
        Ok(Self { to: place(fields.required("to")?)?, url: fields.optional("url")?.map(url).transpose()? })
    }
}

fn place(Located { value, span }: Located<String>) -> Result<String, Invalid> {
    let trimmed = value.trim_end_matches('/');
    if s3::is_url(&value) {
        s3::Prefix::check(trimmed).map_err(|why| span.error(why))?;
        return Ok(trimmed.to_owned());
    }
    if trimmed.is_empty() || value.contains("://") {
        return Err(span
            .error("runs go to s3://BUCKET/PATH, or to a directory")
            .help("a web address belongs in `url`"));
    }
    let directory = span.document.origin.beside(trimmed);
    let directory = std::path::absolute(directory.path()).map_err(|error| span.error(error.to_string()))?;
    Ok(raw::os_to_text(directory))
}

fn url(Located { value, span }: Located<String>) -> Result<Url, Invalid> {
    let url = Url::parse(&value).ok().filter(|_| http::is_url(&value));
    let url = url.ok_or_else(|| span.error("this is not a URL that starts with http:// or https://"))?;
    if http::login_prefix(&value).is_some() || url.query().is_some() || url.fragment().is_some() {
        // Without its place, since that would show the login.
        return Err(Invalid::new("publish.url goes into every link, so it can have no login, `?` or `#`"));
    }
    Ok(url)
}
