//! The mark that tells the processes of one script from all others.

/// Tells the processes of one phase from all others.
///
/// It is set as the limit on file locks, which Linux does not enforce. Every descendant inherits
/// it, whatever session, environment or user it changes to, and anyone can read it in `/proc`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Mark(u64);

impl Mark {
    const SERIALS: u64 = 10_000_000;
    const LAST_DIGITS: u64 = 10_u64.pow(15);
    /// A lower number could be the limit of any process.
    const LOWEST: u64 = 10_u64.pow(17);

    /// The first of a new series.
    pub fn random() -> Self {
        Self(fastrand::u64(10_000_000_000..100_000_000_000) * Self::SERIALS)
    }

    pub fn nth(self, serial: u64) -> Self {
        Self(self.0 + serial)
    }

    pub fn as_lock_limit(self) -> u64 {
        self.0
    }

    /// In bytes, as `set_mark.sh` sets it: a 1 and the mark's last 15 digits, in KiB.
    pub fn as_memory_limit(self) -> u64 {
        (Self::LAST_DIGITS + self.0 % Self::LAST_DIGITS) * 1024
    }

    /// Whether a process has a mark of this series. `limits` is its file of that name in `/proc`.
    pub fn is_in(self, limits: &str) -> bool {
        let in_memory_limit = hard_limit(limits, "resident set").map(|bytes| bytes / 1024 / Self::SERIALS);
        self.is_in_lock_limit(limits) || in_memory_limit == Some(self.as_memory_limit() / 1024 / Self::SERIALS)
    }

    /// The same, but a job inside a wrapped command is not the command's.
    pub fn is_innermost_in(self, limits: &str) -> bool {
        if hard_limit(limits, "file locks").is_some() { self.is_in_lock_limit(limits) } else { self.is_in(limits) }
    }

    /// That is where a job's scripts have theirs.
    fn is_in_lock_limit(self, limits: &str) -> bool {
        hard_limit(limits, "file locks").is_some_and(|limit| Self(limit).series() == self.series())
    }

    /// The digits that the whole series starts with.
    pub fn series(self) -> u64 {
        self.0 / Self::SERIALS
    }
}

impl std::fmt::Display for Mark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// None unless the limit is high enough to be a mark.
fn hard_limit(limits: &str, name: &str) -> Option<u64> {
    let limit = limits.split_once(name)?.1.split_whitespace().nth(1)?.parse().ok()?;
    (limit >= Mark::LOWEST).then_some(limit)
}
