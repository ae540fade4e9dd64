//! CUBE4: a tar archive of definitions in XML and, for each metric, a matrix of call paths by threads.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use instr_profile::{CallPath, Category, Part, Thread, Totals, Unit};

use super::Measure;
use super::forest::Forest;
use super::locations::{numbered, process_name};
use super::names::{Names, ROOT};
use crate::text::xml;
use crate::{OTHER_PATHS, summary};

const TAR_BLOCK: u64 = 512;
const DATA_MAGIC: &[u8] = b"CUBEX.DATA";

/// A call path's place in the merged tree; `None` is the root that the format needs above them all.
type Node = Option<usize>;

/// Writes a `.cubex` file, with Score-P's names for calls and time.
pub fn write(out: &mut dyn Write, totals: &Totals) -> io::Result<()> {
    let (paths, measures, processes) = (totals.call_tree(), Measure::all(totals), numbered(totals));
    let forest = Forest::new(&paths);
    let anchor = anchor(totals, &measures, &forest, &processes)?;
    member(out, "anchor.xml", anchor.len() as u64, |out| out.write_all(&anchor))?;

    let threads: Vec<_> = processes.iter().flat_map(|(_, part)| part.threads).collect();
    let matrix = Matrix::new(&paths, &threads);
    let preorder: Vec<Node> = [None].into_iter().chain(forest.preorder().map(|(index, _)| Some(index))).collect();
    matrix.write(out, 0, &preorder, |node, path| node.map_or(0, |_| path.cost.calls), u64::to_le_bytes)?;
    // The rows of an inclusive metric come in another order: all children of a node together.
    let children = preorder.iter().flat_map(|&node| forest.children(node)).map(|&child| Some(child));
    let by_family: Vec<Node> = [None].into_iter().chain(children).collect();
    for (id, measure) in (1..).zip(&measures) {
        let encode = |value: u64| match measure.unit {
            Unit::Nanoseconds => (value as f64 / 1e9).to_le_bytes(),
            Unit::Count | Unit::Bytes => value.to_le_bytes(),
        };
        matrix.write(out, id, &by_family, |_, path| measure.of_path(path).inclusive, encode)?;
    }
    out.write_all(&[0; 2 * TAR_BLOCK as usize])
}

fn member(
    out: &mut dyn Write,
    name: &str,
    size: u64,
    content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_path(name)?;
    header.set_size(size);
    header.set_mode(0o644);
    header.set_entry_type(tar::EntryType::Regular);
    header.set_cksum();
    out.write_all(header.as_bytes())?;
    content(out)?;
    out.write_all(&[0; TAR_BLOCK as usize][..(size.next_multiple_of(TAR_BLOCK) - size) as usize])
}

/// The threads that took each path. The file holds a zero for all others, but memory does not.
struct Matrix<'a> {
    /// For each node, the root first: a thread's number and its own path. The root has the threads' roots.
    rows: Vec<Vec<(usize, &'a CallPath)>>,
    threads: usize,
}

