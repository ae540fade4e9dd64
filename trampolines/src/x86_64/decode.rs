//! Reads x86-64 code.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::liveness::{STATUS_FLAGS, only_sets_flags};
use crate::{Code, Facts, Kind, Scan, Site, Via};

const CLONE_CALLS: [u32; 2] = [56, 435];

pub fn decoder(code: Code<'_>) -> Decoder<'_> {
    Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE)
}

pub fn scan(code: Code, done: &dyn Fn(&Scan) -> bool) -> Scan {
    let (mut decoder, mut instruction, mut scan) = (decoder(code), Instruction::default(), Scan::default());
    // The last call's site and the flags that nothing has set since.
    let mut after_call: Option<(usize, u32)> = None;
    let (mut previous, mut since_call) = (Instruction::default(), u8::MAX);
    while decoder.can_decode() {
        let offset = scan.length;
        decoder.decode_out(&mut instruction);
        let (kind, target) = classify(&instruction);
        let length = if kind == Some(Kind::Undecodable) { 1 } else { instruction.len() };
        scan.add_instruction(length);
        note_facts(&instruction, &mut scan.facts);
        scan.facts.immovable = scan.facts.immovable.or_else(|| dependence_on_place(&instruction, since_call));
        scan.facts.takes_return_address |= offset == 0 && instruction.mnemonic() == Mnemonic::Pop;
        if kind == Some(Kind::Call) && pops_at(code, target) {
            scan.facts.immovable = Some("reads its own address with a call");
        }
        since_call = if instruction.mnemonic() == Mnemonic::Call { 0 } else { since_call.saturating_add(1) };
        if let Some((call, unset)) = after_call {
            scan.sites[call].flags_needed_after |= instruction.rflags_read() & unset != 0;
            let unset = unset & !instruction.rflags_modified();
            after_call = (unset != 0 && instruction.flow_control() == FlowControl::Next).then_some((call, unset));
        }
        scan.facts.returns_flags |= kind == Some(Kind::Return) && only_sets_flags(&previous);
        previous = instruction;

        if let Some(kind) = kind {
            let operand_at = match kind {
                Kind::Reference | Kind::CallSlot | Kind::JumpSlot => {
                    decoder.get_constant_offsets(&instruction).displacement_offset()
                }
                Kind::Branch => decoder.get_constant_offsets(&instruction).immediate_offset(),
                _ => 0,
            };
            let (length, operand_at) = (length as u8, operand_at as u8);
            let site = Site { offset, length, operand_at, kind, flags_needed_after: false, target };
            if site.calls() {
                after_call = Some((scan.sites.len(), STATUS_FLAGS));
            }
            scan.sites.push(site);
            if kind == Kind::Undecodable {
                decoder.set_ip(code.address + u64::from(scan.length));
                // The position is one past a byte that was just read.
                let _ = decoder.set_position(scan.length as usize);
            }
        }
        if done(&scan) {
            break;
        }
    }
    scan
}

/// What follows a call of a `pop` is often data, which a copy would take for code.
fn pops_at(code: Code, address: u64) -> bool {
    let bytes = code.bytes.get(address.wrapping_sub(code.address) as usize..);
    bytes.is_some_and(|bytes| decoder(Code { address, bytes }).decode().mnemonic() == Mnemonic::Pop)
}

fn classify(instruction: &Instruction) -> (Option<Kind>, u64) {
    let relative = instruction.memory_base() == Register::RIP;
    let (memory, branch) = (instruction.memory_displacement64(), instruction.near_branch64());
    let near = instruction.op0_kind() == OpKind::NearBranch64;
    let (kind, target) = match instruction.flow_control() {
        _ if instruction.is_invalid() || instruction.memory_base() == Register::EIP => (Kind::Undecodable, 0),
        FlowControl::Next if instruction.mnemonic() == Mnemonic::Nop => (Kind::Padding, 0),
        FlowControl::Call if near => (Kind::Call, branch),
        FlowControl::UnconditionalBranch if near => (Kind::Jump, branch),
        FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend if near => (Kind::Branch, branch),
        FlowControl::IndirectCall if relative => (Kind::CallSlot, memory),
        FlowControl::IndirectCall => (Kind::CallIndirect, 0),
        FlowControl::IndirectBranch if !instruction.is_jmp_near_indirect() => (Kind::Undecodable, 0),
        FlowControl::IndirectBranch if relative => (Kind::JumpSlot, memory),
        FlowControl::IndirectBranch => (Kind::JumpIndirect, 0),
        FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => (Kind::Return, 0),
        _ if relative => (Kind::Reference, memory),
        FlowControl::Exception => (Kind::Trap, 0),
        _ if matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3) => (Kind::Trap, 0),
        _ => return (None, 0),
    };
    (Some(kind), target)
}

