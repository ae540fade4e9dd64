//! Reads and rewrites a function's exception table (LSDA), in the format that GCC and LLVM share.
//!
//! A table is a header, the call sites, chains of actions, the types that actions index backwards from a base, and,
//! after that base, the lists of types in exception specifications.

use std::ops::Range;

use gimli::DwEhPe;
use rustc_hash::FxHashSet;

use super::draft::{Draft, Target};
use super::error::{Result, UnwindError};
use super::moves::Move;
use super::pointer::{Cursor, RELATIVE_32, field_size};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct CallSite {
    pub range: Range<u64>,
    pub landing_pad: Option<u64>,
    /// One more than the offset of the first action, or 0 for none.
    pub action: u64,
}

/// The parts of a table that its call sites lead to; the format states no sizes for them.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Handlers<'a> {
    actions: &'a [u8],
    type_encoding: Option<DwEhPe>,
    /// In the order of the file, so the highest index comes first.
    types: Vec<u64>,
    specifications: &'a [u8],
}

pub(super) struct Lsda<'a> {
    pub call_sites: Vec<CallSite>,
    pub handlers: Handlers<'a>,
}

impl<'a> Lsda<'a> {
    /// Reads the table at the start of `rest`, which belongs to the code in `function`.
    pub fn parse(mut rest: Cursor<'a>, function: &Range<u64>, is_code: impl Fn(u64) -> bool) -> Result<Self> {
        let pad_base = match rest.encoding()? {
            Some(encoding) if encoding.is_indirect() => return Err(UnwindError::Unsupported("indirect addresses")),
            Some(encoding) => Some(rest.pointer(encoding)?.target),
            None => None,
        };
        let types = match rest.encoding()? {
            Some(encoding) => Some((encoding, rest.unsigned()?.wrapping_add(rest.address()))),
            None => None,
        };
        let encoding = DwEhPe(rest.byte()?);
        if encoding != encoding.format() {
            return Err(UnwindError::Unsupported("call sites given as addresses"));
        }
        let mut table = rest.block()?;
        let mut call_sites: Vec<CallSite> = Vec::new();
        while !table.is_empty() {
            let free = call_sites.last().map_or(function.start, |last| last.range.end);
            let site = call_site(&mut table, encoding, function.start, pad_base.unwrap_or(function.start)).ok().filter(
                |site| {
                    free <= site.range.start && site.range.end <= function.end && site.landing_pad.is_none_or(&is_code)
                },
            );
            match site {
                Some(site) => call_sites.push(site),
                // When LLVM splits a function, each part's table claims to run on through those of the later parts.
                None if pad_base.is_some() => break,
                None => return Err(UnwindError::Corrupt("call site")),
            }
        }
        Ok(Self { handlers: Handlers::parse(rest, types, &call_sites)?, call_sites })
    }

    /// Appends the table for a copy.
    pub fn write(&self, moved: &Move, translate: &dyn Fn(u64) -> u64, draft: &mut Draft) -> Result<()> {
        let sites: Vec<_> = (self.call_sites.iter())
            .filter(|site| site.range.start.max(moved.original.start) < site.range.end.min(moved.original.end))
            .map(|site| (site, site.landing_pad.map(translate)))
            .collect();
        // Pads are unsigned offsets from a base, which is the start of the code unless stated; offset 0 means none.
        let lowest_pad = sites.iter().filter_map(|&(_, pad)| pad).min();
        let pad_base = lowest_pad.map_or(moved.copy.start, |pad| pad.saturating_sub(1).min(moved.copy.start));
        if pad_base == moved.copy.start {
            draft.bytes.push(gimli::DW_EH_PE_omit.0);
        } else {
            draft.bytes.push(RELATIVE_32.0);
            draft.pointer(RELATIVE_32, Target::Address(pad_base))?;
        }

        let mut table = Draft::default();
        for (site, pad) in sites {
            let (start, end) = (moved.offset_of(site.range.start), moved.offset_of(site.range.end));
            let size = end.checked_sub(start).ok_or(UnwindError::Inconsistent(moved.original.start))?;
            for number in [start, size, pad.map_or(0, |pad| pad - pad_base), site.action] {
                table.unsigned(number);
            }
        }
        let mut body = Draft::default();
        body.bytes.push(gimli::DW_EH_PE_uleb128.0);
        body.unsigned(table.offset() as u64);
        body.bytes.extend(table.bytes);
        self.handlers.write_around(&body.bytes, draft)
    }
}

