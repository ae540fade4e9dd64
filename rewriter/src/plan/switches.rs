//! Translated twins of the constant tables that a function's indirect jumps read.

use instr_trampolines::{Kind, Site, Switch, Translation};

use super::Module;
use super::functions::Function;
use super::pieces::Place;

const MOST_CASES: u64 = 1 << 13;
/// A twin is named by an address of 31 bits, and lies above the image and the copies.
const LARGEST_IMAGE: u64 = 1 << 28;

/// A table whose first entries all lead into one function.
pub struct Cases {
    pub table: u64,
    pub relative: bool,
    pub targets: Vec<Place>,
}

/// Those of one function.
#[derive(Default)]
pub struct Switches {
    /// For each piece that has any, in its order.
    pub jumps: Vec<(usize, Switch)>,
    /// By address.
    pub tables: Vec<Cases>,
    /// No indirect jump of the function needs any other translation.
    pub are_complete: bool,
}

impl Cases {
    pub fn entry_bytes(&self) -> usize {
        if self.relative { 4 } else { 8 }
    }
}

impl Switches {
    pub fn of_piece(&self, piece: usize) -> Vec<Switch> {
        self.jumps.iter().filter(|&&(owner, _)| owner == piece).map(|&(_, switch)| switch).collect()
    }
}

impl Module<'_> {
    pub fn switches(&self, function: &Function, translations: &[Translation]) -> Switches {
        if translations.is_empty() {
            return Switches::default();
        }
        let (mut jumps, mut all_jumps) = (Vec::new(), 0);
        for &piece in function.pieces.iter().filter(|&&piece| self.pieces.list[piece].scan.has(Kind::JumpIndirect)) {
            let body = self.bare_body(function, piece);
            let sites = body.scan.sites.iter().filter(|site| site.kind == Kind::JumpIndirect);
            jumps.extend(
                sites
                    .inspect(|_| all_jumps += 1)
                    .filter_map(|site| Some((piece, self.isa.recognise_switch(&body, site)?))),
            );
        }
        let mut forms: Vec<(u64, bool)> = jumps.iter().map(|(_, switch)| (switch.table, switch.relative)).collect();
        forms.sort_unstable();
        forms.dedup_by_key(|&mut (table, _)| table);
        let ends = forms.iter().skip(1).map(|&(next, _)| next).chain([u64::MAX]);
        let read = |(&(table, relative), end)| self.cases(translations, table, relative, end);
        let tables: Vec<Cases> = forms.iter().zip(ends).map(read).filter(|cases| !cases.targets.is_empty()).collect();
        jumps.retain_mut(|(_, switch)| {
            let found = tables.binary_search_by_key(&switch.table, |cases| cases.table).map(|index| &tables[index]);
            let found = found.ok().filter(|cases| cases.relative == switch.relative);
            found.map(|cases| switch.cases = cases.targets.len() as u32).is_some()
        });
        let are_complete = jumps.len() == all_jumps && self.are_guarded(function, &jumps, &tables);
        jumps.iter_mut().for_each(|(_, switch)| switch.is_complete = are_complete);
        Switches { jumps, tables, are_complete }
    }

    /// Whether each jump can be reached only through a guard that lets no index past the end of its twin.
    fn are_guarded(&self, function: &Function, jumps: &[(usize, Switch)], tables: &[Cases]) -> bool {
        let branches = function.parts(&self.pieces).flat_map(|piece| &piece.scan.sites).filter_map(Site::jump_target);
        let cases = tables.iter().flat_map(|cases| &cases.targets).map(|&place| self.pieces.address(place));
        let mut landings: Vec<u64> = branches.chain(cases).collect();
        landings.sort_unstable();
        jumps.iter().all(|&(piece, switch)| {
            switch.guard.filter(|guard| guard.bound <= switch.cases).is_some_and(|guard| {
                let [first, last] =
                    [guard.start, switch.jump.offset].map(|offset| self.pieces.address(Place { piece, offset }));
                landings.get(landings.partition_point(|&at| at <= first)).is_none_or(|&next| next > last)
            })
        })
    }

    fn cases(&self, translations: &[Translation], table: u64, relative: bool, end: u64) -> Cases {
        let mut cases = Cases { table, relative, targets: Vec::new() };
        let is_near = relative || table.saturating_add(self.binary.image.span()) < LARGEST_IMAGE;
        let bytes = self.binary.image.constant_bytes_from(table).filter(|_| is_near).unwrap_or_default();
        let target = |entry: &[u8]| match entry.try_into() {
            Ok(address) => Some(u64::from_le_bytes(address)),
            Err(_) => Some(table.wrapping_add_signed(i32::from_le_bytes(entry.try_into().ok()?).into())),
        };
        let place = |target: u64| {
            translations.iter().find_map(|translation| {
                let (piece, offset) = (translation.number as usize, target.wrapping_sub(translation.address));
                self.pieces.list[piece].scan.starts_at(offset).then_some(Place { piece, offset: offset as u32 })
            })
        };
        let most = ((end - table) / cases.entry_bytes() as u64).min(MOST_CASES) as usize;
        cases.targets = bytes.chunks_exact(cases.entry_bytes()).take(most).map_while(|e| place(target(e)?)).collect();
        cases
    }
}
