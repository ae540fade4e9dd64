//! Reads aarch64 code.

use std::collections::BTreeSet;

use super::liveness::{self, FLAGS, SCRATCH};
use super::word::{BYTES, Form, PAGE, Register, Word};
use crate::{Code, Facts, Kind, Scan, Site, Via};

/// How many instructions are searched for the other half of an address. Compilers hoist the first out of loops.
const SEARCHED: usize = 64;

const CLONE_CALLS: [u32; 2] = [220, 435];

pub fn scan(code: Code, done: &dyn Fn(&Scan) -> bool) -> Scan {
    let mut scan = Scan::default();
    // The words ahead that the code loads as literals.
    let mut literals = BTreeSet::new();
    for (address, word) in Word::all(code) {
        let offset = scan.length;
        scan.add_instruction(BYTES as usize);
        let form = if literals.remove(&address) { Form::Trap } else { word.form() };
        let mut target = word.target(address).unwrap_or(0);
        match form {
            Form::Page(_) => target += completion(code, offset, word.destination()).unwrap_or(0),
            Form::Literal(1..) => literals.extend((0..literal_words(word)).map(|index| target + 4 * index)),
            Form::CallIndirect | Form::JumpIndirect if word.is_plain_indirect() => {
                let slot = slot_loaded_into(code, offset, word.source(), form == Form::CallIndirect);
                scan.facts.likely_slots.extend(slot.map(|slot| (offset, slot)));
            }
            _ => {}
        }
        note_facts(code, offset, word, form, &mut scan.facts);
        if let Some(kind) = kind(word, form) {
            let site = Site { offset, length: BYTES as u8, operand_at: 0, kind, flags_needed_after: false, target };
            scan.sites.push(site);
        }
        if done(&scan) {
            break;
        }
    }
    let code = Code { bytes: &code.bytes[..scan.length as usize], ..code };
    scan.facts.copies_return_address = copies_return_address(code);
    scan.facts.takes_return_address = reads_at_return_address(code);
    for call in scan.sites.iter_mut().filter(|site| site.calls()) {
        if call.kind == Kind::Call && jumps_over_data(code, call) {
            scan.facts.immovable = Some("reads its own address with a call");
        }
        call.flags_needed_after = calls_tls_descriptor(code, call.offset)
            || liveness::reads_before_writing(code, call.end(), FLAGS | scan.facts.scratch_in_use);
    }
    scan
}

fn kind(word: Word, form: Form) -> Option<Kind> {
    Some(match form {
        Form::Jump(_) => Kind::Jump,
        Form::Call(_) => Kind::Call,
        Form::Branch(_) => Kind::Branch,
        Form::Address(_) | Form::Page(_) | Form::Literal(_) => Kind::Reference,
        Form::JumpIndirect => Kind::JumpIndirect,
        Form::CallIndirect => Kind::CallIndirect,
        Form::Return => Kind::Return,
        Form::Trap => Kind::Trap,
        Form::Other if word == Word::NOP => Kind::Padding,
        Form::Other | Form::Anchored => return None,
    })
}

fn note_facts(code: Code, offset: u32, word: Word, form: Form, facts: &mut Facts) {
    facts.scratch_in_use |= liveness::scratch_named(word);
    match form {
        Form::Return => {
            facts.returns_flags |=
                Word::before(code, offset).next().is_some_and(|(_, last)| liveness::only_sets_flags(last));
        }
        Form::Anchored => facts.immovable = Some("signs its return address with its own address"),
        Form::Other => {
            facts.system_call |= word.is(0xffe0_001f, 0xd400_0001);
            let selects_call = word.is(0x7fe0_001f, 0x5280_0008); // movz x8
            facts.selects_clone |= selects_call && CLONE_CALLS.contains(&word.bits(5, 16));
            facts.loads_stack_pointer |= word.added_constant().is_some()
                && word.destination() == Register::SP
                && ![Register::SP, Register::FRAME].contains(&word.source());
        }
        _ => {}
    }
}

