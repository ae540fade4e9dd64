//! The global definitions, which name what the events refer to by number.

use std::collections::HashMap;
use std::io;

use instr_profile::{Category, Communicator, FunctionId, MetricId, Profile, Unit};

use super::Location;
use super::chunks::{Chunks, UNDEFINED};
use super::events::{FUNCTION, Translator, UINT64, members};
use crate::export::locations::process_name;
use crate::export::names::Names;
use crate::text::printable;

const CLOCK_PROPERTIES: u8 = 5;
const STRING: u8 = 10;
const SYSTEM_TREE_NODE: u8 = 12;
const LOCATION_GROUP: u8 = 13;
const LOCATION: u8 = 14;
const REGION: u8 = 15;
const GROUP: u8 = 18;
const METRIC_MEMBER: u8 = 19;
const METRIC_CLASS: u8 = 20;
const COMM: u8 = 22;

const PROCESS: u8 = 1;
const CPU_THREAD: u8 = 1;
const COMPILER: u8 = 2;
const OPENMP: u8 = 3;
const MPI: u8 = 4;
const SHMEM: u8 = 13;
/// Each kind of group as OTF2 1.0 spelled it, and as later versions do.
const COMM_LOCATIONS: [u8; 2] = [6, 4];
const COMM_GROUP: [u8; 2] = [4, 5];
const NO_FLAGS: u64 = 0;
const MACHINE: u64 = 0;

struct Definitions {
    file: Chunks,
    strings: HashMap<String, u64>,
}

/// Returns how many definitions it wrote.
pub(super) fn write(
    file: Chunks,
    profile: &Profile,
    locations: &[Location],
    used: &Translator,
    ranks: u32,
) -> io::Result<u64> {
    let mut definitions = Definitions { file, strings: HashMap::new() };
    let end_ns = locations.iter().map(|location| location.stream.end_ns).max().unwrap_or(0);
    let (ticks_per_second, start_ns, date) = (1_000_000_000, 0, UNDEFINED);
    definitions.numbers(CLOCK_PROPERTIES, [ticks_per_second, start_ns, end_ns, date])?;
    let first_locations = definitions.system(locations)?;
    definitions.regions(profile, &used.roles)?;
    definitions.metrics(profile, &used.classes)?;
    if !used.communicators.is_empty() {
        definitions.communicators(profile, &used.communicators, &first_locations[..ranks as usize])?;
    }
    definitions.file.finish()?;
    Ok(definitions.file.definitions)
}

impl Definitions {
    fn numbers<const N: usize>(&mut self, kind: u8, numbers: [u64; N]) -> io::Result<()> {
        self.file.definition(kind, |record| record.numbers(numbers))
    }

    /// Defines `text` if it is new.
    fn string(&mut self, text: &str) -> io::Result<u64> {
        if let Some(&id) = self.strings.get(text) {
            return Ok(id);
        }
        let id = self.strings.len() as u64;
        self.strings.insert(text.into(), id);
        self.file.definition(STRING, |record| record.number(id).text(&printable(text)))?;
        Ok(id)
    }

    /// Defines hosts, processes and threads. Returns the first location of each process.
    fn system(&mut self, locations: &[Location]) -> io::Result<Vec<u64>> {
        let (machine, node) = (self.string("machine")?, self.string("node")?);
        self.numbers(SYSTEM_TREE_NODE, [MACHINE, machine, machine, UNDEFINED])?;
        let (mut hosts, mut first_locations, mut next_location) = (HashMap::new(), Vec::new(), 0);
        for (group, threads) in (0..).zip(locations.chunk_by(|a, b| a.number == b.number)) {
            let (number, process) = (threads[0].number, threads[0].thread.map(|thread| thread.process));
            let host_name = self.string(process.map_or("(not exported)", |process| &process.host))?;
            let new_host = hosts.len() as u64 + 1;
            let host = *hosts.entry(host_name).or_insert(new_host);
            if host == new_host {
                self.numbers(SYSTEM_TREE_NODE, [host, host_name, node, MACHINE])?;
            }
            let name = self.string(&process.map_or(format!("rank {number}"), |it| process_name(number, it)))?;
            self.file.definition(LOCATION_GROUP, |record| {
                record.number(group).number(name).byte(PROCESS).number(host).number(UNDEFINED)
            })?;
            first_locations.push(next_location);
            for location in threads {
                let name = self.string(&format!("thread {}", location.thread.map_or(0, |it| it.timeline.thread)))?;
                self.file.definition(LOCATION, |record| {
                    record
                        .number(next_location)
                        .number(name)
                        .byte(CPU_THREAD)
                        .number(location.stream.file.events)
                        .number(group)
                })?;
                next_location += 1;
            }
        }
        Ok(first_locations)
    }

