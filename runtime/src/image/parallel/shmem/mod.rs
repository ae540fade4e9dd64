//! Records what OpenSHMEM's calls move and allocate.

mod names;

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use self::names::{Contribution, Members, Plain, Product};
pub use self::names::{Operation, action};
use super::ask;
use super::buffers::{Buffer, Shape};
use super::ledger::Flow;
use super::map::Map;
use super::resources::Level;
use crate::image::arch;
use crate::image::gates::loader::Symbols;
use crate::image::gates::{Call, Gate};
use crate::image::thread::Thread;
use crate::layout::parallel::Quantity;
use crate::layout::trace::{Record, one_sided};

/// What recording asks the library.
#[derive(Clone, Copy)]
enum Question {
    OwnPe,
    OwnPeInTeam,
    TeamSize,
}

const SYMBOLS: [&str; 3] = ["shmem_my_pe", "shmem_team_my_pe", "shmem_team_n_pes"];

#[derive(Default)]
pub struct Shared {
    /// The address of each of [`SYMBOLS`], or 0.
    functions: [AtomicUsize; SYMBOLS.len()],
    /// The size of each block of the symmetric heap.
    blocks: Map<u64>,
    level: Level,
}

impl Shared {
    pub fn prepare(&self, library: Symbols) -> bool {
        for (function, symbol) in self.functions.iter().zip(SYMBOLS) {
            library.find(symbol).into_iter().for_each(|address| function.store(address, Relaxed));
        }
        self.functions[Question::OwnPe as usize].load(Relaxed) != 0
    }

    fn ask<const N: usize>(&self, question: Question, arguments: [usize; N]) -> Option<u32> {
        let function = Some(self.functions[question as usize].load(Relaxed)).filter(|&function| function != 0)?;
        // SAFETY: A call that needs the library to be initialised, and any team to be valid, has just succeeded.
        Some(unsafe { ask(function, arguments) } as u32)
    }

    /// How many times its count this PE has contributed to a collective operation.
    fn copies(&self, call: &Call, contribution: Contribution, members: Members) -> Option<u32> {
        let (int, team) = (|index: u8| call.argument(index.into()) as u32, [call.argument(0)]);
        match (contribution, members) {
            (_, Members::Team) if call.result as i32 != 0 => None,
            (Contribution::Once, _) => Some(1),
            (Contribution::ToEach, Members::Team) => self.ask(Question::TeamSize, team),
            (Contribution::ToEach, Members::ActiveSet(set)) => Some(int(set + 2)),
            (Contribution::RootOnce(root), Members::Team) => {
                Some((self.ask(Question::OwnPeInTeam, team)? == int(root)).into())
            }
            (Contribution::RootOnce(root), Members::ActiveSet(set)) => {
                Some((self.ask(Question::OwnPe, [])? == int(set) + (int(root) << int(set + 1))).into())
            }
        }
    }

    /// Records that one block is given back and another taken. Either may be null.
    fn exchange(&self, thread: &mut Thread, old: usize, new: usize, bytes: u64) {
        let bytes = if new == 0 { 0 } else { bytes };
        let freed = self.blocks.with(|blocks| {
            let freed = blocks.remove((old, 0));
            blocks.insert((new, 0), bytes);
            freed.unwrap_or(0)
        });
        thread.tally(Quantity::SymmetricBytes, [bytes]);
        self.level.change(bytes as i64 - freed as i64, &mut thread.process.header().usage.symmetric_peak);
    }
}

impl Plain {
    #[inline(never)]
    fn trace(self, call: &Call, thread: &mut Thread, is_get: bool, peer: u32, bytes: u64) {
        let blocks = self.local.is_some() && !self.is_nonblocking;
        let flags = if is_get { one_sided::GET } else { 0 } | if blocks { one_sided::BLOCKS } else { 0 };
        let ended = arch::ticks();
        thread.parallel.calls.open.ended = Some(ended);
        let remote = call.argument(self.remote.into()) as u64;
        thread.trace_quickly(Record::OneSided, ended, &[flags, peer.into(), bytes, remote]);
        if let Some(local) = self.local.filter(|_| bytes > 0 && thread.records_buffers()) {
            let (address, site) = (call.argument(local.into()), thread.parallel.calls.open.site);
            let buffer = Buffer { address, span: bytes as usize, shape: Shape::Solid, is_incoming: is_get, site };
            thread.lend(&buffer, !is_get);
            if blocks {
                thread.take_back(&buffer, 0);
            }
        }
    }
}

pub fn observe(operation: &Operation, gate: &Gate, call: &mut Call, thread: &mut Thread) {
    call.forward(gate, thread);
    let shared = &thread.process.parallel.shmem;
    let word = |index: u8| call.argument(index.into()) as u64;
    let int = |index: u8| word(index) as u32;
    let product = |factors: Product| factors.into_iter().flatten().map(word).product::<u64>();
    match *operation {
        Operation::Transfer { flow, element_bytes, count, peer, plain } => {
            let bytes = product(count) * u64::from(element_bytes);
            thread.tally_message(flow, bytes);
            if let Some(own) = shared.ask(Question::OwnPe, []) {
                thread.add_traffic(flow, own, int(peer), bytes);
            }
            if let Some(plain) = plain.filter(|_| thread.process.launch.settings.trace && thread.is_tracing()) {
                plain.trace(call, thread, flow == Flow::In, int(peer), bytes);
            }
        }
        Operation::Collective { element_bytes, count, count_is_int, contribution, members } => {
            let count = if count_is_int { int(count).into() } else { word(count) };
            let copies = shared.copies(call, contribution, members).unwrap_or(0);
            thread.tally(Quantity::CollectiveBytes, [count * u64::from(element_bytes) * u64::from(copies)]);
        }
        Operation::Allocate { size, frees } => {
            let bytes = product(size);
            let old = if frees && (call.result != 0 || bytes == 0) { call.argument(0) } else { 0 };
            shared.exchange(thread, old, call.result, bytes);
        }
        Operation::Free => shared.exchange(thread, call.argument(0), 0, 0),
    }
}
