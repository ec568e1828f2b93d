//! When a failed pull of an image is worth another try.

/// A registry's ways of saying that trying again will not help.
const REFUSALS: [&str; 7] = [
    "not found",
    "manifest unknown",
    "denied",
    "unauthorized",
    "no basic auth",
    "invalid reference",
    "no matching manifest",
];

/// Whether the registry has answered that it will not give the image.
pub fn is_refusal(error: &str) -> bool {
    let error = error.to_lowercase();
    REFUSALS.iter().any(|words| error.contains(words))
}
