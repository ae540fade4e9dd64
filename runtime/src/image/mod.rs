//! The code that runs inside a measured program.
//!
//! It has no C library and no thread-local storage, because it runs before either is ready and may be measuring
//! them. It uses no floating point, which would change the program's exception flags. Each rewritten module
//! carries a copy; the copies share one [`process::Process`].
//!
//! Probes call the assembly in [`arch`], which handles an ordinary timed call by itself. Anything else reaches
//! [`events`], with the program's registers saved and its signals blocked, and on a stack of its own.

mod align;
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod arch;
mod attach;
mod attribution;
mod catches;
mod clock;
mod coarse_clock;
mod code_cache;
mod conditions;
mod counters;
mod events;
mod exchange;
mod fast_path;
mod forbidden;
mod frames;
mod freestanding;
mod gates;
mod intercept;
mod launch;
mod lodgers;
mod marker;
mod modules;
mod own_stack;
mod parallel;
mod perf;
mod precautions;
mod process;
mod procfs;
mod sampler;
mod sandbox;
mod search;
mod store;
mod succession;
mod sys;
mod thread;
mod throttle;
mod tree;
mod unwind;
