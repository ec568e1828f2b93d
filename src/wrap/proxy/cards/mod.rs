//! The cards of a wrapped command's containers.

mod containers;
mod finder;
mod implied;
mod leasing;
mod request;
mod rewrite;
#[cfg(test)]
mod tests;

pub use leasing::Leasing;
pub use rewrite::Assignment;