fn copies_return_address(code: Code) -> bool {
    Word::at(code, 0).and_then(Word::moved_register) == Some(Register::LINK)
}

/// Whether the code starts by loading through its return address, or by moving that past something. Only to copy it
/// shows nothing, since `__builtin_return_address` does the same.
fn reads_at_return_address(code: Code) -> bool {
    let goes_on =
        |word: &Word| matches!(word.form(), Form::Other | Form::Address(_) | Form::Page(_) | Form::Literal(_));
    let mut holders = Register::LINK.bit();
    for word in Word::all(code).map(|(_, word)| word).take(SEARCHED).take_while(goes_on) {
        let copied = word.moved_register().or(word.added_constant().map(|_| word.source()));
        let is_copy = copied.is_some_and(|source| holders & source.bit() != 0);
        let advances = word.added_constant().is_some_and(|bytes| bytes > 0) && word.destination() == Register::LINK;
        if (is_copy && advances) || (word.is_load() && word.form() == Form::Other && holders & word.source().bit() != 0)
        {
            return true;
        }
        if is_copy {
            holders |= word.destination().bit();
        } else if !word.is_store() {
            let second = if word.is_load() { Register(word.bits(10, 5)).bit() } else { 0 };
            holders &= !(word.destination().bit() | second);
        }
    }
    false
}

/// Whether a call leads ahead in its own function, to code that takes the address of what lies between.
fn jumps_over_data(code: Code, call: &Site) -> bool {
    let offset = call.target.wrapping_sub(code.address);
    let rest = code.bytes.get(offset as usize..).filter(|_| offset > call.end().into());
    rest.map(|bytes| Code { address: call.target, bytes })
        .is_some_and(|rest| copies_return_address(rest) || reads_at_return_address(rest))
}

fn literal_words(load: Word) -> u64 {
    match (load.bits(26, 1), load.bits(30, 2)) {
        (_, 3) => 0, // prfm
        (1, size) => 1 << size,
        (_, size) => 1 + u64::from(size == 1),
    }
}

/// The offset in its page that later code adds to an `adrp`.
fn completion(code: Code, offset: u32, page: Register) -> Option<u64> {
    let later = (1..=SEARCHED as u32).map_while(|index| Word::at(code, offset + index * BYTES));
    let mut uses = later.filter(|word| word.source() == page);
    // With `-fpic`, loads reach over several pages of the global offset table.
    uses.find_map(|word| word.added_constant().or(word.load_offset())).filter(|&offset| offset < PAGE)
}

/// The word in memory that a register was probably loaded from, as for a call with `-fno-plt`.
fn slot_loaded_into(code: Code, offset: u32, mut register: Register, across_branches: bool) -> Option<u64> {
    let mut in_page = None;
    for (offset, word) in Word::before(code, offset).take(SEARCHED) {
        match word.form() {
            Form::Page(_) if word.destination() == register => {
                return Some(word.target(code.address + u64::from(offset))? + in_page?);
            }
            Form::Other if word.destination() == register && !word.is_store() => match word.moved_register() {
                Some(source) => register = source,
                None if in_page.is_none() => (in_page, register) = (Some(word.load_offset()?), word.source()),
                None => return None,
            },
            Form::Jump(_) | Form::JumpIndirect | Form::Return if !across_branches => return None,
            _ => {}
        }
    }
    None
}

/// A TLS descriptor's function keeps every register, so its callers may have anything in the scratch ones.
fn calls_tls_descriptor(code: Code, offset: u32) -> bool {
    let Some(call) = Word::at(code, offset).filter(|call| call.form() == Form::CallIndirect) else { return false };
    let earlier = || Word::before(code, offset).take(4).map(|(_, word)| word);
    earlier().filter(|add| add.destination() == Register::X0 && add.added_constant().is_some()).any(|add| {
        earlier().any(|load| {
            (load.destination(), load.source(), load.load_offset())
                == (call.source(), add.source(), add.added_constant())
        })
    })
}

