//! The names and notations that `perf` has on every machine. All text here is in lower case.

use alloc::format;
use alloc::string::String;

use crate::attributes::kind;
use crate::{Counter, Machine, Request, Usage};

/// In the order of the kernel's numbers, each with its other spellings. Text takes no relocations in the runtime.
const HARDWARE: &str = "cycles|cpu-cycles instructions cache-references cache-misses branches|branch-instructions \
    branch-misses bus-cycles stalled-cycles-frontend|idle-cycles-frontend stalled-cycles-backend|idle-cycles-backend \
    ref-cycles";
const SOFTWARE: &str = "cpu-clock task-clock page-faults|faults context-switches|cs cpu-migrations|migrations \
    minor-faults major-faults alignment-faults emulation-faults";
const CACHES: &str = "l1-dcache l1-icache llc dtlb itlb branch node";
/// Each operation's accesses, then its misses.
const CACHE_RESULTS: &str = "loads load-misses stores store-misses prefetches prefetch-misses";

fn number_in(list: &str, name: &str) -> Option<u64> {
    list.split(' ').position(|spellings| spellings.split('|').any(|known| known == name)).map(|at| at as u64)
}

fn main_spellings(list: &'static str) -> impl Iterator<Item = String> {
    list.split(' ').filter_map(|spellings| spellings.split('|').next()).map(String::from)
}

pub fn software_names() -> impl Iterator<Item = String> {
    main_spellings(SOFTWARE)
}

pub fn hardware_names() -> impl Iterator<Item = String> {
    let of_cache = |cache| CACHE_RESULTS.split(' ').map(move |result| format!("{cache}-{result}"));
    main_spellings(HARDWARE).chain(CACHES.split(' ').flat_map(of_cache))
}

/// A software event, a generic hardware event or a raw code such as `r01c7`.
pub fn counter(machine: &Machine, name: &str) -> Option<Counter> {
    let hardware = || Some(machine.generic(kind::HARDWARE, number_in(HARDWARE, name)?));
    let cache = || {
        let (cache, result) = CACHES.split(' ').zip(0..).find_map(|(cache, number)| {
            Some((number, number_in(CACHE_RESULTS, name.strip_prefix(cache)?.strip_prefix('-')?)?))
        })?;
        Some(machine.generic(kind::CACHE, cache | (result / 2) << 8 | (result % 2) << 16))
    };
    let raw = || Some(machine.raw(hexadecimal(name.strip_prefix('r')?)?));
    number_in(SOFTWARE, name).map(software).or_else(hardware).or_else(cache).or_else(raw)
}

fn software(number: u64) -> Counter {
    match number {
        0 | 1 => Counter::CpuTime,
        2 => Counter::Usage(Usage::Faults),
        3 => Counter::Usage(Usage::Switches),
        5 => Counter::Usage(Usage::MinorFaults),
        6 => Counter::Usage(Usage::MajorFaults),
        _ => Counter::Perf([Request { logged: true, ..Request::software(number) }].into()),
    }
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
}

/// Decimal, or hexadecimal after `0x`.
pub fn number(text: &str) -> Option<u64> {
    if text.starts_with("0x") { hexadecimal(text) } else { text.parse().ok() }
}

/// What follows `mem:` in `mem:ADDRESS[/BYTES][:ACCESS]`.
pub fn watchpoint(text: &str) -> Option<Counter> {
    let (place, access) = text.split_once(':').unwrap_or((text, "rw"));
    let (access, usual_bytes) = match access {
        "r" => (1, "4"),
        "w" => (2, "4"),
        "rw" | "wr" => (3, "4"),
        "x" => (4, if cfg!(target_arch = "x86_64") { "8" } else { "4" }),
        _ => return None,
    };
    let (address, bytes) = place.split_once('/').unwrap_or((place, usual_bytes));
    let config = [0, number(address)?, number(bytes)?];
    Some(Counter::Perf([Request { kind: kind::BREAKPOINT, config, access, logged: true, ..Request::default() }].into()))
}
