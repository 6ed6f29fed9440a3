//! Conversions as YAML, checked against the Ingresses that they came from.

mod report;
pub mod trial;

pub use report::Conversion;
