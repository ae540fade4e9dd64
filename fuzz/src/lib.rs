//! What the fuzz targets share.

mod mutation;
mod run;

use std::path::PathBuf;
use std::sync::Once;
use std::{env, fs, process};

pub use mutation::mutate_fields;
pub use run::read_run;

/// An empty folder, the same at each call. It also keeps all work on this thread, so that an input's coverage repeats.
pub fn scratch() -> PathBuf {
    static POOL: Once = Once::new();
    POOL.call_once(|| rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap());
    // No other thread would free what the last input left to be freed in the background.
    while rayon::yield_now() == Some(rayon::Yield::Executed) {}
    let folder = env::temp_dir().join(format!("instr-fuzz-{}", process::id()));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    folder
}
