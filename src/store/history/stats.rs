//! Adds up the runs of all users in a span of time. Rows are streamed, so memory does not grow with their number.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row, named_params};

use super::{History, HistoryError, card_time::CardLease};
use crate::model::{CardStats, FlakyTest, HoldStats, LostCardTime, Period, RunnerStats, SlowTest, Stats, WaitStats};

const PERIODS: i64 = 56;
/// How many of the flakiest and of the slowest tests are given.
const MAX_TESTS: u32 = 20;
/// A run that started this long before the span may still hold cards in it, in milliseconds.
const LONGEST_RUN: i64 = 2 * 24 * 3600 * 1000;
/// A job is wanted if it has one of the names in the JSON list `:jobs`, or if that is empty.
const IS_WANTED: &str = "(:jobs = '[]' OR job IN (SELECT value FROM json_each(:jobs)))";
/// A run that another machine has published has no home.
const IS_OWN: &str = "home != ''";

/// In milliseconds since 1970.
#[derive(Clone, Copy)]
struct Span {
    since: i64,
    until: i64,
}

impl Span {
    fn period_length(self) -> i64 {
        (self.until - self.since) / PERIODS + 1
    }

    fn period_of(self, moment: i64) -> usize {
        ((moment - self.since) / self.period_length()).clamp(0, PERIODS - 1) as usize
    }

    /// The periods that a stretch of time touches, each with its seconds of that.
    fn split(self, began: i64, ended: i64) -> impl Iterator<Item = (usize, f64)> {
        (self.period_of(began)..=self.period_of(ended)).map(move |index| {
            let start = self.since + index as i64 * self.period_length();
            let end = self.until.min(start + self.period_length());
            (index, (ended.min(end) - began.max(start)).max(0) as f64 / 1000.0)
        })
    }

    fn empty_periods(self) -> Vec<Period> {
        let period = |index| Period {
            start: Timestamp::from_millisecond(self.since + index * self.period_length()).unwrap_or(Timestamp::MAX),
            runs: 0,
            failed: 0,
            faults: 0,
            held_seconds: 0.0,
            unused_seconds: 0.0,
            wait_seconds: 0.0,
        };
        (0..PERIODS).map(period).collect()
    }
}

struct StatsQuery<'a> {
    history: &'a History,
    /// As a JSON list.
    jobs: String,
    span: Span,
}

impl History {
    /// `jobs` is empty for all. The span begins no earlier than their first run, since nothing is known of the time before.
    pub fn stats(&mut self, jobs: &[String], since: Timestamp, until: Timestamp) -> Result<Stats, HistoryError> {
        let jobs = serde_json::json!(jobs).to_string();
        let since = self.first_start(&jobs)?.filter(|first| (since..until).contains(first)).unwrap_or(since);
        let span = Span { since: since.as_millisecond(), until: until.as_millisecond() };
        self.catch_up_on_attempts(span.since - LONGEST_RUN)?;
        let survey = StatsQuery { history: self, jobs, span };
        let mut stats = Stats {
            since,
            until,
            runs: 0,
            statuses: BTreeMap::new(),
            runners: survey.runners()?,
            cards: Vec::new(),
            waits: survey.waits()?,
            holds: Vec::new(),
            flaky: survey.flaky()?,
            slowest: survey.slowest()?,
            lost: LostCardTime::default(),
            periods: span.empty_periods(),
        };
        survey.add_runs(&mut stats)?;
        survey.add_cards(&mut stats)?;
        Ok(stats)
    }

    /// `jobs` is a JSON list.
    fn first_start(&self, jobs: &str) -> rusqlite::Result<Option<Timestamp>> {
        let sql = format!("SELECT started FROM runs WHERE {IS_OWN} AND {IS_WANTED} ORDER BY started LIMIT 1");
        let first = self.connection.query_row(&sql, named_params! {":jobs": jobs}, |row| row.get(0)).optional()?;
        Ok(first.and_then(|first| Timestamp::from_millisecond(first).ok()))
    }
}

fn count(row: &Row, column: &str) -> rusqlite::Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}

fn lease_in(row: &Row) -> rusqlite::Result<CardLease> {
    let (card, began, ended, assigned, used, scripts, failures, faults) = row.try_into()?;
    Ok(CardLease { card, began, ended, assigned, used, scripts, failures, faults })
}

