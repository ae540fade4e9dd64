//! A quicker way for an indirect jump whose target comes straight from a constant table: it reads a translated twin of
//! the table. Nothing rests on the guess. Where the table or the index is not as expected, the jump goes on as any
//! other.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Named};

use super::decode::decoder;
use super::encode::{Assembler, Condition, Operation, Register};
use super::indirect::{Jump, RED_ZONE};
use crate::draft::{Link, Origin};
use crate::{Body, Code, Guard, Kind, Site, Switch, Target};

/// Keeps the whole within the reach of a short branch.
const LONGEST_WAY_TO_THE_JUMP: u32 = 48;
const SAVED: i8 = (8 - RED_ZONE) as i8;
const DESTINATION: i8 = -RED_ZONE as i8;

fn instruction_at(body: &Body, offset: u32) -> Instruction {
    decoder(Code { address: body.code.address + u64::from(offset), bytes: &body.code.bytes[offset as usize..] })
        .decode()
}

fn indexes(instruction: &Instruction, scale: u32) -> bool {
    instruction.memory_index().is_gpr64()
        && instruction.memory_index_scale() == scale
        && !matches!(instruction.segment_prefix(), Named::FS | Named::GS)
}

/// The table in `[table + 8 * index]`.
fn absolute_table(instruction: &Instruction) -> Option<u64> {
    (indexes(instruction, 8) && instruction.memory_base() == Named::None).then(|| instruction.memory_displacement64())
}

/// The instruction that probably gave `base` the value that it has at an offset.
fn address_load<'a>(body: &Body<'a>, base: Named, offset: u32) -> Option<&'a Site> {
    const FURTHEST: usize = 256;
    let earlier = body.scan.sites[..body.scan.sites.partition_point(|site| site.offset < offset)].iter().rev();
    let mut references = earlier.filter(|site| site.kind == Kind::Reference).take(FURTHEST);
    let loads_base = |site: &&Site| {
        let instruction = instruction_at(body, site.offset);
        instruction.mnemonic() == Mnemonic::Lea && instruction.op0_register() == base
    };
    references.find(loads_base)
}

/// The `cmp index, last; ja default` that leads to the instruction which reads the table.
fn guard(body: &Body, load: &Instruction) -> Option<Guard> {
    const FURTHEST: usize = 8;
    let (mut index, mut is_before_branch, mut factory) = (load.memory_index(), false, InstructionInfoFactory::new());
    let starts = (0..(load.ip() - body.code.address) as u32).rev().filter(|&at| body.scan.starts_at(at.into()));
    for start in starts.take(FURTHEST) {
        let earlier = instruction_at(body, start);
        let changes_index = factory.info(&earlier).used_registers().iter().any(|used| {
            used.register().full_register() == index && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
        });
        let is_whole_copy = earlier.op0_register().size() >= 4 && earlier.op1_register().is_gpr();
        match earlier.mnemonic() {
            Mnemonic::Ja if !is_before_branch => is_before_branch = true,
            Mnemonic::Cmp if is_before_branch && earlier.op0_register().full_register() == index => {
                let bound = u32::try_from(earlier.try_immediate(1).ok()?).ok()?.checked_add(1)?;
                return Some(Guard { start, bound });
            }
            Mnemonic::Mov | Mnemonic::Movzx if changes_index && is_whole_copy => {
                index = earlier.op1_register().full_register();
            }
            _ if changes_index || earlier.flow_control() != FlowControl::Next => return None,
            _ if is_before_branch && earlier.rflags_modified() != 0 => return None,
            _ => {}
        }
    }
    None
}

