//! Valgrind's callgrind format: each function's self values, and its calls with their inclusive values.

use std::collections::HashMap;
use std::io::{self, Write};

use instr_profile::{CallPath, Function, FunctionId, Totals};

use super::Measure;
use super::forest::Forest;
use super::names::{Names, ROOT};
use crate::summary;
use crate::text::printable;

/// What callgrind itself writes for a file that it does not know.
const UNKNOWN: &str = "???";

/// Writes the call graph, summed over all threads. The first event is time in nanoseconds.
pub fn write(out: &mut dyn Write, totals: &Totals) -> io::Result<()> {
    let (paths, measures) = (totals.call_tree(), Measure::all(totals));
    let forest = Forest::new(&paths);
    write_header(out, totals, &measures, &paths)?;

    let names = Names::new(&totals.profile.functions, str::to_owned);
    let site = |id: Option<FunctionId>| Site::new(names.get(id), id.map(|id| &totals.profile.functions[id.0]));
    let mut body = Body { out, measures: &measures, numbers: HashMap::new() };
    // Readers count a function's calls at its callers, so the roots need one.
    body.open(Site::new(ROOT, None), |_| 0)?;
    for &root in forest.children(None) {
        body.call(0, site(paths[root].function), &paths[root])?;
    }
    let edges = forest.edges();
    let other = paths.iter().filter(|path| path.function.is_none()).map(|path| (None, path.cost, &path.amounts));
    let functions = totals.functions.iter().map(|entry| (Some(entry.function), entry.cost, &entry.amounts));
    for (caller, cost, amounts) in other.chain(functions) {
        body.open(site(caller), |measure| measure.of(cost, amounts).own)?;
        for (&(_, callee), edge) in edges.range((caller, None)..).take_while(|((from, _), _)| *from == caller) {
            body.call(site(caller).line, site(callee), edge)?;
        }
    }
    Ok(())
}

fn write_header(out: &mut dyn Write, totals: &Totals, measures: &[Measure], paths: &[CallPath]) -> io::Result<()> {
    writeln!(out, "# callgrind format\nversion: 1\ncreator: instr {}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "cmd: {}", printable(&summary::programs(totals)))?;
    for caveat in summary::caveats(totals) {
        writeln!(out, "desc: Note: {}", printable(&caveat))?;
    }
    writeln!(out, "positions: line")?;
    let mut events: Vec<String> = Vec::new();
    for measure in measures {
        let (name, meaning) = if measure.is_time() { ("ns", "Time (ns)") } else { (measure.name, measure.name) };
        let mut event = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        while events.contains(&event) {
            event.push('_');
        }
        writeln!(out, "event: {event} : {}", printable(meaning))?;
        events.push(event);
    }
    let sums: Vec<_> = measures.iter().map(|measure| measure.total(paths).to_string()).collect();
    writeln!(out, "events: {}\nsummary: {}", events.join(" "), sums.join(" "))
}

#[derive(Clone, Copy)]
struct Site<'a> {
    module: &'a str,
    file: &'a str,
    name: &'a str,
    line: u32,
}

impl<'a> Site<'a> {
    fn new(name: &'a str, function: Option<&'a Function>) -> Self {
        Self {
            module: function.map(|it| &it.module[..]).filter(|module| !module.is_empty()).unwrap_or(UNKNOWN),
            file: function.and_then(|it| it.file.as_deref()).unwrap_or(UNKNOWN),
            name,
            line: function.and_then(|it| it.line).unwrap_or(0),
        }
    }
}

struct Body<'a> {
    out: &'a mut dyn Write,
    measures: &'a [Measure<'a>],
    /// A text is spelled once, and known by its number from then on. Modules, files and names are numbered apart.
    numbers: HashMap<(usize, &'a str), usize>,
}

impl<'a> Body<'a> {
    fn open(&mut self, function: Site<'a>, own: impl Fn(Measure) -> u64) -> io::Result<()> {
        writeln!(self.out)?;
        self.name(["ob", "fl", "fn"], function)?;
        self.costs(function.line, own)
    }

    fn call(&mut self, line: u32, callee: Site<'a>, edge: &CallPath) -> io::Result<()> {
        // After `calls=0`, as for a frame that a forked child inherited, readers take the costs for the caller's own.
        if edge.cost.calls == 0 {
            return Ok(());
        }
        self.name(["cob", "cfi", "cfn"], callee)?;
        writeln!(self.out, "calls={} {}", edge.cost.calls, callee.line)?;
        self.costs(line, |measure| measure.of_path(edge).inclusive)
    }

    fn name(&mut self, keys: [&str; 3], site: Site<'a>) -> io::Result<()> {
        for (kind, (key, text)) in keys.into_iter().zip([site.module, site.file, site.name]).enumerate() {
            let next = self.numbers.len() + 1;
            match *self.numbers.entry((kind, text)).or_insert(next) {
                new if new == next => writeln!(self.out, "{key}=({new}) {}", printable(text))?,
                known => writeln!(self.out, "{key}=({known})")?,
            }
        }
        Ok(())
    }

    fn costs(&mut self, line: u32, value: impl Fn(Measure) -> u64) -> io::Result<()> {
        write!(self.out, "{line}")?;
        self.measures.iter().try_for_each(|&measure| write!(self.out, " {}", value(measure)))?;
        writeln!(self.out)
    }
}
