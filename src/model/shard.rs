//! The value of `--shard`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::FromText;

/// One of several runs that divide a job's lists among them. It is written as `K/N`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Shard {
    /// From 1 to `count`.
    pub number: usize,
    pub count: usize,
}

impl Shard {
    pub const MAX_COUNT: usize = 256;
}

impl FromText for Shard {
    fn from_text(text: &str) -> Result<Self, String> {
        let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let Some((number, count)) = text.split_once('/').filter(|(k, n)| is_number(k) && is_number(n)) else {
            return Err("write it as K/N, such as 1/4 for the first of four shards".into());
        };
        let Ok(count @ 1..=Self::MAX_COUNT) = count.parse() else {
            return Err(format!("there can be from 1 to {} shards", Self::MAX_COUNT));
        };
        match number.parse() {
            Ok(number) if (1..=count).contains(&number) => Ok(Self { number, count }),
            _ => Err(format!("the shards are numbered from 1 to {count}")),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::from_text(&text)
    }
}
