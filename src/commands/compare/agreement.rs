//! Tells output that varies by itself from output that the rewrite changed.
//!
//! A line is its wording and its values, the words that hold a digit. Whatever the original prints equally often in
//! every run is steady, and each run of the rewritten program must print it too.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io;

use super::Both;

/// From best to worst.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Agreement {
    Identical,
    /// Equal but for the program's name.
    OwnName,
    /// The original differs from itself, and what is steady in it is unchanged.
    Varies,
    /// The original is steady, but this line of it holds what looks like a timing.
    Timing(String),
    /// Ranks print in no fixed order.
    Reordered,
    Changed(Difference),
}

/// A line of each program that shows a change; `None` where it has no such line.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub original: Option<String>,
    pub instrumented: Option<String>,
}

pub struct Context {
    /// The names and paths of both programs, longest first.
    program_names: Vec<String>,
    has_launcher: bool,
}

impl Context {
    pub fn new(mut program_names: Vec<String>, has_launcher: bool) -> Self {
        program_names.sort_by(|left, right| (right.len(), right).cmp(&(left.len(), left)));
        program_names.dedup();
        Self { program_names, has_launcher }
    }

    fn without_program_names(&self, text: String) -> String {
        const STAND_IN: &str = "<\u{200b}>";
        self.program_names.iter().fold(text, |text, name| {
            let (mut result, mut copied) = (String::new(), 0);
            for (start, _) in text.match_indices(name.as_str()) {
                let end = start + name.len();
                if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric) {
                    result.extend([&text[copied..start], STAND_IN]);
                    copied = end;
                }
            }
            if copied == 0 { text } else { result + &text[copied..] }
        })
    }
}

/// Judges one stream from at least one run of each program. `read` loads a run's text, so that few are in memory.
pub fn judge<T: PartialEq>(
    outputs: &Both<Vec<&T>>,
    read: impl Fn(&T) -> io::Result<String>,
    context: &Context,
) -> io::Result<Agreement> {
    let first = outputs.original[0];
    if outputs.original.iter().chain(&outputs.instrumented).all(|&output| output == first) {
        return Ok(Agreement::Identical);
    }
    let load = |output: &T| read(output).map(|text| context.without_program_names(text));
    let mut baseline = Baseline::new(read(first)?, load(first)?);
    for &output in outputs.original.iter().filter(|&&output| output != first) {
        baseline.learn(&load(output)?);
    }
    // Threads too print in no fixed order, and the original may have kept to one by chance.
    let order_is_fixed = !context.has_launcher && outputs.instrumented.windows(2).all(|pair| pair[0] == pair[1]);
    let mut worst = Agreement::Identical;
    for &output in &outputs.instrumented {
        worst = worst.max(baseline.check(&read(output)?, &load(output)?, order_is_fixed));
        if matches!(worst, Agreement::Changed(_)) {
            break;
        }
    }
    Ok(worst)
}

/// How often each wording occurs, and each value at each place in each wording, by hash.
type Counts = HashMap<u64, usize>;

/// What the original's runs have in common.
struct Baseline {
    as_printed: String,
    text: String,
    steady: Counts,
    varies: bool,
    /// `None` if the number differs between runs.
    lines: Option<usize>,
}

impl Baseline {
    fn new(as_printed: String, text: String) -> Self {
        Self { steady: count_parts(&text), varies: false, lines: Some(text.lines().count()), as_printed, text }
    }

    fn learn(&mut self, other_run: &str) {
        let counts = count_parts(other_run);
        self.steady.retain(|part, count| counts.get(part) == Some(count));
        self.varies |= other_run != self.text;
        self.lines = self.lines.filter(|&lines| lines == other_run.lines().count());
    }

