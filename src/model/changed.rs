//! The files that a change touches.

use std::fmt::Debug;

/// The paths that a change touches. A renamed file is there under both of its names.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Changed {
    pub paths: Vec<String>,
    /// GitHub lists at most 3,000 files.
    pub complete: bool,
}
