//! Links the functions that the daemon usually runs side by side.
//!
//! Linux maps code 64 KiB at a time, so functions that are spread over the binary make nearly all of it
//! resident. Only the order changes: a stale list costs memory, and nothing else.

use std::env;

const SCRIPT: &str = "scripts/function-order.ld";
/// Each can choose another linker, and neither gold nor mold reads such a script.
const LINKER_CHOICES: [&str; 3] = ["CARGO_ENCODED_RUSTFLAGS", "RUSTC_LINKER", "MOLD_PATH"];

fn main() {
    println!("cargo::rerun-if-changed={SCRIPT}");
    for name in LINKER_CHOICES {
        println!("cargo::rerun-if-env-changed={name}");
    }
    let variable = |name| env::var(name).unwrap_or_default();
    let is_a_linux_release =
        variable("CARGO_CFG_TARGET_OS") == "linux" && variable("PROFILE") == "release";
    let has_the_default_linker = LINKER_CHOICES.iter().all(|name| variable(name).is_empty());
    if is_a_linux_release && has_the_default_linker {
        let root = variable("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-link-arg-bins=-T");
        println!("cargo::rustc-link-arg-bins={root}/{SCRIPT}");
    }
}
