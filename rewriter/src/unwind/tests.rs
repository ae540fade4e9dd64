//! Checks new tables against gimli's reader, and against the unwinders of real programs.

use std::ops::Range;
use std::process::Command;

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, Register, RegisterRule, UnwindSection};
use object::elf::{FileHeader64, PT_GNU_EH_FRAME, ProgramHeader64};

use super::*;
use crate::input::samples::{Sample, address_of};

/// Prints `abcdef`. `room` is for new tables.
const THROWER: &str = r#"#include <cstdio>
#include <cstdlib>
#include <exception>
extern const char room[1 << 18] __attribute__((section(".room"), used)) = {1};
struct Guard { char letter; ~Guard() { putchar(letter); } };
struct Base {};
struct Derived : Base {};
#define APART __attribute__((noinline))
APART void fail(int how) { if (how == 0) throw Derived(); if (how == 1) throw 1; if (how == 2) throw 2.0; }
APART void limited(int how) throw(Base, int) { fail(how); }
APART void guarded(int how) {
    volatile char frame[how + 99];
    frame[0] = 0;
    Guard guard{char('a' + 2 * how)};
    limited(how);
}
int main(int count, char **) {
    std::set_unexpected([] { throw Base(); });
    for (int how = count - 1; how < 3; how++) {
        try { guarded(how); }
        catch (int) { putchar('d'); }
        catch (Base &) { putchar(how ? 'f' : 'b'); }
        catch (...) { abort(); }
    }
}
"#;
const NATIVE_BUILDS: [&str; 7] = [
    "g++ -O0",
    "g++ -O2",
    "g++ -O2 -fno-pie -no-pie -fuse-ld=gold",
    "g++ -O2 -fno-dwarf2-cfi-asm -fuse-ld=mold",
    "clang++-19 -O2 -fuse-ld=lld",
    "clang++-19 -O2 -fbasic-block-sections=all",
    "clang++-19 -O2 -fbasic-block-sections=all -fno-pie -no-pie",
];
const AARCH64_BUILD: &str = "aarch64-linux-gnu-g++ -O2 -mbranch-protection=pac-ret+b-key";
const FAR: u64 = 1 << 28;

fn thrower(compiler: &str) -> Sample {
    Sample::build("a.cpp", THROWER, &format!("{compiler} -std=c++14 a.cpp -o out"))
}

fn movable<'u>(unwind: &'u Unwind) -> impl Iterator<Item = (usize, Range<u64>)> + 'u {
    let ranges = unwind.entries.iter().map(|entry| entry.range.clone()).enumerate();
    ranges.filter(|&(index, _)| unwind.landing_pads(index).is_ok())
}

type Rules = (CfaRule<usize>, Vec<(Register, RegisterRule<usize>)>);

/// What gimli finds at an address by way of the index. Expressions are known by their length.
fn rules_at(tables: &Tables, machine: crate::input::Machine, address: u64) -> Rules {
    let bases = BaseAddresses::default().set_eh_frame_hdr(tables.eh_frame_hdr.0).set_eh_frame(tables.eh_frame.0);
    let header = EhFrameHdr::new(&tables.eh_frame_hdr.1, LittleEndian).parse(&bases, 8).unwrap();
    let mut frames = EhFrame::new(&tables.eh_frame.1, LittleEndian);
    if machine == crate::input::Machine::Aarch64 {
        frames.set_vendor(gimli::Vendor::AArch64);
    }
    let mut context = gimli::UnwindContext::new();
    let index = header.table().unwrap();
    let row = index.unwind_info_for_address(&frames, &bases, &mut context, address, EhFrame::cie_from_offset).unwrap();
    let cfa = match row.cfa().clone() {
        CfaRule::Expression(expression) => CfaRule::Expression(gimli::UnwindExpression { offset: 0, ..expression }),
        rule => rule,
    };
    (cfa, row.registers().cloned().collect())
}

fn original_tables(binary: &Binary) -> Tables {
    let section = |name| {
        let range = binary.section(name).unwrap();
        (range.start, binary.bytes_from(range.start).unwrap()[..(range.end - range.start) as usize].to_vec())
    };
    Tables { eh_frame_hdr: section(".eh_frame_hdr"), eh_frame: section(".eh_frame"), except_table: (0, Vec::new()) }
}

