//! Gives the linker `src/order.ld`, which keeps the code that runs on few pages. docs/performance.md says how it is made.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=src/order.ld");
    println!("cargo::rerun-if-env-changed=NO_CODE_ORDER");
    let variable = |name: &str| env::var(name).unwrap_or_default();
    // lld and GNU ld read the script. A linker that the user chose, such as mold or gold, may not.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let has_usual_linker = variable("RUSTC_LINKER").is_empty()
        && !["linker", "fuse-ld", "ld-path"].iter().any(|flag| flags.contains(flag));
    let is_wanted = variable("PROFILE") == "release" && variable("NO_CODE_ORDER").is_empty();
    if variable("CARGO_CFG_TARGET_OS") == "linux" && is_wanted && has_usual_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/src/order.ld", variable("CARGO_MANIFEST_DIR"));
    }
}
