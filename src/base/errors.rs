//! Describes errors of other libraries.

use std::error::Error;

/// The innermost cause: HTTP libraries wrap "connection refused" in layers that say nothing.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