fn simplified(address: u64, (cfa, registers): &Rules, abi: &Abi) -> Row {
    let saved = |number: u8| match registers.iter().find(|(register, _)| register.0 == number.into()) {
        Some((_, RegisterRule::Offset(offset))) => Saved::AtCfa(*offset as i32),
        Some(_) => Saved::Other,
        None => Saved::InRegister,
    };
    let cfa = match *cfa {
        CfaRule::RegisterAndOffset { register, offset } if register.0 == abi.stack_pointer.into() => {
            Cfa::StackPointer(offset as i32)
        }
        CfaRule::RegisterAndOffset { register, offset } if register.0 == abi.frame_pointer.into() => {
            Cfa::FramePointer(offset as i32)
        }
        _ => Cfa::Other,
    };
    Row { address, cfa, frame_pointer: saved(abi.frame_pointer), return_address: saved(abi.return_address) }
}

#[test]
fn rows_agree_with_gimli() {
    for compiler in ["g++ -O2", "clang++-19 -O2", "aarch64-linux-gnu-g++ -O2"] {
        let sample = thrower(compiler);
        let binary = sample.parse().unwrap();
        let (unwind, tables) = (Unwind::parse(&binary).unwrap(), original_tables(&binary));
        let outermost = unwind.entry_at(binary.entry).unwrap();
        assert_eq!(unwind.rows(outermost).unwrap().last().unwrap().return_address, Saved::Undefined);
        // gimli does not tell an undefined register from one that was never mentioned.
        for (index, range) in movable(&unwind).filter(|&(index, _)| index != outermost) {
            let row_at = |address| simplified(address, &rules_at(&tables, binary.machine, address), unwind.abi);
            let mut expected: Vec<_> = range.map(row_at).collect();
            expected.dedup_by_key(|row| Row { address: 0, ..*row });
            assert_eq!(unwind.rows(index).unwrap(), expected, "{compiler}");
        }
    }
}

#[test]
fn a_stretched_copy_has_the_frames_and_call_sites_of_its_original() {
    // Gaps for each size of advance.
    const SHIFTS: [(u32, u32); 4] = [(0, 8), (4, 100), (12, 1000), (32, 300_000)];
    let shifted = |offset: u64| {
        let (from, to) = SHIFTS.into_iter().rfind(|&(from, _)| u64::from(from) <= offset).unwrap();
        offset + u64::from(to - from)
    };
    for compiler in ["g++ -O2", "clang++-19 -O2", "aarch64-linux-gnu-g++ -O2 -mbranch-protection=standard"] {
        let sample = thrower(compiler);
        let binary = sample.parse().unwrap();
        let (unwind, before) = (Unwind::parse(&binary).unwrap(), original_tables(&binary));
        let mut moves = Vec::new();
        for (entry, range) in movable(&unwind) {
            for start in [range.start, range.start + 8].into_iter().filter(|start| range.contains(start)) {
                let copy = FAR + ((moves.len() as u64) << 20);
                let copy = copy..copy + shifted(range.end - start);
                moves.push(Move { entry, original: start..range.end, copy, shifts: &SHIFTS });
            }
        }
        let after = unwind.encode(&moves, &|pad| pad, &Extra::default(), 2 * FAR).unwrap();
        let (section, entries) = Section::parse(Cursor::new(&after.eh_frame.1, after.eh_frame.0, true)).unwrap();
        let exception_tables = Cursor::new(&after.except_table.1, after.except_table.0, true);
        let mut call_sites_seen = 0;
        for moved in &moves {
            let entry = &unwind.entries[moved.entry];
            let old = unwind.lsda(entry, &unwind.section.records(entry).unwrap().1).unwrap();
            let (_, fde) = section.records(entries.iter().find(|entry| entry.range == moved.copy).unwrap()).unwrap();
            let table = fde.lsda.map(|pointer| exception_tables.at(pointer.target - after.except_table.0).unwrap());
            let new = table.map(|table| Lsda::parse(table, &moved.copy, |_| true).unwrap());
            let handling = |lsda: &Option<Lsda>, address| {
                let site = lsda.as_ref()?.call_sites.iter().find(|site| site.range.contains(&address));
                Some(site.map(|site| (site.landing_pad, site.action)))
            };
            let entry_state = rules_at(&before, binary.machine, moved.original.start);
            assert_eq!(rules_at(&after, binary.machine, moved.copy.start), entry_state);
            for address in moved.original.clone() {
                let copy = moved.copy.start + shifted(address - moved.original.start);
                let expected = rules_at(&before, binary.machine, address);
                assert_eq!(rules_at(&after, binary.machine, address), expected, "{compiler}: {address:#x}");
                assert_eq!(rules_at(&after, binary.machine, copy), expected, "{compiler}: {address:#x}");
                assert_eq!(handling(&new, copy), handling(&old, address), "{compiler}: {address:#x}");
                call_sites_seen += usize::from(handling(&old, address).flatten().is_some());
            }
        }
        assert!(call_sites_seen > 0);
    }
}

