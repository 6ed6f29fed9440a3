//! The requests that two configurations treat differently, each with its cause.

mod access;
mod across;
pub mod answers;
mod compare;
mod gateways;
mod headers;
mod matching;
mod outcome;
pub mod outside;
mod ports;
mod probes;
pub mod report;
mod simulation;
mod table;
mod text;
mod transport;
mod twins;

pub use compare::compare;
pub use probes::probes;
pub use report::Report;
pub use table::Table;
pub use text::render;