impl StatsQuery<'_> {
    /// `sql` may use `:jobs` and `:since`.
    fn each_row(&self, sql: &str, mut take: impl FnMut(&Row) -> rusqlite::Result<()>) -> rusqlite::Result<()> {
        let mut query = self.history.connection.prepare(sql)?;
        let mut rows = query.query(named_params! {":jobs": self.jobs, ":since": self.span.since})?;
        while let Some(row) = rows.next()? {
            take(row)?;
        }
        Ok(())
    }

    fn list<T>(&self, sql: &str, read: impl Fn(&Row) -> rusqlite::Result<T>) -> rusqlite::Result<Vec<T>> {
        let mut all = Vec::new();
        self.each_row(sql, |row| read(row).map(|one| all.push(one)))?;
        Ok(all)
    }

    fn add_runs(&self, stats: &mut Stats) -> rusqlite::Result<()> {
        let sql = format!(
            "SELECT started, status, waited, lost_to_hangs, lost_to_retries FROM runs WHERE started >= :since AND {IS_OWN} AND {IS_WANTED}"
        );
        self.each_row(&sql, |row| {
            let (started, status, waited, hangs, retries): (i64, String, Option<f64>, f64, f64) = row.try_into()?;
            let period = &mut stats.periods[self.span.period_of(started)];
            period.runs += 1;
            period.failed += u64::from(status == "failed" || status == "timed_out");
            period.faults += u64::from(status == "fault");
            period.wait_seconds += waited.unwrap_or_default();
            stats.runs += 1;
            *stats.statuses.entry(status).or_default() += 1;
            stats.lost.hangs += hangs;
            stats.lost.retries += retries;
            Ok(())
        })
    }

    fn add_cards(&self, stats: &mut Stats) -> rusqlite::Result<()> {
        let sql = format!(
            "SELECT card, began, ended, assigned, used, scripts, failures, faults, job FROM runs CROSS JOIN leases ON run = number
             WHERE started >= :since - {LONGEST_RUN} AND ended >= :since AND {IS_OWN} AND {IS_WANTED}"
        );
        let mut cards: HashMap<String, CardStats> = HashMap::new();
        let mut holds: HashMap<String, HoldStats> = HashMap::new();
        self.each_row(&sql, |row| {
            let CardLease { card: name, began, ended, assigned, used, scripts, failures, faults } = lease_in(row)?;
            let hold = holds.entry(row.get("job")?).or_default();
            let card = cards.entry(name).or_default();
            card.held_by_period.resize(stats.periods.len(), 0.0);
            card.scripts += u64::from(scripts);
            card.failures += u64::from(failures);
            card.faults += u64::from(faults);
            for (index, seconds) in self.span.split(began, ended) {
                let unused = seconds * (1.0 - used.unwrap_or(assigned));
                card.held_seconds += seconds;
                card.held_by_period[index] += seconds * 1000.0 / self.span.period_length() as f64;
                if let Some(share) = used {
                    *card.used_seconds.get_or_insert_default() += seconds * share;
                }
                stats.periods[index].held_seconds += seconds;
                stats.periods[index].unused_seconds += unused;
                stats.lost.unused += unused;
                hold.held_seconds += seconds;
                hold.unused_seconds += unused;
            }
            Ok(())
        })?;
        stats.holds = holds.into_iter().map(|(job, sums)| HoldStats { job, ..sums }).collect();
        stats.holds.sort_by(|a, b| b.unused_seconds.total_cmp(&a.unused_seconds).then(a.job.cmp(&b.job)));
        let whole = (self.span.until - self.span.since).max(1) as f64 / 1000.0;
        let with_shares = |(card, sums): (String, CardStats)| CardStats {
            card,
            held_share: sums.held_seconds / whole,
            used_share: sums.used_seconds.map(|seconds| seconds / whole),
            failure_rate: (sums.scripts > 0).then(|| sums.failures as f64 / sums.scripts as f64),
            ..sums
        };
        stats.cards = cards.into_iter().map(with_shares).collect();
        stats.sort_cards();
        Ok(())
    }

    /// Those that had a run.
    fn runners(&self) -> rusqlite::Result<Vec<RunnerStats>> {
        let sql = format!(
            "SELECT runner, count(*) AS runs, sum(is_fault) AS faults, total(ended - max(began, :since)) / 1000 AS seconds
             FROM runs CROSS JOIN attempts ON run = number
             WHERE started >= :since - {LONGEST_RUN} AND ended >= :since AND runner IS NOT NULL AND {IS_OWN} AND {IS_WANTED}
             GROUP BY runner ORDER BY runner"
        );
        self.list(&sql, |row| {
            Ok(RunnerStats {
                runner: row.get("runner")?,
                runs: count(row, "runs")?,
                faults: count(row, "faults")?,
                seconds: row.get("seconds")?,
                ..RunnerStats::default()
            })
        })
    }

    fn waits(&self) -> rusqlite::Result<Vec<WaitStats>> {
        let sql = format!(
            "SELECT job, user, count(*) AS runs, sum(waited) AS total, avg(waited) AS mean, max(waited) AS longest FROM runs
             WHERE started >= :since AND waited IS NOT NULL AND {IS_OWN} AND {IS_WANTED} GROUP BY job, user ORDER BY total DESC"
        );
        self.list(&sql, |row| {
            Ok(WaitStats {
                job: row.get("job")?,
                user: row.get("user")?,
                runs: count(row, "runs")?,
                total_seconds: row.get("total")?,
                mean_seconds: row.get("mean")?,
                longest_seconds: row.get("longest")?,
            })
        })
    }

    /// One pull request alone cannot put a test on this list.
    fn flaky(&self) -> rusqlite::Result<Vec<FlakyTest>> {
        let sql = format!(
            "SELECT job, nullif(phase, '') AS phase, name, count(*) AS flakes FROM runs CROSS JOIN failures ON run = number
             WHERE started >= :since AND is_flaky AND {IS_OWN} AND {IS_WANTED} GROUP BY job, failures.phase, name
             HAVING count(pr) < count(*) OR count(DISTINCT pr) > 1 ORDER BY flakes DESC, name LIMIT {MAX_TESTS}"
        );
        self.list(&sql, |row| {
            Ok(FlakyTest {
                job: row.get("job")?,
                phase: row.get("phase")?,
                name: row.get("name")?,
                flakes: count(row, "flakes")?,
            })
        })
    }

    fn slowest(&self) -> rusqlite::Result<Vec<SlowTest>> {
        let sql = format!(
            "SELECT job, phase, name, max(seconds) AS seconds, cards FROM items
             WHERE last_run >= :since AND {IS_WANTED} GROUP BY job, phase, name ORDER BY 4 DESC LIMIT {MAX_TESTS}"
        );
        self.list(&sql, |row| {
            Ok(SlowTest {
                job: row.get("job")?,
                phase: row.get("phase")?,
                name: row.get("name")?,
                seconds: row.get("seconds")?,
                cards: count(row, "cards")?,
            })
        })
    }
}
