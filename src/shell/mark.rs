//! The mark that tells the processes of one script from all others.

/// Tells the processes of one phase from all others.
///
/// It is set as the limit on file locks, which Linux does not enforce. Every descendant inherits
/// it, whatever session, environment or user it changes to, and anyone can read it in `/proc`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Mark(u64);

impl Mark {
    const SERIALS: u64 = 10_000_000;

    /// The first of a new series.
    pub fn random() -> Self {
        Self(fastrand::u64(10_000_000_000..100_000_000_000) * Self::SERIALS)
    }

    pub fn nth(self, serial: u64) -> Self {
        Self(self.0 + serial)
    }

    /// The highest of the series. Any other can be set below it without privileges.
    #[cfg(target_os = "linux")]
    pub fn last(self) -> u64 {
        (self.series() + 1) * Self::SERIALS - 1
    }

    pub fn as_lock_limit(self) -> u64 {
        self.0
    }

    /// In bytes, as `set_mark.sh` sets it: a 1 and the mark's last 15 digits, in KiB.
    pub fn as_memory_limit(self) -> u64 {
        const LAST_DIGITS: u64 = 10_u64.pow(15);
        (LAST_DIGITS + self.0 % LAST_DIGITS) * 1024
    }

    /// The digits that the whole series starts with.
    pub fn series(self) -> u64 {
        self.0 / Self::SERIALS
    }
}

impl std::str::FromStr for Mark {
    type Err = ();

    /// A shorter number could be the limit of any process.
    fn from_str(text: &str) -> Result<Self, ()> {
        text.parse().ok().filter(|number| *number >= 10_u64.pow(17)).map(Self).ok_or(())
    }
}

impl std::fmt::Display for Mark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
