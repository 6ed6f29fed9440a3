//! The commands that report on a configuration, and the page on the admin port, as their users run them.
#![cfg(test)]

mod command;
mod explain;
mod manual;

const BINARY: &str = env!("CARGO_BIN_EXE_postern");
