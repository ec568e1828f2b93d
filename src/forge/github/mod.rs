//! What GitHub knows about a pull request. Each fact is asked for once, and only when it is needed.

pub mod activity;
mod api;
mod poller;
mod status;

use std::{collections::HashMap, fmt::Debug, time::Duration};

use api::Api;
pub use api::{Cause, GitHub, RequestError};
pub use poller::{Extent, Poller};
use serde::Deserialize;
pub use status::{CommitStatus, PostedStatus, Starter, State};
use tokio::sync::OnceCell;

use crate::{
    base::Repo,
    model::{Changed, Fault},
};

/// How many commits `pr.base_commits` has at most.
const BASE_COMMITS: usize = 5;

/// GitHub lists no more files than this for two commits.
const MAX_COMPARED_FILES: usize = 300;

/// The rate limit.
#[derive(Deserialize)]
pub struct Allowance {
    pub limit: u64,
    pub remaining: u64,
    #[serde(skip)]
    pub has_token: bool,
}

pub async fn allowance(github: &GitHub) -> Result<Allowance, RequestError> {
    #[derive(Deserialize)]
    struct Reply {
        resources: Resources,
    }
    #[derive(Deserialize)]
    struct Resources {
        core: Allowance,
    }
    // A person is waiting to hear how things are now.
    let api = Api::below("", &GitHub { retry_limit: Duration::ZERO, ..github.clone() });
    Ok(Allowance { has_token: api.token.is_some(), ..api.get::<Reply>("rate_limit").await?.resources.core })
}

#[derive(Debug, Deserialize)]
pub struct Pull {
    pub title: String,
    pub body: Option<String>,
    pub user: Option<User>,
    pub head: Branch,
    pub base: Branch,
    #[serde(default)]
    pub labels: Vec<Label>,
    changed_files: Option<usize>,
}

#[derive(Debug, Deserialize)]
pub struct Branch {
    #[serde(rename = "ref")]
    pub name: String,
    pub sha: String,
}

#[derive(Debug, Deserialize)]
pub struct User {
    pub login: String,
}

#[derive(Debug, Deserialize)]
pub struct Label {
    pub name: String,
}

#[derive(Debug, Deserialize)]
pub struct Review {
    user: Option<User>,
    state: String,
    commit_id: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Comment {
    pub user: Option<User>,
    pub body: Option<String>,
}

#[derive(Debug, Deserialize)]
struct IssueEvent {
    event: String,
    actor: Option<User>,
    label: Option<Label>,
}

#[derive(Deserialize)]
struct File {
    filename: String,
    previous_filename: Option<String>,
}

fn paths_of(files: Vec<File>) -> Vec<String> {
    files.into_iter().flat_map(|file| [Some(file.filename), file.previous_filename]).flatten().collect()
}

/// A reviewer whose last review is an approval, and the commit that it was for.
pub struct Approval<'a> {
    pub login: &'a str,
    pub commit: Option<&'a str>,
}

/// A failure is remembered too, so that an outage is waited for once.
type Fact<T> = OnceCell<Result<T, Fault>>;

async fn once<T>(fact: &Fact<T>, fetch: impl Future<Output = Result<T, Fault>>) -> Result<&T, Fault> {
    fact.get_or_init(|| fetch).await.as_ref().map_err(Fault::clone)
}

pub struct PullRequest {
    api: Api,
    number: u64,
    pull: Fact<Pull>,
    reviews: Fact<Vec<Review>>,
    comments: Fact<Vec<Comment>>,
    events: Fact<Vec<IssueEvent>>,
    changed: Fact<Changed>,
    base_commits: Fact<Vec<String>>,
}

impl PullRequest {
    pub fn new(github: &GitHub, repo: &Repo, number: u64) -> Self {
        Self {
            api: Api::new(repo, github),
            number,
            pull: Fact::new(),
            reviews: Fact::new(),
            comments: Fact::new(),
            events: Fact::new(),
            changed: Fact::new(),
            base_commits: Fact::new(),
        }
    }

    pub async fn pull(&self) -> Result<&Pull, Fault> {
        once(&self.pull, async { Ok(self.api.get(&format!("pulls/{}", self.number)).await?) }).await
    }

    pub async fn comments(&self) -> Result<&[Comment], Fault> {
        Ok(once(&self.comments, self.api.list(&format!("issues/{}/comments", self.number))).await?)
    }

    /// A comment leaves an approval standing; a dismissal or a request for changes does not.
    pub async fn approvals(&self) -> Result<Vec<Approval<'_>>, Fault> {
        let mut stances = indexmap::IndexMap::new();
        for review in once(&self.reviews, self.api.list(&format!("pulls/{}/reviews", self.number))).await? {
            if let Some(user) = &review.user
                && !["COMMENTED", "PENDING"].contains(&review.state.to_uppercase().as_str())
            {
                stances.insert(user.login.as_str(), review);
            }
        }
        let approved = stances.into_iter().filter(|(_, review)| review.state.eq_ignore_ascii_case("APPROVED"));
        Ok(approved.map(|(login, review)| Approval { login, commit: review.commit_id.as_deref() }).collect())
    }

    /// Who set each label last, by the label's name in lower case.
    pub async fn labellers(&self) -> Result<HashMap<String, Option<&str>>, Fault> {
        let events = once(&self.events, self.api.list(&format!("issues/{}/events", self.number))).await?;
        let labelled = events.iter().filter(|event| event.event == "labeled").filter_map(|event| {
            Some((event.label.as_ref()?.name.to_lowercase(), event.actor.as_ref().map(|actor| actor.login.as_str())))
        });
        Ok(labelled.collect())
    }

    pub async fn changed(&self) -> Result<&Changed, Fault> {
        once(&self.changed, async {
            let files: Vec<File> = self.api.list(&format!("pulls/{}/files", self.number)).await?;
            let complete = files.len() < 3000 || self.pull().await?.changed_files == Some(files.len());
            Ok(Changed { paths: paths_of(files), complete })
        })
        .await
    }

    /// The files of the pull request as it was at an earlier commit.
    pub async fn changed_at(&self, commit: &str) -> Result<Changed, Fault> {
        #[derive(Deserialize)]
        struct Comparison {
            #[serde(default)]
            files: Vec<File>,
        }
        let base = &self.pull().await?.base.sha;
        let Comparison { files } = self.api.get(&format!("compare/{base}...{commit}?per_page=1")).await?;
        Ok(Changed { complete: files.len() < MAX_COMPARED_FILES, paths: paths_of(files) })
    }

    /// The merge base and the commits before it, newest first.
    pub async fn base_commits(&self, head: &str) -> Result<&[String], Fault> {
        #[derive(Deserialize)]
        struct Commit {
            sha: String,
        }
        #[derive(Deserialize)]
        struct Comparison {
            merge_base_commit: Commit,
        }
        let fetch = async {
            let base = &self.pull().await?.base.sha;
            let comparison: Comparison = self.api.get(&format!("compare/{base}...{head}?per_page=1")).await?;
            let merge_base = comparison.merge_base_commit.sha;
            let commits: Vec<Commit> =
                self.api.get(&format!("commits?sha={merge_base}&per_page={BASE_COMMITS}")).await?;
            Ok(commits.into_iter().take(BASE_COMMITS).map(|commit| commit.sha).collect())
        };
        Ok(once(&self.base_commits, fetch).await?)
    }
}