    fn regions(&mut self, profile: &Profile, roles: &[u8]) -> io::Result<()> {
        let names = Names::new(&profile.functions, str::to_owned);
        for (id, function) in profile.functions.iter().enumerate() {
            let name = self.string(names.get(Some(FunctionId(id))))?;
            let symbol = function.symbol.as_ref().map_or(Ok(name), |symbol| self.string(symbol))?;
            let description = self.string(&function.module)?;
            let file = function.file.as_ref().map_or(Ok(UNDEFINED), |file| self.string(file))?;
            let (first_line, last_line) = (function.line.unwrap_or(0).into(), 0);
            let paradigm = match function.category() {
                Category::Mpi => MPI,
                Category::Shmem => SHMEM,
                Category::OpenMp => OPENMP,
                Category::Compute | Category::Io => COMPILER,
            };
            self.file.definition(REGION, |record| {
                record.number(id as u64).number(name).number(description).byte(FUNCTION);
                record.number(file).number(first_line).number(last_line);
                record.number(symbol).byte(roles[id]).byte(paradigm).number(NO_FLAGS)
            })?;
        }
        Ok(())
    }

    /// Each metric that a class has is a member.
    fn metrics(&mut self, profile: &Profile, classes: &[&[MetricId]]) -> io::Result<()> {
        const OTHER: u8 = 0;
        const ACCUMULATED_FROM_START: u8 = 0;
        const DECIMAL: u8 = 1;
        const WITH_EVERY_CALL_ON_A_CPU: [u8; 2] = [0, 2];
        let mut members = HashMap::new();
        for (id, class) in (0..).zip(classes) {
            for &metric in *class {
                let member = members.len() as u64;
                if *members.entry(metric).or_insert(member) != member {
                    continue;
                }
                let metric = &profile.metrics[metric.0];
                let (unit, exponent) = if metric.unit == Unit::Nanoseconds { ("s", -9i64) } else { ("#", 0) };
                let about = self.string(metric.note.as_deref().unwrap_or_default())?;
                let (name, unit) = (self.string(&metric.name)?, self.string(unit)?);
                self.file.definition(METRIC_MEMBER, |record| {
                    record.numbers([member, name, about]).byte(OTHER).byte(ACCUMULATED_FROM_START);
                    record.byte(UINT64).byte(DECIMAL).numbers([exponent as u64, unit])
                })?;
            }
            self.file.definition(METRIC_CLASS, |record| {
                record.number(id).byte(class.len() as u8).numbers(class.iter().map(|metric| members[metric]));
                WITH_EVERY_CALL_ON_A_CPU.into_iter().fold(record, |record, byte| record.byte(byte))
            })?;
        }
        Ok(())
    }

    /// The first group says at which location each world rank is, and the others list world ranks.
    fn communicators(&mut self, profile: &Profile, used: &[Communicator], locations: &[u64]) -> io::Result<()> {
        self.group(0, COMM_LOCATIONS, locations)?;
        let mut groups = HashMap::new();
        for (id, communicator) in (0..).zip(used) {
            let new = groups.len() as u64 + 1;
            let group = *groups.entry(communicator.group).or_insert(new);
            if group == new {
                self.group(
                    group,
                    COMM_GROUP,
                    &Vec::from_iter(members(&profile.groups[communicator.group]).map(u64::from)),
                )?;
            }
            let name =
                if *communicator == Communicator::WORLD { "MPI_COMM_WORLD" } else { &format!("communicator {id}") };
            let name = self.string(name)?;
            self.numbers(COMM, [id, name, group, UNDEFINED, NO_FLAGS])?;
        }
        Ok(())
    }

    fn group(&mut self, id: u64, [old_kind, kind]: [u8; 2], members: &[u64]) -> io::Result<()> {
        let name = self.string("")?;
        self.file.definition(GROUP, |record| {
            record.number(id).number(name).byte(old_kind).number(members.len() as u64);
            record.numbers(members.iter().copied()).byte(kind).byte(MPI).number(NO_FLAGS)
        })
    }
}
