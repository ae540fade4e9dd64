//! What a run's times depend on besides the program: the user's labels, rivals for the processor, and energy.

use alloc::format;
use alloc::vec::Vec;

use super::launch::{create, join};
use super::procfs::{self, Environment};
use super::sys::{self, File};
use crate::layout::process::Conditions;
use crate::layout::run::LABELS_FILE;

/// The first process of the run that has `INSTR_LABELS` stores them.
pub fn store_labels(environment: &Environment, folder: &[u8]) {
    if let Some(labels) = environment.get("INSTR_LABELS") {
        // A folder that cannot be written is reported when the process makes its own file there.
        let _ = create::file(&join(&[folder, LABELS_FILE.as_bytes()])).map(|file| file.write_at(0, labels));
    }
}

/// A processor package's RAPL counter.
struct Package {
    /// Ends in a zero byte.
    path: Vec<u8>,
    start_uj: u64,
    range_uj: u64,
}

/// The counters of all the host's packages, or none.
pub struct Meters(&'static [Package]);

impl Meters {
    pub fn start(environment: &Environment) -> Self {
        let root = environment.get("INSTR_POWERCAP").unwrap_or(b"/sys/class/powercap");
        let path = |zone: u32, file: &str| join(&[root, format!("intel-rapl:{zone}/{file}").as_bytes()]);
        let named = (0..).map_while(|zone| Some((zone, sys::read_file(&path(zone, "name")).ok()?)));
        // The zone `psys` includes the packages.
        let packages = named.filter(|(_, name)| name.starts_with(b"package")).map(|(zone, _)| {
            let [range_uj] = numbers(&path(zone, "max_energy_range_uj\0"))?;
            let path = path(zone, "energy_uj\0");
            numbers(&path).map(|[start_uj]| Package { path, start_uj, range_uj })
        });
        Self(packages.collect::<Option<Vec<_>>>().unwrap_or_default().leak())
    }

    /// It does not allocate, because the process may be ending in a signal handler.
    pub fn finish(&self, conditions: &mut Conditions) {
        let used = |package: &Package| {
            let [now_uj] = numbers(&package.path)?;
            let wrapped_uj = if now_uj < package.start_uj { package.range_uj } else { 0 };
            now_uj.checked_add(wrapped_uj)?.checked_sub(package.start_uj)
        };
        let [running_ns, queued_ns] = numbers(b"/proc/self/schedstat\0").unwrap_or_default();
        *conditions = Conditions {
            running_ns,
            queued_ns,
            energy_uj: self.0.iter().try_fold(0u64, |sum, package| sum.checked_add(used(package)?)).unwrap_or(0),
            energy_range_uj: self.0.iter().map(|package| package.range_uj).min().unwrap_or(0),
            ..*conditions
        };
    }
}

/// The first numbers in the file whose path ends in a zero byte.
fn numbers<const N: usize>(path: &[u8]) -> Option<[u64; N]> {
    let mut room = [const { core::mem::MaybeUninit::uninit() }; 64];
    let text = File::open_terminated(path, 0).and_then(|file| file.read_once(&mut room)).ok()?;
    let (mut words, mut numbers) = (text.split(u8::is_ascii_whitespace), [0; N]);
    for number in &mut numbers {
        *number = procfs::number(words.next()?, 10)?;
    }
    Some(numbers)
}
