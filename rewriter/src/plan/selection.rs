//! Names each function, and decides whether it is measured.

use instr_filters::{Candidate, Name};
use instr_trampolines::{Body, Kind, Site};
use rayon::prelude::*;

use super::functions::Function;
use super::pieces::{Edge, EdgeKind};
use super::{Module, Options};
use crate::input::{Source, names};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    /// With this number in the module.
    Measured(u32),
    Filtered,
    /// Filtered, but a measured function jumps to it. That jump leads to a copy whose exits end the caller's time.
    ExitsOnly,
    Skipped(&'static str),
}

impl Choice {
    pub fn is_copied(self) -> bool {
        matches!(self, Self::Measured(_) | Self::ExitsOnly)
    }
}

/// What users know a function by.
pub struct Label {
    /// The symbol and the readable name of each alias. There is at least one; its symbol may be empty.
    pub names: Vec<(String, String)>,
    pub source: Option<Source>,
}

impl Label {
    pub fn is_measured_by(&self, options: &Options) -> bool {
        let names: Vec<_> = self.names.iter().map(|(symbol, readable)| Name { symbol, readable }).collect();
        options.matcher.measures(&Candidate { names: &names, file: self.source.as_ref().map(|source| &*source.file) })
    }

    /// The name for debuggers.
    pub fn linker_name(&self) -> &str {
        let (symbol, readable) = &self.names[0];
        if symbol.is_empty() { readable } else { symbol }
    }
}

/// One element for each function, but for `measured`.
pub struct Selection {
    pub labels: Vec<Label>,
    pub choices: Vec<Choice>,
    /// The measured functions, by number.
    pub measured: Vec<usize>,
}

impl Selection {
    pub fn new(module: &Module, options: &Options) -> Self {
        let (functions, pieces) = (&module.functions.list, &module.pieces);
        let addresses: Vec<u64> = functions.iter().map(|function| pieces.list[function.head].start()).collect();
        let labelled = functions.par_iter().zip(module.binary.sources(&addresses));
        let labels: Vec<Label> = labelled.map(|(function, source)| label(module, options, function, source)).collect();

        let anchored = module.anchored_functions();
        let pinned = if module.needs_veneers() { module.cannot_take_veneers() } else { vec![false; functions.len()] };
        let judge = |((function, label), pinned): ((&Function, &Label), bool)| {
            let named = module.functions.of_piece[function.head].and_then(|index| anchored.get(&index).copied());
            let wanted = label.is_measured_by(options) && function.size(pieces) >= options.min_size;
            let pinned = pinned.then_some("keeps values in the registers that a jump across a file this large needs");
            (wanted, named.or(pinned).or_else(|| obstacle(module, function)))
        };
        let judged: Vec<(bool, Option<&str>)> = functions.par_iter().zip(&labels).zip(pinned).map(judge).collect();
        let mut measured = Vec::new();
        let choose = |(index, &judged): (usize, &(bool, Option<&'static str>))| match judged {
            (false, _) => Choice::Filtered,
            (true, Some(reason)) => Choice::Skipped(reason),
            (true, None) => {
                measured.push(index);
                Choice::Measured(measured.len() as u32 - 1)
            }
        };
        let mut choices: Vec<Choice> = judged.iter().enumerate().map(choose).collect();

        let mut pending = measured.clone();
        while let Some(function) = pending.pop() {
            let jumps = functions[function].parts(pieces).flat_map(|piece| &piece.edges).filter(|edge| edge.is_jump());
            for callee in jumps.filter_map(|edge| module.functions.of_piece[edge.to.piece]) {
                if choices[callee] == Choice::Filtered && judged[callee].1.is_none() {
                    choices[callee] = Choice::ExitsOnly;
                    pending.push(callee);
                }
            }
        }
        Self { labels, choices, measured }
    }
}

fn label(module: &Module, options: &Options, function: &Function, source: Option<Source>) -> Label {
    let head = &module.pieces.list[function.head];
    let names = match head.symbol {
        Some(symbol) => {
            module.binary.symbols[symbol].names.iter().map(|name| (name.to_string(), names::readable(name))).collect()
        }
        None if module.pieces.main == Some(head.start()) => vec![(String::new(), "main".to_owned())],
        None => vec![(String::new(), format!("{}+{:#x}", options.module_name, head.start()))],
    };
    Label { names, source }
}

/// Why the function has to stay where it is, if it has.
fn obstacle(module: &Module, function: &Function) -> Option<&'static str> {
    function.pieces.iter().find_map(|&index| {
        let piece = &module.pieces.list[index];
        let scan = &piece.scan;
        if piece.unexplained {
            return Some("no symbol, unwind entry or direct call shows that this is code");
        }
        if piece.unwind_entry.is_some_and(|entry| module.unwind.entries[entry].signal_frame) {
            return Some("returns from signal handlers, and unwinders know it by its bytes");
        }
        if piece.unwind_entry.is_some_and(|entry| module.unwind.landing_pads(entry).is_err()) {
            return Some("its unwind information cannot be moved");
        }
        let is_undecodable = |site: &Site| site.kind == Kind::Undecodable;
        if index == function.head && scan.has(Kind::Undecodable) && scan.reaches(piece.start(), is_undecodable) {
            return Some("has an instruction that instr cannot decode");
        }
        let calls_next = |site: &Site| {
            site.kind == Kind::Call && site.end() < scan.length && site.target == piece.start() + u64::from(site.end())
        };
        let passes_own_address = |edge: &Edge| {
            let facts = &module.pieces.list[edge.to.piece].scan.facts;
            // With no symbols, the rest of a function that calls over its data seems to be the next function.
            let is_own_rest = || edge.to.piece == index + 1 && piece.unwind_entry.is_none() && !scan.has(Kind::Return);
            let reads = facts.takes_return_address || (facts.copies_return_address && is_own_rest());
            // `vfork` only keeps it safe from the child.
            edge.kind == EdgeKind::Call && edge.to.offset == 0 && reads && !facts.system_call
        };
        if piece.edges.iter().any(passes_own_address) {
            return Some("calls a function that reads what follows the call");
        }
        // A table among the code may hold what looks like such a call.
        let may_lead_there = |site: &Site| calls_next(site) || site.kind == Kind::JumpIndirect;
        if scan.sites.iter().any(calls_next) && (index != function.head || scan.reaches(piece.start(), may_lead_there))
        {
            return Some("reads its own address with a call");
        }
        scan.facts.immovable.or_else(|| {
            let mut jumps = scan.sites.iter().filter(|site| site.kind == Kind::JumpIndirect).peekable();
            jumps.peek()?;
            let body: Body = module.bare_body(function, index);
            jumps.find_map(|site| module.isa.objection_to_jump(&body, site))
        })
    })
}
