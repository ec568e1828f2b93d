//! Linux starts no program whose variables are too large, and does not say which one is.

use indexmap::IndexMap;

use crate::base::units::show_size;

/// For one name with its value.
const MAX_BYTES: usize = 128 << 10;
/// Linux allows 2 MiB with the usual stack. The image's variables and the command need a part of that.
const MAX_TOTAL_BYTES: usize = (2 << 20) - (64 << 10);

/// Removes the largest variables until the rest fit, and says for each why.
pub fn remove_oversized(variables: &mut IndexMap<String, String>) -> Vec<String> {
    let mut reasons = Vec::new();
    loop {
        // With `=` and a NUL.
        let sizes = variables.iter().map(|(name, value)| (name.len() + value.len() + 2, name));
        let total: usize = sizes.clone().map(|(size, _)| size).sum();
        let (limit, name) = match sizes.max() {
            Some((size, name)) if size > MAX_BYTES => {
                (format!("{} for one", show_size(MAX_BYTES as u64)), name.clone())
            }
            Some((_, name)) if total > MAX_TOTAL_BYTES => ("2 MiB for all together".into(), name.clone()),
            _ => return reasons,
        };
        let size = show_size(variables.shift_remove(&name).unwrap_or_default().len() as u64);
        reasons.push(format!("the variable {name} has {size}, and Linux allows {limit}; pass it in a file"));
    }
}
