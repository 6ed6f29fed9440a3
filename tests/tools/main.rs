//! The commands that report on a configuration, and the page on the admin port, as their users run them.
#![cfg(test)]

#[expect(dead_code, reason = "the suites that send requests use the rest")]
#[path = "../applications/mod.rs"]
mod applications;
mod bridge;
mod browser;
mod check;
mod command;
mod completions;
mod convert;
mod diff;
mod explain;
mod gateway;
mod imports;
mod live_page;
mod manual;
mod moving;
mod page;
mod reader;
mod tables;
mod tail;

const BINARY: &str = env!("CARGO_BIN_EXE_postern");
