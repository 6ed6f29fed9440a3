//! The real binary, fed from manifest files.
#![cfg(test)]

/// Makes each scenario a test of its own.
macro_rules! scenarios {
    ($($name:ident,)*) => {
        mod from_files {$(
            #[tokio::test]
            async fn $name() {
                super::$name(crate::postern()).await;
            }
        )*}
    };
}

mod cli;
mod demo;
mod following;
mod formats;
mod forwarding;
mod gateway;
mod links;
mod long_work;
mod observing;
mod operating;
mod probes;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod tracing;

const BINARY: &str = env!("CARGO_BIN_EXE_postern");

fn postern() -> testkit::Postern {
    testkit::Postern::new(BINARY)
}
