//! Where `perf` finds the original program, by file and offset, since stripped programs give it no names.

use std::collections::HashMap;
use std::path::PathBuf;

use instr_testkit::{Installed, Size, Variant};

/// The program counter at one tick of the CPU clock, in user space.
#[derive(Debug, PartialEq)]
pub struct Sample {
    pub file: PathBuf,
    pub file_offset: u64,
}

pub fn record(installed: &Installed) -> Vec<Sample> {
    let job = installed.job(Variant::Original, Size::Full);
    job.command(&["perf", "record", "--no-buildid-cache", "-e", "cpu-clock:u", "-F", "4000", "--"]).succeeds();
    let script = installed.sandbox.tool("perf").args(["script", "--show-mmap-events", "-F", "ip,dso"]);
    parse(&script.folder(&job.folder).succeeds().stdout)
}

fn parse(script: &str) -> Vec<Sample> {
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    // For each file, an address in its code less the offset in the file.
    let mut biases: HashMap<&str, u64> = HashMap::new();
    let mut samples = Vec::new();
    for line in script.lines() {
        let words: Vec<_> = line.split([' ', '[', ']', '(', ')']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            ["PERF_RECORD_MMAP2", _, start, _, "@", offset, .., "r-xp", file] => {
                biases.extend(hex(start).zip(hex(offset)).map(|(start, offset)| (file, start - offset)));
            }
            [address, file] => {
                let bias = biases.get(file).copied().unwrap_or(0);
                samples.extend(hex(address).map(|at| Sample { file: file.into(), file_offset: at.wrapping_sub(bias) }));
            }
            _ => {}
        }
    }
    assert!(!samples.is_empty(), "perf took no samples");
    samples
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_become_file_offsets() {
        let script = "PERF_RECORD_MMAP2 7/7: [0x55d000002000(0x5000) @ 0x2000 fe:00 42 0]: r-xp /bin/app\n\
                      \x20    55d000002345 (/bin/app)\n";
        assert_eq!(parse(script), [Sample { file: "/bin/app".into(), file_offset: 0x2345 }]);
    }
}
