//! Code that must run at its own address, because something compares the program counter with that address.

use std::ops::Range;

use instr_trampolines::Kind;
use rustc_hash::FxHashMap;

use super::Module;
use super::pieces::{EdgeKind, Piece};
use crate::input::Builtins;

impl Module<'_> {
    /// The functions with such code, each with the reason.
    pub fn anchored_functions(&self) -> FxHashMap<usize, &'static str> {
        const RESTARTABLE: &str = "has a restartable sequence, which the kernel knows by its address";
        const CANCELLABLE: &str = "has a system call that a signal handler knows by its address";
        const BUILTIN: &str = "is or may be a V8 built-in, which looks up its own return addresses";
        let pieces = self.restartable_pieces().map(|piece| (piece, RESTARTABLE));
        let pieces = pieces.chain(self.pieces_with_marked_system_call().map(|piece| (piece, CANCELLABLE)));
        let pieces = pieces.chain(self.v8_builtins().map(|piece| (piece, BUILTIN)));
        pieces.filter_map(|(piece, reason)| Some((self.functions.of_piece[piece]?, reason))).collect()
    }

    /// The first piece of each function that may be one.
    fn v8_builtins(&self) -> impl Iterator<Item = usize> {
        let builtins = self.binary.v8_builtins();
        let is_unnamed = builtins == Some(Builtins::Unnamed);
        let blocks = match builtins {
            Some(Builtins::At(block)) => vec![block],
            Some(Builtins::Unnamed) => self.islands(),
            None => Vec::new(),
        };
        self.functions.list.iter().map(|function| function.head).filter(move |&head| {
            let head = &self.pieces.list[head];
            blocks.iter().any(|block| block.contains(&head.start())) && !(is_unnamed && head.symbol.is_some())
        })
    }

    /// The long stretches of code that call nothing far away. V8's built-ins reach all else through a register.
    fn islands(&self) -> Vec<Range<u64>> {
        const SIZES: Range<u64> = 512 << 10..4 << 20;
        let is_elsewhere = |piece: &Piece, target: u64| {
            let is_function = || self.pieces.place(target).is_some_and(|place| place.offset == 0);
            self.binary.plt.iter().any(|plt| plt.contains(&target))
                || (target.abs_diff(piece.start()) > SIZES.end && is_function())
        };
        let calls_out = |piece: &Piece| {
            !piece.unexplained && piece.targets().any(|(to, kind)| kind == EdgeKind::Call && is_elsewhere(piece, to))
        };
        let runs = self.pieces.disjoint().split(calls_out);
        let ranges = runs.filter_map(|run| Some(run.first()?.start()..run.last()?.range().end));
        ranges.filter(|range| range.end - range.start >= SIZES.start).collect()
    }

    /// By convention, the descriptors of `rseq(2)` are gathered in one section.
    fn restartable_pieces(&self) -> impl Iterator<Item = usize> {
        const DESCRIPTOR_BYTES: usize = 32;
        const START_FIELD: u64 = 8;
        let descriptors = self.binary.section("__rseq_cs").unwrap_or_default().step_by(DESCRIPTOR_BYTES);
        let starts = descriptors.map_while(|descriptor| self.binary.word_at(descriptor.checked_add(START_FIELD)?));
        starts.filter_map(|start| Some(self.pieces.place(start)?.piece))
    }

    /// Since 2.41, glibc cancels a blocked thread only if it finds it between two labels around a system call. What
    /// shows this is that other code takes the address of the second label, a return that the call runs into.
    fn pieces_with_marked_system_call(&self) -> impl Iterator<Item = usize> {
        let (pieces, of_piece) = (&self.pieces, &self.functions.of_piece);
        let makes_any = pieces.list.iter().any(|piece| piece.scan.facts.system_call);
        let taken = makes_any.then(|| self.taken_addresses()).into_iter().flatten();
        taken.filter_map(|(taker, address)| {
            let (place, before) = (pieces.place(address)?, pieces.place(address.checked_sub(1)?)?.piece);
            let (call, label): (&Piece, &Piece) = (&pieces.list[before], &pieces.list[place.piece]);
            let is_marked = call.scan.facts.system_call
                && (before == place.piece || call.scan.falls_through())
                && label.scan.sites.iter().any(|site| site.offset == place.offset && site.kind == Kind::Return);
            (is_marked && taker.is_none_or(|taker| of_piece[before] != of_piece[taker])).then_some(before)
        })
    }

    /// Each with the piece that takes it, unless it is in the global offset table, where aarch64's linkers leave it.
    fn taken_addresses(&self) -> impl Iterator<Item = (Option<usize>, u64)> {
        let direct = self.pieces.list.iter().enumerate().flat_map(move |(taker, piece)| {
            let taken = piece.edges.iter().filter(|edge| edge.kind == EdgeKind::Address);
            taken.map(move |edge| (Some(taker), self.pieces.address(edge.to)))
        });
        let slots = self.binary.section(".got").unwrap_or_default().step_by(size_of::<u64>());
        direct.chain(slots.map_while(|slot| Some((None, self.binary.word_at(slot)?))))
    }
}
