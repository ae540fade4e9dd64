//! Turns a function, or one of its calls, into a source line.

use std::path::Path;
use std::rc::Rc;

use instr_profile::Function;
use serde::{Deserialize, Serialize};

/// What the files that were rewritten say about their code. Addresses are those of the originals.
pub trait Sources {
    /// The source line of the instruction at an address in `function`.
    fn line(&self, function: &Function, address: u64) -> Option<Line>;

    /// If that line is in code that was inlined, the line of `function` itself that calls it.
    fn inlined_at(&self, function: &Function, address: u64) -> Option<Line>;

    /// The calls and tail calls of `function`, in order of address. Empty if its file is gone.
    fn calls(&self, function: &Function) -> Vec<Call>;
}

/// For a run whose files are not at hand.
pub struct NoSources;

impl Sources for NoSources {
    fn line(&self, _: &Function, _: u64) -> Option<Line> {
        None
    }

    fn inlined_at(&self, _: &Function, _: u64) -> Option<Line> {
        None
    }

    fn calls(&self, _: &Function) -> Vec<Call> {
        Vec::new()
    }
}

/// A line of source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    /// The path on the machine that compiled it.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
}

/// A call instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Call {
    /// Where it starts.
    pub address: u64,
    /// Where the next instruction starts.
    pub end: u64,
    /// It is a tail call.
    pub is_jump: bool,
    /// What it calls.
    pub callee: Callee,
}

/// How a call names its target.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Callee {
    /// A function of the same file.
    Address(u64),
    /// A symbol that the loader binds.
    Symbol(String),
    /// A pointer.
    Unknown,
}

impl Call {
    /// Whether this call, which `caller` makes, names `callee`.
    pub fn leads_to(&self, caller: &Function, callee: &Function) -> bool {
        match &self.callee {
            Callee::Address(address) => callee.address == Some(*address) && callee.module == caller.module,
            Callee::Symbol(symbol) => callee.symbol.as_ref() == Some(symbol),
            Callee::Unknown => false,
        }
    }
}

/// A function, or a spot in it, as facts and scripts name one. Numbers other than the address are function ids.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub function: usize,
    /// The OpenMP region of `function` that holds the spot.
    pub region: Option<usize>,
    /// The spot is a call to this function.
    pub calls: Option<usize>,
    /// Of several such calls, it is the first after a call to this one.
    pub after: Option<usize>,
    /// An address in the instruction, if that is known.
    pub address: Option<u64>,
}

/// Where a [`Place`] is.
#[derive(Debug, Clone, Default)]
pub struct Position {
    pub line: Option<Line>,
    pub address: Option<u64>,
}

impl Line {
    /// Such as `halo.c:41`.
    pub fn short(&self) -> String {
        format!("{}:{}", Path::new(&self.file).file_name().unwrap_or_default().to_string_lossy(), self.line)
    }
}

pub struct Locator {
    pub functions: Vec<Function>,
    pub sources: Rc<dyn Sources>,
}

impl Locator {
    pub fn function(&self, id: usize) -> Result<&Function, String> {
        self.functions.get(id).ok_or_else(|| format!("{id} is not the id of a function"))
    }

    pub fn position(&self, place: &Place) -> Result<Position, String> {
        let function = self.function(place.region.unwrap_or(place.function))?;
        let [callee, earlier] = [place.calls, place.after].map(|id| id.map(|id| self.function(id)).transpose());
        let address = match (place.address, callee?) {
            (None, Some(callee)) => self.call_site(function, callee, earlier?),
            (address, _) => address,
        };
        let own_line = || Some(Line { file: function.file.clone()?, line: function.line? });
        let line = address.and_then(|address| self.sources.line(function, address)).or_else(own_line);
        Ok(Position { line, address: address.or(function.address) })
    }

    pub fn inlined_at(&self, place: &Place) -> Result<Option<Line>, String> {
        let function = self.function(place.region.unwrap_or(place.function))?;
        Ok(place.address.and_then(|address| self.sources.inlined_at(function, address)))
    }

    /// The line, or else the module and the address.
    pub fn describe(&self, place: &Place) -> Result<String, String> {
        let function = self.function(place.function)?;
        Ok(match self.position(place)? {
            Position { line: Some(line), .. } => line.short(),
            Position { address: Some(address), .. } => format!("{}+{address:#x}", function.module),
            _ => function.module.clone(),
        })
    }

    /// `None` where nothing tells calls on different lines apart: a wrong line is worse than the function's own.
    fn call_site(&self, function: &Function, callee: &Function, earlier: Option<&Function>) -> Option<u64> {
        let calls = self.sources.calls(function);
        let to = |callee: &Function| -> Vec<(Option<u32>, u64)> {
            let calls = calls.iter().filter(|call| call.leads_to(function, callee));
            calls.map(|call| (self.sources.line(function, call.address).map(|line| line.line), call.address)).collect()
        };
        let candidates = to(callee);
        let &(first_line, first) = candidates.first()?;
        if candidates[1..].iter().all(|&(line, _)| line.is_some() && line == first_line) {
            return Some(first);
        }
        let earlier = to(earlier?).into_iter().min()?;
        candidates.into_iter().filter(|&candidate| candidate > earlier).min().map(|(_, address)| address)
    }
}
