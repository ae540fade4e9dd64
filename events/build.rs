//! Tells the runtime's build where these sources are, so that it can compile them without Cargo.
fn main() {
    println!("cargo::metadata=source={}/src/lib.rs", env!("CARGO_MANIFEST_DIR"));
}
