//! The `filters` of a list or a prune. jobrun applies those itself that the engine would apply to other names.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use serde_json::Value;

use super::message::{Refusal, Request};

#[derive(Default)]
pub struct Filters(BTreeMap<String, Vec<String>>);

/// What a prune may remove.
pub struct PruneFilter {
    with_labels: Vec<String>,
    without_labels: Vec<String>,
    until: Option<Timestamp>,
}

/// It matches any name if there is no pattern.
pub struct NameFilter(Vec<Result<Regex, String>>);

impl Filters {
    /// Clients send the values of a filter as a list, or as the keys of an object.
    pub fn of(request: &Request) -> Result<Self, Refusal> {
        let text = request.parameter("filters");
        if text.is_empty() {
            return Ok(Self::default());
        }
        let invalid = |error| Refusal::bad(format!("invalid filter: {error}"));
        let given: Option<BTreeMap<String, Value>> = serde_json::from_str(&text).map_err(invalid)?;
        let values = |values: Value| match values {
            Value::Object(set) => Ok(set.keys().cloned().collect()),
            list => serde_json::from_value(list).map_err(invalid),
        };
        let filters = given.into_iter().flatten().map(|(name, given)| Ok((name, values(given)?)));
        filters.collect::<Result<_, _>>().map(Self)
    }

    pub fn take(&mut self, name: &str) -> Vec<String> {
        self.0.remove(name).unwrap_or_default()
    }

    /// None if it is not given.
    pub fn take_flag(&mut self, name: &str) -> Option<bool> {
        self.take(name).first().map(|value| ["true", "1"].contains(&value.as_str()))
    }

    pub fn take_names(&mut self) -> NameFilter {
        NameFilter(self.take("name").into_iter().map(|text| Regex::new(&text).map_err(|_| text)).collect())
    }

    pub fn values_mut(&mut self, name: &str) -> &mut [String] {
        self.0.get_mut(name).map(Vec::as_mut_slice).unwrap_or_default()
    }

    pub fn put_into(&self, request: Request) -> Request {
        request.with("filters", &serde_json::json!(self.0).to_string())
    }

    /// A filter that is not known here is refused, since passing over it would remove too much.
    pub fn for_prune(mut self) -> Result<PruneFilter, Refusal> {
        let until = self.take("until").first().map(|text| moment(text).ok_or(format!("until={text}"))).transpose();
        let until = until.map_err(|filter| Refusal::bad(format!("invalid filter '{filter}'")))?;
        let filter = PruneFilter { with_labels: self.take("label"), without_labels: self.take("label!"), until };
        match self.0.keys().next() {
            Some(name) => Err(Refusal::bad(format!("invalid filter '{name}'"))),
            None => Ok(filter),
        }
    }
}

/// A time ago, seconds since 1970, or a date with or without a time and a zone.
fn moment(text: &str) -> Option<Timestamp> {
    let ago = || Timestamp::now().checked_sub(text.parse::<SignedDuration>().ok()?).ok();
    let seconds = || Timestamp::from_second(text.split('.').next()?.parse().ok()?).ok();
    let local = || {
        Some(
            text.parse::<jiff::civil::DateTime>()
                .ok()?
                .to_zoned_datetime(jiff::tz::TimeZone::system())
                .ok()?
                .timestamp(),
        )
    };
    ago().or_else(seconds).or_else(|| text.parse().ok()).or_else(local)
}

/// When a listed thing was made. The engine gives seconds for some kinds, and text for others.
pub fn creation_of(thing: &Value) -> Timestamp {
    let created = thing.get("Created").unwrap_or(&thing["CreatedAt"]);
    let from_seconds = created.as_i64().and_then(|seconds| Timestamp::from_second(seconds).ok());
    from_seconds.or_else(|| created.as_str()?.parse().ok()).unwrap_or(Timestamp::MAX)
}

impl PruneFilter {
    pub fn admits(&self, thing: &Value) -> bool {
        let has = |label: &String| match label.split_once('=') {
            Some((name, value)) => thing["Labels"][name] == value,
            None => thing["Labels"].get(label).is_some(),
        };
        let is_spared = !self.without_labels.is_empty() && self.without_labels.iter().all(has);
        self.with_labels.iter().all(has) && !is_spared && self.until.is_none_or(|until| creation_of(thing) <= until)
    }
}

impl NameFilter {
    /// The engine tries a container's name with and without its slash.
    pub fn matches(&self, name: &str) -> bool {
        let is_match = |pattern: &Result<Regex, String>| match pattern {
            Ok(regex) => regex.is_match(name) || regex.is_match(name.trim_start_matches('/')),
            Err(text) => text == name,
        };
        self.0.is_empty() || self.0.iter().any(is_match)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn filters(given: Value) -> Filters {
        Filters::of(&Request::get(&[]).with("filters", &given.to_string())).unwrap()
    }

    #[test]
    fn a_prune_keeps_what_its_filters_rule_out() {
        let thing = json!({"Labels": {"a": "1"}, "Created": Timestamp::now().as_second() - 7200});
        let admits = |given| filters(given).for_prune().unwrap().admits(&thing);
        for given in [json!({}), json!({"label": ["a=1"]}), json!({"label!": {"b": true}}), json!({"until": ["1h30m"]})]
        {
            assert!(admits(given.clone()), "{given}");
        }
        for until in ["2.5h", "1700000000.5", "2020-01-01", "2020-01-01T10:00:00", "2020-01-01T10:00:00+02:00"] {
            assert!(!admits(json!({"until": [until]})), "{until}");
        }
        assert!(!admits(json!({"label": ["a=2"]})) && !admits(json!({"label!": ["a"]})));
        assert!(
            filters(json!({"until": ["soon"]})).for_prune().is_err()
                && filters(json!({"x": ["y"]})).for_prune().is_err()
        );
    }
}
