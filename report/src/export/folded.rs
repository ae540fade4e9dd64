//! Folded stacks: a line for each call path, with its self value.

use std::io::{self, Write};

use instr_profile::Totals;

use super::Measure;
use super::forest::Forest;
use super::names::Names;

/// Writes the paths that have some of `measure`, summed over all threads.
pub fn write(out: &mut dyn Write, totals: &Totals, measure: Measure) -> io::Result<()> {
    let names = Names::new(&totals.profile.functions, |name| name.replace(';', ":"));
    let paths = totals.call_tree();
    Forest::new(&paths).each_spelled(
        |function| names.get(function),
        ";",
        |index, stack| match measure.of_path(&paths[index]).own {
            0 => Ok(()),
            weight => writeln!(out, "{stack} {weight}"),
        },
    )
}

#[cfg(test)]
mod tests {
    use instr_profile::Profile;

    use super::*;

    #[test]
    fn threads_are_summed_and_a_name_stays_one_frame() {
        let lines = [("main;a;b", 1, 5), ("main;c", 2, 7), ("worker", 1, 1)];
        let mut profile = Profile::sketch(&lines).with_rank(&[&lines]);
        profile.functions[2].name = "<[u8; 4]>::b\n".into();
        let mut out = Vec::new();
        write(&mut out, &Totals::of(&profile), Measure::TIME).unwrap();
        assert_eq!(str::from_utf8(&out).unwrap(), "main;a;<[u8: 4]>::b\\n 10\nmain;c 14\nworker 2\n");
    }
}