fn call_site(table: &mut Cursor, encoding: DwEhPe, function: u64, pad_base: u64) -> Result<CallSite> {
    let start = function.saturating_add(table.number(encoding)?);
    let range = start..start.saturating_add(table.number(encoding)?);
    let landing_pad = Some(table.number(encoding)?).filter(|&pad| pad != 0).map(|pad| pad_base.wrapping_add(pad));
    Ok(CallSite { range, landing_pad, action: table.unsigned()? })
}

impl<'a> Handlers<'a> {
    /// `rest` starts at the actions; `types` is the encoding and the base address of the types.
    fn parse(rest: Cursor<'a>, types: Option<(DwEhPe, u64)>, call_sites: &[CallSite]) -> Result<Self> {
        let (actions, filters) = follow_actions(rest, call_sites)?;
        let Some((encoding, base)) = types else { return Ok(Self { actions, ..Self::default() }) };
        let base = base.wrapping_sub(rest.address());
        let (mut type_count, mut specifications_size) = (0, 0);
        for filter in filters {
            if filter >= 0 {
                type_count = type_count.max(filter.unsigned_abs());
                continue;
            }
            let mut list = rest.at(base)?.at(filter.unsigned_abs() - 1)?;
            while let index @ 1.. = list.unsigned()? {
                type_count = type_count.max(index);
            }
            specifications_size = specifications_size.max(list.address() - rest.address() - base);
        }
        let first_type = type_count.checked_mul(field_size(encoding)? as u64).and_then(|size| base.checked_sub(size));
        let mut table = rest.at(first_type.ok_or(UnwindError::Corrupt("type index"))?)?;
        let types = (0..type_count).map(|_| Ok(table.pointer(encoding)?.target)).collect::<Result<_>>()?;
        Ok(Self {
            actions,
            type_encoding: Some(encoding),
            types,
            specifications: table.take(specifications_size)?.rest(),
        })
    }

    /// Appends the part of the header that locates the types, then the call sites, then the handlers.
    fn write_around(&self, call_sites: &[u8], draft: &mut Draft) -> Result<()> {
        let encoding = self.type_encoding.unwrap_or(gimli::DW_EH_PE_omit);
        draft.bytes.push(encoding.0);
        if self.type_encoding.is_some() {
            draft.unsigned((call_sites.len() + self.actions.len() + self.types.len() * field_size(encoding)?) as u64);
        }
        draft.bytes.extend_from_slice(call_sites);
        draft.bytes.extend_from_slice(self.actions);
        for &target in &self.types {
            draft.pointer(encoding, Target::Address(target))?;
        }
        draft.bytes.extend_from_slice(self.specifications);
        Ok(())
    }
}

/// The bytes of the action table as far as the call sites use it, and the type filters found there.
fn follow_actions<'a>(mut table: Cursor<'a>, call_sites: &[CallSite]) -> Result<(&'a [u8], FxHashSet<i64>)> {
    let (mut visited, mut filters, mut size) = (FxHashSet::default(), FxHashSet::default(), 0);
    for site in call_sites {
        let mut next = site.action.checked_sub(1);
        while let Some(offset) = next.filter(|&offset| visited.insert(offset)) {
            let mut action = table.at(offset)?;
            filters.insert(action.signed()?);
            let link = action.address() - table.address();
            next = Some(action.signed()?).filter(|&distance| distance != 0).map(|by| link.wrapping_add_signed(by));
            size = size.max(action.address() - table.address());
        }
    }
    Ok((table.take(size)?.rest(), filters))
}
