//! Asks GitHub the same questions again and again. An answer that has not changed costs nothing of the rate limit.

use std::{any::Any, collections::HashMap, rc::Rc, time::Duration};

use jiff::Timestamp;
use reqwest::Url;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::api::{Api, Cause, GitHub, MAX_PAGES, RequestError};
use crate::base::Repo;

/// That of a user's token.
const USUAL_HOURLY_LIMIT: u32 = 5000;
/// How long an answer is kept after it was last asked for.
const KEEP_ANSWERS: Duration = Duration::from_secs(6 * 3600);

/// How much of a list is read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Extent {
    FirstPage,
    Whole,
}

pub struct Listed<T> {
    pub items: Vec<T>,
    pub extent: Extent,
}

#[derive(Clone)]
struct Answer {
    etag: Option<String>,
    /// What the body was read into.
    value: Rc<dyn Any>,
    next_page: Option<Url>,
    last_used: Instant,
}

pub struct Poller {
    api: Api,
    answers: HashMap<Url, Answer>,
    /// How many of its requests have counted against the rate limit, in the hour that ends at `reset_time`.
    cost: u32,
    reset_time: Timestamp,
    hourly_limit: u32,
    /// False once GitHub has refused them, so that they are not asked for again.
    pub(super) may_read_annotations: bool,
}

impl Poller {
    pub fn new(github: &GitHub, repo: &Repo) -> Self {
        Self {
            api: Api::new(repo, github),
            answers: HashMap::new(),
            cost: 0,
            reset_time: Timestamp::MIN,
            hourly_limit: USUAL_HOURLY_LIMIT,
            may_read_annotations: true,
        }
    }

    /// Of the token's limit, in GitHub's current hour.
    pub fn share_used(&self) -> f64 {
        f64::from(self.cost) / f64::from(self.hourly_limit.max(1))
    }

    pub fn begin_poll(&mut self) {
        if Timestamp::now() >= self.reset_time {
            (self.cost, self.reset_time) = (0, Timestamp::now() + Duration::from_secs(3600));
        }
        self.api.forget_outage();
        self.answers.retain(|_, answer| answer.last_used.elapsed() < KEEP_ANSWERS);
    }

    pub(super) async fn get<T: DeserializeOwned + Clone + 'static>(&mut self, path: &str) -> Result<T, RequestError> {
        Ok(self.page(self.api.url(path)?).await?.0)
    }

    /// `items_of` takes the items out of a page.
    pub(super) async fn list<P: DeserializeOwned + Clone + 'static, T>(
        &mut self,
        path: &str,
        extent: Extent,
        items_of: impl Fn(P) -> Vec<T>,
    ) -> Result<Listed<T>, RequestError> {
        let mut url = self.api.url(path)?;
        url.query_pairs_mut().append_pair("per_page", "100");
        let pages = if extent == Extent::Whole { MAX_PAGES } else { 1 };
        let mut items = Vec::new();
        for _ in 0..pages {
            let (page, next_page) = self.page(url).await?;
            items.extend(items_of(page));
            let Some(next_page) = next_page else { return Ok(Listed { items, extent: Extent::Whole }) };
            url = next_page;
        }
        Ok(Listed { items, extent: Extent::FirstPage })
    }

    /// Reads the end of a file that never changes, once. A file that cannot be had counts as empty.
    pub(super) async fn end_of_file<T: Clone + 'static>(
        &mut self,
        path: &str,
        may_come_later: bool,
        read: impl Fn(&str) -> T,
    ) -> Result<T, RequestError> {
        let url = self.api.url(path)?;
        if let Some(answer) = self.answers.get_mut(&url)
            && let Some(value) = answer.value.downcast_ref::<T>()
        {
            answer.last_used = Instant::now();
            return Ok(value.clone());
        }
        self.cost += 1;
        let text = match self.api.get_end(&url).await {
            Ok(text) => text,
            // A rate limit holds for every request.
            Err(error @ RequestError { cause: Cause::Passing { retry_after }, .. }) if !retry_after.is_zero() => {
                return Err(error);
            }
            Err(error) => {
                tracing::debug!("{}", error.fault);
                // Files come from another host. A firewall may block that one alone.
                self.api.forget_outage();
                if may_come_later {
                    return Ok(read(""));
                }
                String::new()
            }
        };
        let value = read(&text);
        let answer = Answer { etag: None, value: Rc::new(value.clone()), next_page: None, last_used: Instant::now() };
        self.answers.insert(url, answer);
        Ok(value)
    }

    /// Also gives the address of the next page.
    async fn page<T: DeserializeOwned + Clone + 'static>(
        &mut self,
        url: Url,
    ) -> Result<(T, Option<Url>), RequestError> {
        let known = self.answers.get(&url).filter(|answer| answer.value.is::<T>()).cloned();
        let etag = known.as_ref().and_then(|answer| answer.etag.as_deref());
        let reply = self.api.get_if_changed(&url, etag).await.inspect_err(|_| self.cost += 1)?;
        self.hourly_limit = reply.hourly_limit().unwrap_or(self.hourly_limit);
        // A later time is that of the next hour, which begins here with the next poll.
        self.reset_time =
            self.reset_time.min(reply.reset_time().filter(|time| *time > Timestamp::now()).unwrap_or(Timestamp::MAX));
        let last_used = Instant::now();
        let answer = match known {
            Some(known) if reply.is_unchanged() => Answer { last_used, ..known },
            _ => {
                self.cost += 1;
                let value = Rc::new(reply.decode::<T>()?);
                Answer { etag: reply.etag().map(str::to_owned), value, next_page: reply.next_page()?, last_used }
            }
        };
        let value = answer.value.downcast_ref::<T>().expect("it was read into this type").clone();
        let next_page = answer.next_page.clone();
        self.answers.insert(url, answer);
        Ok((value, next_page))
    }
}
