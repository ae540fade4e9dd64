//! A run's folder as one input.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use instr_profile::Profile;

/// Ends each file. `scripts/fuzz` pads the files, so that their numbers stay aligned.
const END: &[u8; 8] = b"fuzz-end";
const ID_DIGITS: usize = 16;

/// Unpacks the files into `folder`, and reads that. A catalog is its id and then its text; the rest are processes.
pub fn read_run(data: &[u8], folder: &Path) -> Option<Profile> {
    let (modules, host) = (folder.join("modules"), folder.join("hosts/host"));
    [&modules, &host].iter().try_for_each(fs::create_dir_all).unwrap();
    let mut start = 0;
    for end in memchr::memmem::find_iter(data, END) {
        let file = &data[start..end];
        match file.split_at_checked(ID_DIGITS).filter(|(id, _)| id.iter().all(u8::is_ascii_hexdigit)) {
            Some((id, text)) => {
                let path = modules.join(format!("{}.gz", id.escape_ascii()));
                GzEncoder::new(File::create(path).unwrap(), Compression::none()).write_all(text).unwrap();
            }
            None => fs::write(host.join(format!("{start}-0.process")), file).unwrap(),
        }
        start = end + END.len();
    }
    Profile::read(folder).ok()
}