pub fn recognise(body: &Body, site: &Site) -> Option<Switch> {
    let jump = Some(Jump::read(body, site)).filter(|jump| !jump.keep_flags && !jump.crowded)?;
    let offset = |instruction: &Instruction| (instruction.ip() - body.code.address) as u32;
    let switch = |load: &Instruction, table, relative| {
        let (start, guard) = (offset(load), guard(body, load));
        Switch { start, jump: *site, table, relative, cases: 0, guard, is_complete: false }
    };
    if jump.instruction.op0_kind() == OpKind::Memory {
        return Some(switch(&jump.instruction, absolute_table(&jump.instruction)?, false));
    }
    let (target, mut factory) = (jump.instruction.op0_register(), InstructionInfoFactory::new());
    let mut uses = |instruction: &Instruction, register: Named| {
        factory.info(instruction).used_registers().iter().any(|used| used.register().full_register() == register)
    };
    let is_plain = |instruction: &&Instruction| {
        site.offset - offset(instruction) <= LONGEST_WAY_TO_THE_JUMP
            && body.scan.sites.binary_search_by_key(&offset(instruction), |site| site.offset).is_err()
            && instruction.rflags_read() == 0
    };
    let mut base = None;
    for earlier in jump.block.iter().take_while(is_plain) {
        let sets_target = earlier.op0_register() == target;
        match (earlier.mnemonic(), base) {
            (Mnemonic::Mov, None) if sets_target && earlier.op1_kind() == OpKind::Memory => {
                return Some(switch(earlier, absolute_table(earlier)?, false));
            }
            (Mnemonic::Add, None) if sets_target && earlier.op1_kind() == OpKind::Register => {
                base = Some(earlier.op1_register());
            }
            (Mnemonic::Movsxd, Some(base)) if sets_target => {
                let reads_table = indexes(earlier, 4) && earlier.memory_base() == base && base != target;
                let load = address_load(body, base, offset(earlier))
                    .filter(|_| reads_table && earlier.memory_displacement64() == 0)?;
                let switch = switch(earlier, load.target, true);
                let between = (load.end()..switch.start).filter(|&at| body.scan.starts_at(at.into()));
                let keeps_base = |guard: &Guard| {
                    load.offset > guard.start && !between.map(|at| instruction_at(body, at)).any(|it| uses(&it, base))
                };
                return Some(Switch { guard: switch.guard.filter(keeps_base), ..switch });
            }
            _ if [target, Named::RSP].into_iter().chain(base).any(|register| uses(earlier, register)) => return None,
            _ => {}
        }
    }
    None
}

impl Assembler<'_> {
    pub fn switch(&mut self, body: &Body, switch: &Switch) {
        let (first, jump) = (instruction_at(body, switch.start), Jump::read(body, &switch.jump));
        let (index, twin) = (Register::of(first.memory_index()), Target::Cases(body.number, switch.table));
        let way = &body.code.bytes[switch.start as usize..switch.jump.offset as usize];
        self.compare_with_number(index, switch.cases);
        let beyond = self.jump_ahead(Some(Condition::ABOVE_OR_EQUAL));
        if switch.relative {
            let base = Register::of(first.memory_base());
            self.with_stack(Operation::Store, base, SAVED);
            self.with_target(Operation::Address, base, Target::Original(switch.table));
            self.with_stack(Operation::Compare, base, SAVED);
            let other_table = self.jump_ahead(Some(Condition::NotEqual));
            self.load_distance(Register::of(first.op0_register()), base, index, switch.table, twin);
            self.out.push(&way[first.len()..]);
            self.out.push(jump.bytes);
            self.land(other_table);
            self.with_stack(Operation::Load, base, SAVED);
        } else if way.is_empty() {
            self.with_absolute(&jump.bytes[..jump.bytes.len() - 4], twin);
        } else {
            // The program may go on to use the label's address, so that stays in its register.
            let spare = if index == Register::RCX { Register::RDX } else { Register::RCX };
            self.with_stack(Operation::Store, spare, SAVED);
            let load = [0x48 | index.high() << 1, Operation::Load as u8, spare.low() << 3 | 4, 0xc5 | index.low() << 3];
            self.with_absolute(&load, twin);
            self.with_stack(Operation::Store, spare, DESTINATION);
            self.with_stack(Operation::Load, spare, SAVED);
            self.out.push(way);
            self.jump_through_stack(&jump, DESTINATION);
        }
        self.land(beyond);
    }

    /// An instruction that ends in the address of `to`.
    fn with_absolute(&mut self, start: &[u8], to: Target) {
        self.out.push(start);
        self.out.push(&[0; 4]);
        let end = self.out.position();
        self.out.links.push(Link { field: end - 4..end, from: Origin::Original(0), to });
    }
}
