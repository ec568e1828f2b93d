//! The client of a Docker engine. It knows nothing of jobs, cards or leases.

mod caches;
mod client;
mod container;
mod endpoint;
mod factory;
pub mod image;
mod listing;
pub mod probe;
mod requests;
pub mod transport;

pub use caches::{CACHE_LABEL, EngineCaches, NAME_PREFIX};
pub use client::{Engine, NO_TIMEOUT};
pub use container::AttachedContainer;
pub use endpoint::{ClientConfig, Endpoint, directory as client_directory};
pub use factory::{MEMBER_ROLE, ResourceFactory, StartError, create_volume, is_nameless_volume};
pub use listing::short_tag;
pub use requests::{helper, host_config, named, without_network};