    fn check(&self, as_printed: &str, text: &str, order_is_fixed: bool) -> Agreement {
        if text == self.text {
            return if self.varies { Agreement::Varies } else { Agreement::OwnName };
        }
        let counts = count_parts(text);
        let is_missing = |part| self.steady.get(&part).is_some_and(|steady| counts.get(&part).unwrap_or(&0) < steady);
        let quote = |text: &str, number: usize| text.lines().nth(number).map(String::from);
        let changed = |original: Option<usize>, instrumented: Option<usize>| {
            Agreement::Changed(Difference {
                original: original.and_then(|number| quote(&self.as_printed, number)),
                instrumented: instrumented.and_then(|number| quote(as_printed, number)),
            })
        };
        let mut timing = None;
        for (number, line) in self.text.lines().map(Line::new).enumerate() {
            let line_varies = line.values().any(|(_, part)| !self.steady.contains_key(&part));
            // A rounded figure beside a varying one, as in a table of timings, may have been steady by chance.
            let is_excused = |place| line.is_timing(place) || (line_varies && is_rounded(line.words[place]));
            let missing: Vec<_> = line.values().filter(|&(_, part)| is_missing(part)).map(|(place, _)| place).collect();
            if is_missing(line.wording) || !missing.iter().all(|&place| is_excused(place)) {
                return changed(Some(number), self.counterpart(text, number, &line));
            }
            timing = timing.or((!missing.is_empty()).then_some(number));
        }
        if self.lines.is_some_and(|lines| lines != text.lines().count()) {
            return changed(None, self.first_new_line(text));
        }
        if self.varies {
            return Agreement::Varies;
        }
        if let Some(line) = timing.and_then(|number| quote(&self.as_printed, number)) {
            return Agreement::Timing(line);
        }
        let first_unequal =
            self.text.split('\n').zip(text.split('\n')).take_while(|(ours, theirs)| ours == theirs).count();
        if !order_is_fixed && sorted_lines(text) == sorted_lines(&self.text) {
            Agreement::Reordered
        } else {
            changed(Some(first_unequal), Some(first_unequal))
        }
    }

    /// The line of `text` that best stands opposite the original's: a new one with its wording, else with any.
    fn counterpart(&self, text: &str, number: usize, original: &Line) -> Option<usize> {
        let known: HashSet<_> = self.text.lines().collect();
        let new_lines = text.lines().enumerate().filter(|(_, line)| !known.contains(line));
        let alike = new_lines.filter(|(_, line)| Line::new(line).wording == original.wording);
        alike.map(|(other, _)| other).min_by_key(|other| other.abs_diff(number)).or_else(|| self.first_new_line(text))
    }

    /// The first line of `text` whose wording has by then occurred more often than in the original.
    fn first_new_line(&self, text: &str) -> Option<usize> {
        let mut left = count_parts(&self.text);
        text.lines().position(|line| {
            let count = left.entry(Line::new(line).wording).or_default();
            count.checked_sub(1).map(|fewer| *count = fewer).is_none()
        })
    }
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

fn count_parts(text: &str) -> Counts {
    let mut counts = Counts::new();
    for line in text.lines().map(Line::new) {
        for part in line.values().map(|(_, part)| part).chain([line.wording]) {
            *counts.entry(part).or_default() += 1;
        }
    }
    counts
}

struct Line<'a> {
    words: Vec<&'a str>,
    /// The hash of the words with the values blanked.
    wording: u64,
}

impl<'a> Line<'a> {
    /// Blanks are dropped because padding changes with the width of a number.
    fn new(text: &'a str) -> Self {
        let is_separator = |character: char| !character.is_alphanumeric() && !".:+-_/%".contains(character);
        let pieces = text.split_inclusive(is_separator).flat_map(|piece| {
            let (word, separator) = piece.split_at(piece.trim_end_matches(is_separator).len());
            [word, separator.trim()]
        });
        let words: Vec<_> = pieces.filter(|word| !word.is_empty()).collect();
        let blanked: Vec<_> = words.iter().map(|&word| if is_value(word) { "" } else { word }).collect();
        Self { wording: hash(blanked), words }
    }

    /// Each value's place among the words, and its key in [`Counts`].
    fn values(&self) -> impl Iterator<Item = (usize, u64)> {
        let values = self.words.iter().enumerate().filter(|(_, word)| is_value(word));
        values.map(|(place, word)| (place, hash((self.wording, place, word))))
    }

    /// A coarse timing is the same in every run of the original, and differs only because measuring takes time.
    fn is_timing(&self, place: usize) -> bool {
        const UNITS: [&str; 10] = ["s", "sec", "secs", "second", "seconds", "ms", "us", "µs", "ns", "cpu"];
        const LABELS: [&str; 7] = ["time", "elapsed", "took", "wall", "walltime", "runtime", "seconds"];
        let plain = |word: &str| word.trim_matches(['.', ':']).to_lowercase();
        let is_unit = |word: &str| UNITS.contains(&word) || word.ends_with("/s") || word.ends_with("flops");
        let attached_unit = self.words[place].trim_start_matches(|character: char| !character.is_alphabetic());
        let label = self.words[..place].iter().rfind(|word| word.contains(char::is_alphanumeric));
        is_unit(&plain(attached_unit))
            || self.words.get(place + 1).is_some_and(|next| is_unit(&plain(next)))
            || label.is_some_and(|label| LABELS.contains(&plain(label).as_str()))
    }
}

