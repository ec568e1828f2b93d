//! Asks the vendors' tools for their cards, and reads the answers.
//!
//! All that is particular to one tool is in its [`Reader`], which has a file of its own.

mod amd;
mod ascend;
mod iluvatar;
mod nvidia;
#[cfg(test)]
mod tests;
mod tool;

pub use tool::{Detail, Survey, Tool};

use crate::base::{FromText, keyword};

/// A kind names one of these by its program, under `tool`.
pub const TOOLS: [Tool; 4] =
    [Tool(&nvidia::NvidiaSmi), Tool(&iluvatar::Ixsmi), Tool(&ascend::NpuSmi), Tool(&amd::Amdgpu)];

impl FromText for Tool {
    fn from_text(text: &str) -> Result<Self, String> {
        keyword(text, &TOOLS.map(|tool| (tool.program(), tool)))
    }
}
