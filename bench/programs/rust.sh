# shellcheck shell=bash
# Cargo, a large Rust program, resolves this project's dependencies.
measure "$(rustc --print sysroot)/bin/cargo"
cd "$BENCH" && cargo tree --offline --locked --workspace
