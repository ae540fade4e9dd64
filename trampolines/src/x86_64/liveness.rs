//! Which registers and flags a probe may change without saving them.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, RflagsBits};

use super::decode::decoder;
use super::encode::Register;
use crate::Code;

pub const STATUS_FLAGS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;

/// Whether setting flags is all that the instruction is for.
pub fn only_sets_flags(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Cmp | Test
            | Bt
            | Stc
            | Clc
            | Cmc
            | Ucomisd
            | Ucomiss
            | Comisd
            | Comiss
            | Vucomisd
            | Vucomiss
            | Vcomisd
            | Vcomiss
    )
}

pub fn reads_flags_first(code: Code) -> bool {
    let (mut unset, mut address) = (STATUS_FLAGS, code.address);
    for _ in 0..32 {
        let Some(bytes) = code.bytes.get(address.wrapping_sub(code.address) as usize..) else { break };
        let instruction = decoder(Code { address, bytes }).decode();
        if instruction.rflags_read() & unset != 0 && instruction.mnemonic() != Mnemonic::Syscall {
            return true;
        }
        unset &= !instruction.rflags_modified();
        address = match instruction.flow_control() {
            FlowControl::Next if unset != 0 => instruction.next_ip(),
            FlowControl::UnconditionalBranch if unset != 0 => instruction.near_branch_target(),
            _ => break,
        };
    }
    false
}

/// A register whose value at the function's entry nothing can need.
///
/// The calling convention is not enough: GCC keeps values in scratch registers across calls to functions that it
/// knows leave them alone. With `clobbers_scratch`, no caller can be doing that.
pub fn dead_register(function: Code, clobbers_scratch: bool) -> Option<Register> {
    let assumed_dead = if clobbers_scratch { Register::R11.bit() } else { 0 };
    let mut search = Search { function, assumed_dead, budget: 48, factory: InstructionInfoFactory::new() };
    let dead = search.written_before_read(function.address, !Register::RSP.bit());
    (dead != 0).then(|| Register(dead.trailing_zeros() as u8))
}

struct Search<'a> {
    function: Code<'a>,
    /// Dead wherever the search stops.
    assumed_dead: u16,
    budget: u32,
    factory: InstructionInfoFactory,
}

impl Search<'_> {
    /// Those of the `open` registers that every path from `address` overwrites before it reads them.
    fn written_before_read(&mut self, address: u64, mut open: u16) -> u16 {
        let offset = address.wrapping_sub(self.function.address) as usize;
        let mut dead = 0;
        for instruction in decoder(Code { address, bytes: self.function.bytes.get(offset..).unwrap_or_default() }) {
            if self.budget == 0 || instruction.is_invalid() {
                break;
            }
            self.budget -= 1;
            let (read, written) = self.accesses(&instruction);
            open &= !read;
            dead |= open & written;
            open &= !written;
            let target = instruction.near_branch_target();
            match instruction.flow_control() {
                _ if dead != 0 && address == self.function.address => return dead,
                FlowControl::Next => {}
                FlowControl::UnconditionalBranch => return dead | self.written_before_read(target, open),
                FlowControl::ConditionalBranch => {
                    let open = self.written_before_read(target, open);
                    return dead | self.written_before_read(instruction.next_ip(), open);
                }
                _ => break,
            }
        }
        dead | (open & self.assumed_dead)
    }

    /// The general registers that the instruction may read, and those that it surely replaces whole.
    fn accesses(&mut self, instruction: &Instruction) -> (u16, u16) {
        // These leave their destination alone when the source is zero.
        let may_keep =
            matches!(instruction.mnemonic(), Mnemonic::Bsf | Mnemonic::Bsr | Mnemonic::Tzcnt | Mnemonic::Lzcnt);
        let (mut read, mut written) = (0, 0);
        for used in self.factory.info(instruction).used_registers().iter().filter(|used| used.register().is_gpr()) {
            let bit = Register::of(used.register()).bit();
            match used.access() {
                OpAccess::Write if used.register().size() >= 4 && !may_keep => written |= bit,
                _ => read |= bit,
            }
        }
        (read, written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dead(bytes: &[u8], clobbers_scratch: bool) -> Option<u8> {
        dead_register(Code { address: 0x1000, bytes }, clobbers_scratch).map(|register| register.0)
    }

    #[test]
    fn a_register_must_be_overwritten_on_every_path() {
        // test edi, edi; je 1f; xor eax, eax; ret; 1: mov eax, 1; ret
        assert_eq!(dead(&[0x85, 0xff, 0x74, 0x03, 0x31, 0xc0, 0xc3, 0xb8, 1, 0, 0, 0, 0xc3], false), Some(0));
        // test edi, edi; je 1f; xor eax, eax; 1: ret
        assert_eq!(dead(&[0x85, 0xff, 0x74, 0x02, 0x31, 0xc0, 0xc3], false), None);
        // mov al, 1; ret
        assert_eq!(dead(&[0xb0, 0x01, 0xc3], false), None);
    }

    #[test]
    fn r11_is_free_only_if_it_is_clobbered_anyway_and_not_an_argument() {
        assert_eq!(dead(&[0xff, 0xd7, 0xc3], true), Some(11)); // call rdi; ret
        assert_eq!(dead(&[0x41, 0xff, 0xd3, 0xc3], true), None); // call r11; ret
        assert_eq!(dead(&[0xc3], false), None); // ret
    }

    #[test]
    fn a_partial_write_leaves_other_flags_live() {
        let reads = |bytes| reads_flags_first(Code { address: 0, bytes });
        assert!(reads(&[0xff, 0xc0, 0x11, 0xd0])); // inc eax; adc eax, edx
        assert!(!reads(&[0x01, 0xc8, 0x11, 0xd0])); // add eax, ecx; adc eax, edx
        assert!(reads(&[0xeb, 0x01, 0xc3, 0x11, 0xd0])); // jmp 1f; ret; 1: adc eax, edx
    }
}
