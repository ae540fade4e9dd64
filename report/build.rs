//! Takes plotly.js out of the `plotly` crate, and packs it for the web page.

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;
use std::{env, fs};

use flate2::Compression;
use flate2::write::GzEncoder;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    // The crate gives only markup, in which a second script typesets formulas. The page has none.
    let markup = plotly::Plot::offline_js_sources();
    let mut scripts = markup.split("</script>").filter_map(|element| Some(element.split_once('>')?.1));
    let library = scripts.find(|script| script.starts_with("/**\n* plotly.js"));
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(library.ok_or("the plotly crate no longer holds plotly.js where it did")?.as_bytes())?;
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or("Cargo did not set OUT_DIR")?);
    Ok(fs::write(folder.join("plotly.js.gz"), packed.finish()?)?)
}
