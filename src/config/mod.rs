//! Configuration types that several modules read. `project` loads `.flow/config.yaml`.

#[cfg(any(test, feature = "temporal"))]
pub(crate) mod aws_profile;
pub(crate) mod external;
mod temporal;

pub use temporal::TemporalConfig;