fn is_value(word: &str) -> bool {
    word.contains(|character: char| character.is_ascii_digit())
}

/// Whether this is a decimal fraction with at most three significant digits and no exponent.
fn is_rounded(value: &str) -> bool {
    let significant_digits = value.trim_start_matches(['0', '.']).bytes().filter(u8::is_ascii_digit).count();
    value.trim_end_matches('.').contains('.') && significant_digits <= 3 && !value.contains(['e', 'E'])
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(original: &[&str], instrumented: &[&str], has_launcher: bool) -> Agreement {
        let names = ["./app", "app", "./app.inst", "app.inst"].map(String::from).into();
        let outputs = Both { original: original.iter().collect(), instrumented: instrumented.iter().collect() };
        judge(&outputs, |text: &&str| Ok(text.to_string()), &Context::new(names, has_launcher)).unwrap()
    }

    fn change(original: Option<&str>, instrumented: Option<&str>) -> Agreement {
        Agreement::Changed(Difference {
            original: original.map(Into::into),
            instrumented: instrumented.map(Into::into),
        })
    }

    #[test]
    fn a_steady_program_must_print_the_same() {
        let judge = |instrumented| verdict(&["a\nsum 1\n"; 2], &[instrumented; 2], false);
        assert_eq!(judge("a\nsum 1\n"), Agreement::Identical);
        assert_eq!(judge("a\nsum 2\n"), change(Some("sum 1"), Some("sum 2")));
        assert_eq!(judge("a\n"), change(Some("sum 1"), None));
        assert_eq!(judge("a\nb\nsum 1\n"), change(None, Some("b")));
        assert_eq!(judge("a\nsum  1\n"), change(Some("sum 1"), Some("sum  1")));
        assert_eq!(judge("sum 1\na\n"), change(Some("a"), Some("sum 1")));
    }

    #[test]
    fn one_bad_run_is_enough() {
        assert_eq!(verdict(&["1"; 3], &["1", "2", "1"], false), change(Some("1"), Some("2")));
    }

    #[test]
    fn a_result_is_checked_even_beside_a_timing() {
        let judge = |instrumented| verdict(&["sum=42 t=0.913 0.01", "sum=42 t=10.25 0.01"], &[instrumented], false);
        assert_eq!(judge("sum=42 t=11.5  0.02"), Agreement::Varies);
        assert_eq!(judge("sum=43 t=11.5 0.01"), change(Some("sum=42 t=0.913 0.01"), Some("sum=43 t=11.5 0.01")));
    }

    #[test]
    fn a_coarse_timing_is_known_by_its_label_or_unit() {
        for (before, after) in [("Wall time: 0:00:01", "Wall time: 0:00:02"), ("in 2 s.", "in 3 s."), ("9ms", "12ms")] {
            assert_eq!(verdict(&[before; 2], &[after], false), Agreement::Timing(before.into()));
        }
        assert!(matches!(verdict(&["time 1 energy 5"; 2], &["time 1 energy 6"], false), Agreement::Changed(_)));
    }

    #[test]
    fn ranks_may_print_in_any_order_but_not_other_values() {
        let (ordered, swapped) = ("rank 0: 5\nrank 1: 7\n", "rank 1: 7\nrank 0: 5\n");
        assert_eq!(verdict(&[ordered; 2], &[swapped; 2], true), Agreement::Reordered);
        let wrong = verdict(&[ordered, swapped], &["rank 1: 8\nrank 0: 5\n"], true);
        assert_eq!(wrong, change(Some("rank 1: 7"), Some("rank 1: 8")));
    }

    #[test]
    fn a_program_may_print_its_own_name() {
        assert_eq!(verdict(&["./app: apple"; 2], &["./app.inst: apple"], false), Agreement::OwnName);
        assert_eq!(verdict(&["app: 1"; 2], &["app.inst: 2"], false), change(Some("app: 1"), Some("app.inst: 2")));
    }
}
