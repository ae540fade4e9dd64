//! Sorts the cells of a process's file by thread, and drops any that do not fit together.

use std::path::Path;
use std::sync::Arc;

use instr_runtime::layout::counters::Count;
use instr_runtime::layout::parallel::{Tally, Traffic};
use instr_runtime::layout::process::{self as layout, CELL_BYTES, FIRST_CELL, Header, Kind, Link, MAGIC, VERSION};
use instr_runtime::layout::trace::{Members, Run, TraceBlock};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::events::CountCells;
use super::window::Window;
use crate::trace::Blocks;

/// More than any job has. What names a higher rank is damaged.
pub const MOST_RANKS: u32 = 1 << 23;

#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("{0}")]
    Unreadable(std::io::Error),
    #[error("it is damaged, or its process was killed as it started")]
    NoHeader,
    #[error("it has format version {0}")]
    Version(u32),
}

pub struct ProcessFile {
    pub path: Arc<Path>,
    pub header: Header,
    /// The file is shorter than its header says.
    pub truncated: bool,
    /// Some cells were dropped.
    pub has_misfits: bool,
    pub modules: Vec<layout::Module>,
    pub threads: Vec<ThreadCells>,
    pub traffic: Vec<Traffic>,
    pub members: Vec<MemberCell>,
}

#[derive(Clone)]
pub struct MemberCell {
    /// What the trace calls it.
    pub number: u64,
    pub runs: Vec<Run>,
    pub own_runs: usize,
}

pub struct ThreadCells {
    pub cell: layout::Thread,
    /// When it last ran a timed probe, in ticks.
    pub last: u64,
    pub functions: Vec<FunctionCell>,
    /// An owner comes before what it owns.
    pub nodes: Vec<NodeCell>,
    /// The node that the thread was last in.
    pub current: Option<usize>,
    pub counts: CountCells,
    /// Each with its node.
    pub tallies: Vec<(usize, Tally)>,
    pub trace: Blocks,
}

pub struct FunctionCell {
    pub cell: layout::Function,
    pub untimed_calls: u64,
    /// The node of its last timed call.
    pub last_node: Option<usize>,
}

/// A node with its references as indices into its thread's lists.
pub struct NodeCell {
    pub cell: layout::Node,
    pub kind: Kind,
    /// `None` for a root.
    pub parent: Option<usize>,
    pub target: usize,
    /// `None` for a root.
    pub function: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Thread,
    Function(usize),
    Node(usize),
}

struct Parser {
    file: Window,
    threads: Vec<ThreadCells>,
    events: Arc<str>,
    /// By offset: the thread, and what the cell is to it.
    known: FxHashMap<u32, (usize, Known)>,
}

impl ProcessFile {
    pub fn read(path: &Path) -> Result<Self, Damage> {
        let file = Window::open(path).map_err(Damage::Unreadable)?;
        let mut parser = Parser { file, threads: Vec::new(), events: Arc::default(), known: FxHashMap::default() };
        let header = parser.at::<Header>(0).filter(|header| header.magic == MAGIC);
        let header = header.ok_or_else(|| parser.file.error.take().map_or(Damage::NoHeader, Damage::Unreadable))?;
        if header.version != VERSION {
            return Err(Damage::Version(header.version));
        }
        if header.rank_plus_one > MOST_RANKS {
            return Err(Damage::NoHeader);
        }
        let (mut modules, mut pages) = (Vec::new(), FxHashMap::default());
        let (mut traffic, mut members) = (Vec::new(), Vec::new());
        let (mut offset, mut has_misfits) = (FIRST_CELL, false);
        while let Some(link) = parser.at::<Link>(offset) {
            let mut length = CELL_BYTES;
            let added = match (pages.get(&offset), link.kind()) {
                (Some(&page_bytes), _) => {
                    length = page_bytes;
                    Some(())
                }
                _ if link.owner == 0 => Some(()),
                (_, Some(Kind::Module)) => parser.at::<layout::Module>(offset).map(|module| modules.push(module)),
                (_, Some(Kind::Page)) => {
                    parser.at::<layout::Page>(offset).map(|page| _ = pages.insert(page.start, page.bytes))
                }
                (_, Some(Kind::Events)) => {
                    length += link.number();
                    parser.set_events(offset, link.number())
                }
                (_, Some(Kind::Count)) => parser.add_count(offset),
                (_, Some(Kind::Thread)) => parser.add_thread(offset, &header),
                (_, Some(Kind::Function)) => {
                    length = size_of::<layout::Function>() as u32;
                    parser.add_function(offset, &header)
                }
                (_, Some(Kind::Traffic)) => parser.traffic(offset).map(|cell| traffic.push(cell)),
                (_, Some(Kind::Tally)) => parser.add_tally(offset),
                (_, Some(Kind::Trace)) => {
                    length = size_of::<TraceBlock>() as u32;
                    parser.add_trace_block(offset)
                }
                (_, Some(Kind::Members)) => {
                    length += link.number() * size_of::<Run>() as u32;
                    parser.members(offset).map(|cell| members.push(cell))
                }
                (_, Some(kind)) => parser.add_node(offset, kind),
                (_, None) => None,
            };
            has_misfits |= added.is_none();
            let Some(next) = offset.checked_add(length.div_ceil(CELL_BYTES).max(1).saturating_mul(CELL_BYTES)) else {
                break;
            };
            offset = next;
        }
        let Parser { mut threads, known, file, .. } = parser;
        for (index, thread) in threads.iter_mut().enumerate() {
            if let Some(&(owner, Known::Node(node))) = known.get(&thread.cell.current) {
                thread.current = (owner == index).then_some(node);
            }
        }
        let truncated = file.length < header.file_bytes.into() || file.error.is_some();
        Ok(Self { path: path.into(), header, truncated, has_misfits, modules, threads, traffic, members })
    }
}