pub fn reads_scratch_first(code: Code) -> bool {
    liveness::reads_before_writing(code, 0, SCRATCH | FLAGS)
}

/// The first words of the code after any `bti`, and the address of the first.
fn after_landing_mark<const N: usize>(code: Code) -> Option<(u64, [Word; N])> {
    let mut words = Word::all(code).skip(Word::at(code, 0)?.is_bti().into()).peekable();
    let address = words.peek()?.0;
    Some((address, std::array::from_fn(|_| words.next().map_or(Word(0), |(_, word)| word))))
}

fn is_jump_to(word: Word, register: Register) -> bool {
    word.form() == Form::JumpIndirect && word.is_plain_indirect() && word.source() == register
}

fn page_into_x16(word: Word, address: u64) -> Option<u64> {
    word.target(address).filter(|_| matches!(word.form(), Form::Page(_)) && word.destination() == Register::X16)
}

pub fn plt_slot(entry: Code) -> Option<(u64, bool)> {
    let (address, [page, load, _, jump]) = after_landing_mark(entry)?;
    Some((page_into_x16(page, address)? + load.load_offset()?, is_jump_to(jump, Register::X17)))
}

pub fn veneer_target(code: Code) -> Option<u64> {
    const LDR_X16_LITERAL: u32 = 0x5800_0010;
    const ADR_X17_HERE: Word = Word(0x1000_0011);
    const ADD_X16_X16_X17: Word = Word(0x8b11_0210);
    let (address, [first, second, third, fourth]) = after_landing_mark(code)?;
    if let Some(page) = page_into_x16(first, address) {
        let completes = [second.destination(), second.source()] == [Register::X16; 2];
        return Some(page + second.added_constant().filter(|_| completes && is_jump_to(third, Register::X16))?);
    }
    let literal = first.target(address).filter(|_| first.is(0xff00_001f, LDR_X16_LITERAL))?;
    let stored = code.bytes.get(usize::try_from(literal.checked_sub(code.address)?).ok()?..)?.first_chunk()?;
    let stored = u64::from_le_bytes(*stored);
    if [second, third] == [ADR_X17_HERE, ADD_X16_X16_X17] && is_jump_to(fourth, Register::X16) {
        Some((address + 4).wrapping_add(stored))
    } else {
        is_jump_to(second, Register::X16).then_some(stored)
    }
}

pub fn main_function(start: Code) -> Option<Via> {
    let before_call = Word::all(start).take(32).take_while(|(_, word)| !matches!(word.form(), Form::Call(_)));
    let mut main = None;
    for (address, word) in before_call.filter(|(_, word)| word.destination() == Register::X0) {
        let known = if let Some(Via::Address(known)) = main { known } else { 0 };
        let half_word = u64::from(word.bits(5, 16)) << (16 * word.bits(21, 2));
        main = match word.form() {
            Form::Page(_) | Form::Address(_) => word.target(address).map(Via::Address),
            _ if word.is(0xff80_0000, 0xd280_0000) => Some(Via::Address(half_word)), // movz
            _ if word.is(0xff80_0000, 0xf280_0000) => Some(Via::Address(known | half_word)), // movk
            _ => (word.added_constant().map(|offset| Via::Address(known + offset)))
                .or(word.load_offset().map(|offset| Via::Slot(known + offset))),
        };
    }
    // Without position independence, glibc passes a label in `_start` that only jumps to `main`.
    let wrapped = |label: u64| {
        let mut words = Word::all(start).take(32).skip_while(|&(address, _)| address != label);
        let (address, jump) = words.find(|&(_, word)| word != Word::NOP && !word.is_bti())?;
        jump.target(address).filter(|_| matches!(jump.form(), Form::Jump(_)))
    };
    Some(match main? {
        Via::Address(address) => Via::Address(wrapped(address).unwrap_or(address)),
        slot => slot,
    })
}