impl<'a> Matrix<'a> {
    fn new(merged: &[CallPath], threads: &[&'a Thread]) -> Self {
        let known: HashMap<_, _> = merged.iter().enumerate().map(|(at, it)| ((it.parent, it.function), at)).collect();
        let mut rows = vec![Vec::new(); merged.len() + 1];
        for (column, thread) in threads.iter().enumerate() {
            let mut places: Vec<usize> = Vec::new();
            for path in &thread.paths {
                let place = known[&(path.parent.map(|parent| places[parent]), path.function)];
                places.push(place);
                rows[place + 1].push((column, path));
                if path.parent.is_none() {
                    rows[0].push((column, path));
                }
            }
        }
        Self { rows, threads: threads.len() }
    }

    fn write(
        &self,
        out: &mut dyn Write,
        metric: usize,
        order: &[Node],
        value: impl Fn(Node, &CallPath) -> u64,
        encode: impl Fn(u64) -> [u8; 8],
    ) -> io::Result<()> {
        let rows = order.len() as u32;
        // A 1 that shows the byte order, the version, and the kind of index that lists its rows.
        let mut index = [&b"CUBEX.INDEX"[..], &1u32.to_le_bytes(), &[0, 0], &[1], &rows.to_le_bytes()].concat();
        index.extend((0..rows).flat_map(u32::to_le_bytes));
        member(out, &format!("{metric}.index"), index.len() as u64, |out| out.write_all(&index))?;

        let size = DATA_MAGIC.len() as u64 + u64::from(rows) * self.threads as u64 * 8;
        member(out, &format!("{metric}.data"), size, |out| {
            out.write_all(DATA_MAGIC)?;
            let mut row = vec![0u64; self.threads];
            order.iter().try_for_each(|&node| {
                row.fill(0);
                for &(column, path) in &self.rows[node.map_or(0, |place| place + 1)] {
                    row[column] = row[column].saturating_add(value(node, path));
                }
                row.iter().try_for_each(|&value| out.write_all(&encode(value)))
            })
        })
    }
}

fn anchor(totals: &Totals, measures: &[Measure], forest: &Forest, processes: &[(u32, Part)]) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>{}<cube version="4.4">"#, "\n")?;
    writeln!(out, r#"<attr key="Creator" value="instr {}"/>"#, env!("CARGO_PKG_VERSION"))?;
    for (number, caveat) in (1..).zip(summary::caveats(totals)) {
        writeln!(out, r#"<attr key="Note {number}" value="{}"/>"#, xml(&caveat))?;
    }
    writeln!(out, "<doc><mirrors></mirrors></doc>")?;
    write_metrics(&mut out, measures)?;
    write_program(&mut out, totals, forest)?;
    write_system(&mut out, processes)?;
    writeln!(out, "</cube>")?;
    Ok(out)
}

fn elements(out: &mut dyn Write, elements: &[(&str, &str)]) -> io::Result<()> {
    elements.iter().try_for_each(|(tag, text)| write!(out, "<{tag}>{}</{tag}>", xml(text)))
}

fn write_metrics(out: &mut dyn Write, measures: &[Measure]) -> io::Result<()> {
    let described = measures.iter().map(|measure| {
        let (data_type, unit) = match measure.unit {
            Unit::Nanoseconds => ("DOUBLE", "sec"),
            Unit::Count => ("UINT64", "occ"),
            Unit::Bytes => ("UINT64", "bytes"),
        };
        ("INCLUSIVE", if measure.is_time() { "Time" } else { measure.name }, measure.name, data_type, unit)
    });
    writeln!(out, "<metrics>")?;
    let visits = ("EXCLUSIVE", "Visits", "visits", "UINT64", "occ");
    for (id, (kind, title, name, data_type, unit)) in [visits].into_iter().chain(described).enumerate() {
        write!(out, r#"<metric id="{id}" type="{kind}">"#)?;
        elements(out, &[("disp_name", title), ("uniq_name", name), ("dtype", data_type), ("uom", unit)])?;
        writeln!(out, "<url></url><descr></descr></metric>")?;
    }
    writeln!(out, "</metrics>")
}

fn write_program(out: &mut dyn Write, totals: &Totals, forest: &Forest) -> io::Result<()> {
    let functions = &totals.profile.functions;
    let names = Names::new(functions, str::to_owned);
    writeln!(out, "<program>")?;
    let mut region = |id: usize, file: &str, line: Option<u32>, [name, symbol, paradigm, role]: [&str; 4]| {
        let line = line.map_or(-1, i64::from);
        write!(out, r#"<region id="{id}" mod="{}" begin="{line}" end="-1">"#, xml(file))?;
        elements(out, &[("name", name), ("mangled_name", symbol), ("paradigm", paradigm), ("role", role)])?;
        writeln!(out, "<url></url><descr></descr></region>")
    };
    for (id, function) in functions.iter().enumerate() {
        let paradigm = match function.category() {
            Category::Mpi => "mpi",
            Category::Shmem => "shmem",
            Category::OpenMp => "openmp",
            Category::Compute | Category::Io => "compiler",
        };
        let name = names.get(Some(instr_profile::FunctionId(id)));
        let file = function.file.as_ref().unwrap_or(&function.module);
        region(id, file, function.line, [name, function.symbol.as_deref().unwrap_or(name), paradigm, "function"])?;
    }
    let (root, other_paths) = (functions.len(), functions.len() + 1);
    for (id, name) in [(root, ROOT), (other_paths, OTHER_PATHS)] {
        region(id, "", None, [name, name, "measurement", "artificial"])?;
    }

    writeln!(out, r#"<cnode id="0" calleeId="{root}">"#)?;
    let mut open = 0;
    for (id, (index, depth)) in (1..).zip(forest.preorder()) {
        let region = forest.paths[index].function.map_or(other_paths, |function| function.0);
        writeln!(out, r#"{}<cnode id="{id}" calleeId="{region}">"#, "</cnode>".repeat(open - depth))?;
        open = depth + 1;
    }
    writeln!(out, "{}\n</program>", "</cnode>".repeat(open + 1))
}

fn write_system(out: &mut dyn Write, processes: &[(u32, Part)]) -> io::Result<()> {
    let mut hosts: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    let mut first_location = 0;
    for (id, &(number, part)) in processes.iter().enumerate() {
        hosts.entry(&part.process.host).or_default().push((id, number, part, first_location));
        first_location += part.threads.len();
    }
    writeln!(out, r#"<system><systemtreenode Id="0"><name>machine</name><class>machine</class>"#)?;
    for (id, (host, processes)) in (1..).zip(hosts) {
        writeln!(out, r#"<systemtreenode Id="{id}"><name>{}</name><class>node</class>"#, xml(host))?;
        for (id, number, part, first_location) in processes {
            let name = xml(&process_name(number, part.process));
            writeln!(out, r#"<locationgroup Id="{id}"><name>{name}</name><rank>{number}</rank><type>process</type>"#)?;
            for thread in 0..part.threads.len() {
                write!(out, r#"<location Id="{}"><name>thread {thread}</name>"#, first_location + thread)?;
                writeln!(out, "<rank>{thread}</rank><type>thread</type></location>")?;
            }
            writeln!(out, "</locationgroup>")?;
        }
        writeln!(out, "</systemtreenode>")?;
    }
    writeln!(out, "</systemtreenode><topologies></topologies></system>")
}