impl Parser {
    fn at<T: FromBytes>(&mut self, offset: u32) -> Option<T> {
        self.file.at(offset)
    }

    /// What follows the cell at `offset`.
    fn after(&mut self, offset: u32, bytes: usize) -> Option<&[u8]> {
        self.file.bytes(u64::from(offset) + u64::from(CELL_BYTES), bytes)
    }

    fn traffic(&mut self, offset: u32) -> Option<Traffic> {
        self.at::<Traffic>(offset).filter(|cell| cell.from.max(cell.to) < MOST_RANKS && cell.size_class <= u64::BITS)
    }

    fn members(&mut self, offset: u32) -> Option<MemberCell> {
        let Members { link, own_runs } = self.at(offset)?;
        let runs = self.after(offset, link.number() as usize * size_of::<Run>())?.chunks(size_of::<Run>());
        let runs = runs.map(|bytes| Run::read_from_bytes(bytes).ok()).collect::<Option<_>>()?;
        Some(MemberCell { number: (offset / CELL_BYTES).into(), runs, own_runs: own_runs as usize })
    }

    fn set_events(&mut self, offset: u32, bytes: u32) -> Option<()> {
        let text = self.after(offset, bytes as usize)?;
        self.events = String::from_utf8_lossy(text).into();
        Some(())
    }

    fn add_count(&mut self, offset: u32) -> Option<()> {
        let cell: Count = self.at(offset)?;
        let &(thread, owner) = self.known.get(&cell.link.owner)?;
        let counts = &mut self.threads[thread].counts;
        match owner {
            Known::Thread => counts.of_thread.push(cell),
            Known::Function(function) => counts.of_functions.push((function, cell)),
            Known::Node(node) => counts.of_nodes.push((node, cell)),
        }
        Some(())
    }

    fn add_thread(&mut self, offset: u32, header: &Header) -> Option<()> {
        let cell: layout::Thread = self.at(offset)?;
        self.known.insert(offset, (self.threads.len(), Known::Thread));
        let counts = CountCells { events: self.events.clone(), ..CountCells::default() };
        self.threads.push(ThreadCells {
            cell,
            last: cell.last.ticks(header.count_shift as u32),
            counts,
            functions: Vec::new(),
            nodes: Vec::new(),
            current: None,
            tallies: Vec::new(),
            trace: Blocks::default(),
        });
        Some(())
    }

    fn add_function(&mut self, offset: u32, header: &Header) -> Option<()> {
        let cell: layout::Function = self.at(offset)?;
        let &(thread, Known::Thread) = self.known.get(&cell.link.owner)? else { return None };
        let is_changing = cell.credit & 1 != 0;
        let left = if cell.countdown == 0 || is_changing {
            0
        } else {
            // Where the countdown is lost or stale, only the calls before its last refill are certain.
            let countdown = (cell.countdown < header.file_bytes).then(|| self.file.aside(cell.countdown)).flatten();
            countdown.map_or(cell.review.skipped.into(), |it| i64::from(layout::Countdown::left(it)))
        };
        let untimed_calls = (cell.credit / 2).saturating_add_signed(-left);
        let functions = &mut self.threads[thread].functions;
        self.known.insert(offset, (thread, Known::Function(functions.len())));
        functions.push(FunctionCell { cell, untimed_calls, last_node: None });
        Some(())
    }

    fn add_tally(&mut self, offset: u32) -> Option<()> {
        let cell: Tally = self.at(offset)?;
        let &(thread, Known::Node(node)) = self.known.get(&cell.link.owner)? else { return None };
        self.threads[thread].tallies.push((node, cell));
        Some(())
    }

    fn add_trace_block(&mut self, offset: u32) -> Option<()> {
        let cell: TraceBlock = self.at(offset)?;
        let &(thread, Known::Thread) = self.known.get(&cell.link.owner)? else { return None };
        self.threads[thread].trace.add(offset, &cell);
        Some(())
    }

    fn add_node(&mut self, offset: u32, kind: Kind) -> Option<()> {
        let cell: layout::Node = self.at(offset)?;
        let &(thread, owner) = self.known.get(&cell.link.owner)?;
        let own = |offset| self.known.get(&offset).filter(|(owner, _)| *owner == thread).map(|&(_, known)| known);
        let cells = &self.threads[thread];
        let (parent, function) = match (kind, owner, own(cell.function)) {
            (Kind::Root | Kind::Overflow, Known::Thread, _) => (None, None),
            (Kind::Call | Kind::Sample, Known::Node(parent), Some(Known::Function(function)))
                if cells.functions[function].cell.link.number() == cell.link.number() =>
            {
                (Some(parent), Some(function))
            }
            _ => return None,
        };
        let index = cells.nodes.len();
        let target = match own(cell.target) {
            Some(Known::Node(target)) if function.is_some() && cells.nodes[target].function == function => target,
            _ => index,
        };
        self.known.insert(offset, (thread, Known::Node(index)));
        let cells = &mut self.threads[thread];
        if let Some(function) = function.filter(|&function| cells.functions[function].cell.review.last_node == offset) {
            cells.functions[function].last_node = Some(index);
        }
        cells.nodes.push(NodeCell { cell, kind, parent, target, function });
        Some(())
    }
}
