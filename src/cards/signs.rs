//! What looks like a request for an accelerator of any vendor, whether or not there is a kind for it.

/// Numbered nodes that are no accelerators begin so.
const OTHER_DEVICES: [&str; 14] = [
    "infiniband",
    "loop",
    "tty",
    "video",
    "snd",
    "sd",
    "vd",
    "nvme",
    "net",
    "input",
    "bus",
    "i2c",
    "nvidia-",
    "mapper",
];

/// A numbered node, or one of those through which a driver is controlled.
pub fn looks_like_node(path: &str) -> bool {
    let name = path.strip_prefix("/dev/").unwrap_or_default().trim_end_matches('/');
    let is_likely = ["kfd", "mkfd", "dri", "accel"].contains(&name)
        || name.ends_with(|last: char| last.is_ascii_digit())
        || name.ends_with("ctl")
        || name.ends_with("ctrl");
    is_likely && !OTHER_DEVICES.iter().any(|other| name.starts_with(other))
}

pub fn looks_like_variable(name: &str, value: &str) -> bool {
    let names_a_card = value == "all" || value.starts_with(|first: char| first.is_ascii_digit() || first == '$');
    name.ends_with("_VISIBLE_DEVICES") && names_a_card
}
