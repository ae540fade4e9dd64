//! What copying a function's indirect jumps has to allow for.

use instr_trampolines::{Body, Kind, Site, Translation};

use super::Module;
use super::functions::Function;
use super::pieces::{EdgeKind, Place};
use crate::unwind::Cfa;

impl Module<'_> {
    /// A piece and what its function's own code says about it, with no probes.
    pub fn bare_body<'b>(&'b self, function: &Function, index: usize) -> Body<'b> {
        const RED_ZONE: u32 = 128;
        let (pieces, piece) = (&self.pieces, &self.pieces.list[index]);
        // Compilers keep data below the stack pointer only in functions that call nothing.
        let is_leaf = || !function.any_scan(pieces, |scan| scan.sites.iter().any(Site::calls));
        let has_frame_pointer = || piece.rows.iter().any(|row| matches!(row.cfa, Cfa::FramePointer(_)));
        let mut body = Body {
            number: index as u32,
            code: piece.code,
            scan: &piece.scan,
            entry: None,
            returns_flags: false,
            red_zone: 0,
            jumps_carry_flags: false,
            scratch_in_use: function.parts(pieces).fold(0, |all, piece| all | piece.scan.facts.scratch_in_use),
            shadow_stack: self.binary.shadow_stack,
            translations: &[],
            switches: &[],
            landing_pads: &[],
        };
        if piece.scan.has(Kind::JumpIndirect) {
            let by_frame_pointer = (piece.rows.is_empty() || has_frame_pointer()) && is_leaf();
            let depths = function.parts(pieces).map(|piece| &piece.scan.facts).map(|facts| {
                facts.below_stack_pointer.max(if by_frame_pointer { facts.below_frame_pointer } else { 0 })
            });
            body.red_zone = depths.max().unwrap_or(0).min(RED_ZONE);
            body.jumps_carry_flags = (self.jump_targets(function).into_iter())
                .any(|place| self.isa.reads_flags_first(pieces.list[place.piece].code_from(place.offset)));
        }
        body
    }

    /// Where the function's indirect jumps may land: what its tables hold, its labels, and what nothing else leads to.
    fn jump_targets(&self, function: &Function) -> Vec<Place> {
        let parts = || function.parts(&self.pieces);
        let mut reached: Vec<u64> =
            parts().flat_map(|piece| piece.scan.sites.iter().filter_map(Site::jump_target)).collect();
        let entries = parts().filter_map(|piece| piece.unwind_entry);
        reached.extend(entries.flat_map(|entry| self.unwind.landing_pads(entry).unwrap_or_default()));
        reached.sort_unstable();
        let blocks = function
            .pieces
            .iter()
            .flat_map(|&piece| self.pieces.list[piece].scan.block_starts().map(move |offset| Place { piece, offset }));
        let blocks = blocks.chain(function.pieces[1..].iter().map(|&piece| Place { piece, offset: 0 }));
        let orphans = blocks.filter(|&place| reached.binary_search(&self.pieces.address(place)).is_err());
        let labels = parts().flat_map(|piece| &piece.edges).filter(|edge| edge.kind == EdgeKind::Address);
        let labels = labels.map(|edge| edge.to).filter(|to| to.offset != 0 && function.pieces.contains(&to.piece));
        orphans.chain(labels).chain(function.likely_targets.iter().copied()).collect()
    }

    /// The pieces whose addresses the function's indirect jumps translate. There are none if all are tail calls.
    pub fn translations(&self, function: &Function) -> Vec<Translation> {
        let (mut jumps, mut inside_frame) = (false, false);
        for piece in function.parts(&self.pieces) {
            for site in piece.scan.sites.iter().filter(|site| site.kind == Kind::JumpIndirect) {
                jumps = true;
                inside_frame |= !piece.frame_is_empty(site.offset, self.isa.call_push());
            }
        }
        if !jumps || (!inside_frame && self.jump_targets(function).is_empty()) {
            return Vec::new();
        }
        // A jump tries them one after another.
        const FEW_PIECES: usize = 4;
        let targets = (function.pieces.len() > FEW_PIECES).then(|| self.jump_targets(function));
        let may_be_hit = |index| targets.as_ref().is_none_or(|all| all.iter().any(|target| target.piece == index));
        let own = function.pieces.iter().map(|&index| (index, &self.pieces.list[index]));
        own.filter(|&(index, piece)| piece.host.is_none() && (index == function.head || may_be_hit(index)))
            .map(|(index, piece)| Translation {
                number: index as u32,
                address: piece.start(),
                length: piece.scan.length,
            })
            .collect()
    }
}