fn note_facts(instruction: &Instruction, facts: &mut Facts) {
    let (base, displacement) = (instruction.memory_base(), instruction.memory_displacement64());
    let below = u32::try_from((displacement as i64).saturating_neg()).unwrap_or(0);
    facts.vector_instructions += u32::from(instruction.op0_register().is_vector_register());
    match base {
        Register::RSP => facts.below_stack_pointer = facts.below_stack_pointer.max(below),
        Register::RBP => facts.below_frame_pointer = facts.below_frame_pointer.max(below),
        Register::None if instruction.memory_index_scale() == 8 => facts.tables.push(displacement),
        _ => {}
    }
    match instruction.mnemonic() {
        Mnemonic::Syscall => facts.system_call = true,
        Mnemonic::Mov if matches!(instruction.op0_register(), Register::EAX | Register::RAX) => {
            let is_constant = matches!(instruction.op1_kind(), OpKind::Immediate32 | OpKind::Immediate32to64);
            facts.selects_clone |= is_constant && CLONE_CALLS.contains(&instruction.immediate32());
        }
        Mnemonic::Mov | Mnemonic::Xchg if instruction.op0_register() == Register::RSP => {
            facts.loads_stack_pointer |= ![base, instruction.op1_register()].contains(&Register::RBP);
        }
        Mnemonic::Call if instruction.is_call_near_indirect() => {
            // A TLS descriptor's function, called as `call *(%rax)`, keeps every register.
            facts.ordinary_indirect_call |= !(base == Register::RAX && displacement == 0);
        }
        _ => {}
    }
}

/// Why an instruction only works in the original, if it does. `since_call` counts those between a call and it.
fn dependence_on_place(instruction: &Instruction, since_call: u8) -> Option<&'static str> {
    let reads_old_return_address = since_call < 8
        && (instruction.mnemonic(), instruction.op1_kind()) == (Mnemonic::Mov, OpKind::Memory)
        && (instruction.memory_base(), instruction.memory_displacement64() as i64) == (Register::RSP, -8)
        && instruction.memory_index() == Register::None;
    reads_old_return_address.then_some("checks its own return addresses, as speculative load hardening does")
}

pub fn plt_slot(entry: Code) -> Option<(u64, bool)> {
    let mut plain = true;
    // mold's entries load an index for the lazy resolver before they jump.
    for instruction in decoder(entry).into_iter().take(3) {
        match classify(&instruction) {
            (Some(Kind::JumpSlot), slot) => return Some((slot, plain)),
            (None, _) => plain &= instruction.mnemonic() == Mnemonic::Endbr64,
            _ => break,
        }
    }
    None
}

pub fn main_function(start: Code) -> Option<Via> {
    let before_call = decoder(start).into_iter().take(20).take_while(|next| next.flow_control() == FlowControl::Next);
    let load = before_call.filter(|instruction| instruction.op0_register().full_register() == Register::RDI).last()?;
    match (load.mnemonic(), load.is_ip_rel_memory_operand()) {
        (Mnemonic::Lea, true) => Some(Via::Address(load.memory_displacement64())),
        (Mnemonic::Mov, true) => Some(Via::Slot(load.memory_displacement64())),
        (Mnemonic::Mov, false) => load.try_immediate(1).ok().map(Via::Address),
        _ => None,
    }
}
