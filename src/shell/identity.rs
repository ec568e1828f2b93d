//! What `identity.sh` prints.

const CAP_DAC_OVERRIDE: u64 = 1 << 1;

#[derive(Debug, Clone)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    root_capabilities: u64,
    pub owns_cache: Vec<bool>,
    pub bash: Option<String>,
}

impl Identity {
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.lines().find_map(|line| line.strip_prefix("jobrun "))?.splitn(5, ' ');
        Some(Self {
            uid: words.next()?.parse().ok()?,
            gid: words.next()?.parse().ok()?,
            root_capabilities: u64::from_str_radix(words.next()?, 16).ok()?,
            owns_cache: words.next()?.chars().skip(1).map(|answer| answer == 'y').collect(),
            bash: words.next().filter(|path| !path.is_empty()).map(str::to_owned),
        })
    }

    /// Under `--cap-drop ALL`, root is a user like any other.
    pub fn root_has_full_access(&self) -> bool {
        self.root_capabilities & CAP_DAC_OVERRIDE != 0
    }
}
