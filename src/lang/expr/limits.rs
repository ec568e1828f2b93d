//! The limits of one expression.
//!
//! minijinja counts steps, but one step can take any time and memory, as `tojson` does with a huge `indent`.
//! So all of its work is done on a thread with limits. That includes compiling, which works out constants.

use std::time::Duration;

use minijinja::value::{Value, ValueKind};

use crate::base::limited_thread::ThreadLimits;

pub const MAX_SOURCE_BYTES: usize = 4096;
pub const MAX_STEPS: u64 = 1_000_000;
pub const THREAD: ThreadLimits = ThreadLimits { bytes: 128 << 20, time: Duration::from_secs(10) };
/// Of a list or a map, with all that is inside it.
pub const MAX_DATA_BYTES: usize = 32 << 20;
const BYTES_PER_VALUE: usize = 24;

/// `[text] * 1000000` takes no memory until it is read. This reads it, as far as the limit.
pub fn is_too_much_data(value: &Value) -> bool {
    value.as_object().is_some() && bytes_left_after(value, MAX_DATA_BYTES).is_none()
}

fn bytes_left_after(value: &Value, bytes: usize) -> Option<usize> {
    let left = bytes.checked_sub(BYTES_PER_VALUE + value.as_str().map_or(0, str::len))?;
    let Some(mut items) = value.as_object().and_then(|object| object.try_iter()) else { return Some(left) };
    items.try_fold(left, |left, item| {
        let left = bytes_left_after(&item, left)?;
        match value.kind() {
            ValueKind::Map => bytes_left_after(&value.get_item(&item).unwrap_or_default(), left),
            _ => Some(left),
        }
    })
}
