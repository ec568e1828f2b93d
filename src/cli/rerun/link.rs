//! The link to a published run.

use crate::{
    base::{Environment, Invalid, http},
    spec::config::Config,
    store::{
        home::is_run_id,
        published::{self, PublishedRun, Site},
        s3::Access,
    },
};

pub struct Link {
    pub run: String,
    /// The run's directory: a web address, a prefix in an S3 store, or a path.
    directory: String,
}

impl Link {
    /// None if the text can only be a run's id. Any file of the run will do, as a browser shows its address.
    pub fn parse(text: &str) -> Result<Option<Self>, Invalid> {
        if !text.contains('/') {
            return Ok(None);
        }
        let path = if http::is_url(text) { text.split(['?', '#']).next().unwrap_or(text) } else { text };
        let path = path.trim().trim_start_matches("file://").trim_end_matches('/');
        let link_to = |directory: &str| {
            let run = directory.rsplit('/').next().filter(|name| is_run_id(name))?;
            Some(Self { run: run.to_owned(), directory: directory.to_owned() })
        };
        let link = link_to(path).or_else(|| link_to(path.rsplit_once('/')?.0));
        link.map(Some).ok_or_else(|| {
            let error = Invalid::new(format!("{} is not the link to a published run", http::shown(text)));
            error.help("such a link ends in /RUN/index.html")
        })
    }

    /// Without a login.
    pub fn shown(&self) -> String {
        format!("{}/{}", http::shown(&self.directory), published::PAGE)
    }

    pub async fn read(&self, config: &Config, environment: &Environment) -> Result<PublishedRun, Invalid> {
        let reading = async {
            let access = Access { environment, settings: config.s3, idle: config.limits.idle };
            let json = Site::open(&self.directory, access).await?.get(published::RUN).await?;
            let run = PublishedRun::from_json(&json.ok_or("there is no run; it may have expired")?)?;
            if run.result.run != self.run {
                return Err(format!("it has the run {}", run.result.run));
            }
            Ok(run)
        };
        reading.await.map_err(|why: String| {
            let error = Invalid::new(format!("cannot read {}: {why}", self.shown()));
            match http::is_url(&self.directory) {
                true => error.help(format!("if it needs a login, give s3://BUCKET/PATH/{} or its directory", self.run)),
                false => error,
            }
        })
    }
}
