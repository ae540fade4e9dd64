//! What the environment asks to have recorded besides calls and times, and in which part of the run.

use core::ops::Range;

use crate::image::procfs::{self, Environment};

const USUAL_TRACE_MEBIBYTES: u64 = 16;
/// Offsets in a process's file have 32 bits.
const MOST_TRACE_MEBIBYTES: u64 = 3072;

pub struct Settings {
    /// `None` leaves it to the runtime.
    pub memory: Option<bool>,
    pub io: Option<bool>,
    pub trace: bool,
    /// Whether to record in memory and copy that to the file, if the file system is not to decide.
    pub snapshots: Option<bool>,
    /// The trace also says when message buffers are used.
    pub dependences: bool,
    /// How much of a trace, or of steps, each process may keep.
    pub trace_bytes: u64,
    /// The pattern for the function whose calls are the time steps.
    pub step: Option<&'static [u8]>,
    /// The pattern for the functions under which to record.
    pub under: Option<&'static [u8]>,
    /// When to record, in nanoseconds since the process started.
    pub window: Option<Range<u64>>,
    /// The line about a value that makes no sense.
    pub complaint: Option<&'static str>,
}

pub fn is_off(value: &[u8]) -> bool {
    ["off", "0", "no", "false"].iter().any(|no| value.trim_ascii().eq_ignore_ascii_case(no.as_bytes()))
}

impl Settings {
    pub fn read(environment: &Environment) -> Self {
        let is_on = |name| environment.get(name).map(|value| !is_off(value));
        let pattern = |name| environment.get(name).map(|pattern| &*pattern.to_vec().leak());
        let mebibytes = |text| procfs::number(text, 10).filter(|size| (1..=MOST_TRACE_MEBIBYTES).contains(size));
        let (size, window) =
            (environment.get("INSTR_TRACE_MB").map(mebibytes), environment.get("INSTR_WINDOW").map(window));
        let complaint = match (size, &window) {
            (Some(None), _) => Some("INSTR_TRACE_MB is ignored: give a whole number of mebibytes from 1 to 3072"),
            (_, Some(None)) => Some("INSTR_WINDOW is ignored: give seconds as FROM-TO, such as 2-3.5, or 60-"),
            _ => None,
        };
        Self {
            memory: is_on("INSTR_MEMORY"),
            io: is_on("INSTR_IO"),
            trace: is_on("INSTR_TRACE") == Some(true),
            snapshots: is_on("INSTR_SNAPSHOTS"),
            dependences: environment
                .get("INSTR_TRACE")
                .is_some_and(|how| how.trim_ascii().eq_ignore_ascii_case(b"deps")),
            trace_bytes: size.flatten().unwrap_or(USUAL_TRACE_MEBIBYTES) << 20,
            step: pattern("INSTR_STEP"),
            under: pattern("INSTR_UNDER"),
            window: window.flatten(),
            complaint,
        }
    }
}

fn window(text: &[u8]) -> Option<Range<u64>> {
    let (from, to) = core::str::from_utf8(text).ok()?.split_once('-')?;
    let bound = |text: &str, open| if text.is_empty() { Some(open) } else { nanoseconds(text) };
    Some(bound(from.trim(), 0)?..bound(to.trim(), u64::MAX)?).filter(|window| !window.is_empty())
}

fn nanoseconds(seconds: &str) -> Option<u64> {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    let mut digits = whole.chars().chain(fraction.chars().chain(core::iter::repeat('0')).take(9));
    digits.try_fold(0u64, |number, digit| number.checked_mul(10)?.checked_add(digit.to_digit(10)?.into()))
}