/// Runs a program on new tables alone, in which every few bytes of code were "moved" to where they already are.
///
/// Landing pads then lie in other moves, above and below.
fn output_with_new_tables(sample: &Sample, emulator: &[&str]) -> String {
    const PIECE: u64 = 24;
    let binary = sample.parse().unwrap();
    let unwind = Unwind::parse(&binary).unwrap();
    let pieces = |(entry, range): (usize, Range<u64>)| {
        range.clone().step_by(PIECE as usize).map(move |start| {
            let piece = start..range.end.min(start + PIECE);
            Move { entry, original: piece.clone(), copy: piece, shifts: &[] }
        })
    };
    let moves: Vec<_> = movable(&unwind).flat_map(pieces).collect();
    let room = binary.section(".room").unwrap();
    let tables = unwind.encode(&moves, &|pad| pad, &Extra::default(), room.start).unwrap();
    assert!(tables.except_table.0 + tables.except_table.1.len() as u64 <= room.end);

    let mut bytes = sample.bytes.clone();
    let offset = |address| binary.bytes_from(address).unwrap().as_ptr().addr() - sample.bytes.as_ptr().addr();
    for old in [".eh_frame_hdr", ".eh_frame", ".gcc_except_table"].map(|name| binary.section(name).unwrap()) {
        bytes[offset(old.start)..][..(old.end - old.start) as usize].fill(0);
    }
    for (address, table) in [&tables.eh_frame_hdr, &tables.eh_frame, &tables.except_table] {
        bytes[offset(*address)..][..table.len()].copy_from_slice(table);
    }
    let endian = object::LittleEndian;
    let (header, rest) = object::from_bytes_mut::<FileHeader64<_>>(&mut bytes).unwrap();
    let (segments, _) =
        object::slice_from_bytes_mut::<ProgramHeader64<_>>(rest, header.e_phnum.get(endian).into()).unwrap();
    let index = segments.iter_mut().find(|segment| segment.p_type.get(endian) == PT_GNU_EH_FRAME).unwrap();
    index.p_vaddr.set(endian, tables.eh_frame_hdr.0);

    // Another test's child may inherit a descriptor that this process writes through, and keep the file from running.
    std::fs::write(sample.path("patched"), bytes).unwrap();
    let script = format!("cat patched > out; {} ./out", emulator.join(" "));
    let output = Command::new("sh").args(["-ec", &script]).current_dir(sample.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn cpp_exceptions_work_with_the_new_tables() {
    for compiler in NATIVE_BUILDS {
        assert_eq!(output_with_new_tables(&thrower(compiler), &[]), "abcdef", "{compiler}");
    }
    let emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"];
    assert_eq!(output_with_new_tables(&thrower(AARCH64_BUILD), &emulator), "abcdef");
}

#[test]
fn c_cleanups_work_with_the_new_tables() {
    let source = r#"#include <pthread.h>
        #include <stdio.h>
        const char room[1 << 16] __attribute__((section(".room"), used)) = {1};
        static void say(const char **word) { fputs(*word, stdout); }
        int main(void) { const char *word __attribute__((cleanup(say))) = "cleaned"; pthread_exit(0); }"#;
    let sample = Sample::build("a.c", source, "gcc -O2 -fexceptions -pthread a.c -o out");
    assert_eq!(output_with_new_tables(&sample, &[]), "cleaned");
}

#[test]
fn rust_panics_work_with_the_new_tables() {
    let source = r#"#[used] #[link_section = ".room"] static ROOM: [u8; 1 << 21] = [1; 1 << 21];
        struct Guard;
        impl Drop for Guard { fn drop(&mut self) { print!("dropped ") } }
        fn main() {
            std::hint::black_box(&ROOM);
            print!("{}", std::panic::catch_unwind(|| { let _guard = Guard; panic!() }).is_err());
        }"#;
    let sample = Sample::build("a.rs", source, "rustc -O a.rs -o out");
    assert_eq!(output_with_new_tables(&sample, &[]), "dropped true");
}

#[test]
fn stubs_and_foreign_code_join_the_index() {
    for compiler in ["g++ -O2", "aarch64-linux-gnu-g++ -O2"] {
        let sample = thrower(compiler);
        let binary = sample.parse().unwrap();
        let (unwind, before) = (Unwind::parse(&binary).unwrap(), original_tables(&binary));
        let stubs = vec![Stub { range: 3 * FAR..3 * FAR + 16, stack_growth: vec![(4, 160), (12, 0)] }];
        let extra = Extra { stubs, foreign: Some((&before.eh_frame.1, before.eh_frame.0 + FAR)) };
        let after = unwind.encode(&[], &|pad| pad, &extra, 2 * FAR + 1).unwrap();

        let main = address_of(&binary, "main");
        assert_eq!(rules_at(&after, binary.machine, main + FAR + 16), rules_at(&before, binary.machine, main + 16));
        let at_entry = simplified(0, &rules_at(&before, binary.machine, main), unwind.abi);
        for (offset, growth) in [(0, 0), (4, 160), (11, 160), (12, 0)] {
            let row = simplified(0, &rules_at(&after, binary.machine, 3 * FAR + offset), unwind.abi);
            let cfa = Cfa::StackPointer(i32::from(unwind.abi.pushed_by_call) + growth);
            // A stub grows the stack to make a call, so it keeps the link register at the bottom.
            let saves_link = unwind.abi.pushed_by_call == 0 && growth > 0;
            let return_address = if saves_link { Saved::AtCfa(-growth) } else { at_entry.return_address };
            assert_eq!(row, Row { cfa, return_address, ..at_entry });
        }
        assert!(matches!(unwind.encode(&[], &|pad| pad, &extra, 1 << 32), Err(UnwindError::OutOfReach(_))));
    }
}

#[test]
fn the_index_leads_to_the_entries_when_sections_are_gone() {
    let ranges = |sample: &Sample| -> Vec<_> {
        Unwind::parse(&sample.parse().unwrap()).unwrap().entries.into_iter().map(|entry| entry.range).collect()
    };
    for compiler in ["g++ -O2", "g++ -O2 -shared -fPIC -nostartfiles"] {
        let sample = thrower(compiler);
        let expected = ranges(&sample);
        assert!(!expected.is_empty());
        assert_eq!(ranges(&sample.without_sections()), expected, "{compiler}");
    }
}

#[test]
fn a_frame_that_depends_on_the_program_counter_cannot_move() {
    // The escape is DW_CFA_def_cfa_expression(DW_OP_bregx 32 + 0).
    let source = ".globl _start\n_start: .cfi_startproc\n.cfi_escape 0x0f, 3, 0x92, 32, 0\nnop\n.cfi_endproc\n";
    let sample = Sample::build("a.s", source, "aarch64-linux-gnu-gcc -nostdlib -static a.s -o out");
    let unwind = Unwind::parse(&sample.parse().unwrap()).unwrap();
    assert!(matches!(unwind.landing_pads(0), Err(UnwindError::Unsupported(_))));
}

#[test]
fn damage_anywhere_yields_an_error_or_tables() {
    let source = THROWER.replace("1 << 18", "1");
    let sample = Sample::build("a.cpp", &source, "g++ -std=c++14 -O2 -g1 -Wl,-z,noseparate-code a.cpp -o out");
    let read_and_encode = |bytes: &[u8]| {
        let binary = Binary::parse(bytes, "absent".as_ref(), None).ok()?;
        binary.sources(&binary.symbols.iter().map(|symbol| symbol.address).collect::<Vec<_>>());
        let unwind = Unwind::parse(&binary).ok()?;
        let moves: Vec<_> = movable(&unwind)
            .filter(|&(entry, _)| unwind.rows(entry).is_ok())
            .map(|(entry, range)| Move { entry, original: range.clone(), copy: range, shifts: &[] })
            .collect();
        unwind.encode(&moves, &|pad| pad, &Extra::default(), FAR).ok()
    };
    let (mut bytes, mut accepted) = (sample.bytes.clone(), 0);
    for index in 0..bytes.len() {
        bytes[index] ^= [0xff, 0x80, 0x01][index % 3];
        accepted += usize::from(read_and_encode(&bytes).is_some());
        bytes[index] = sample.bytes[index];
    }
    assert!((bytes.len() / 2..bytes.len()).contains(&accepted), "{accepted} of {}", bytes.len());
}
