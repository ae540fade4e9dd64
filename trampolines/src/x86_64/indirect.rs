//! Indirect jumps. Jump tables and label addresses keep their original values, so a copy translates the target as
//! it jumps: into the function through a table, and anywhere else as a tail call.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};

use super::decode::decoder;
use super::encode::{Assembler, Condition, Operation, Register};
use super::liveness::only_sets_flags;
use crate::draft::{Link, Origin};
use crate::{Body, Code, Kind, Site, Target, Translation};

pub const RED_ZONE: i32 = 128;
/// Three saved registers and the translated target.
const SLOT_BYTES: u32 = 32;
const NOTRACK: u8 = 0x3e;

/// What the jump and the instructions before it say.
pub struct Jump<'a> {
    pub bytes: &'a [u8],
    pub instruction: Instruction,
    /// Some of what runs straight into it, latest first.
    pub block: Vec<Instruction>,
    /// The target is in this register, which a compiler computed from a table only to jump to it.
    disposable: Option<Register>,
    pub keep_flags: bool,
    /// The function uses the part of the red zone in which registers would be saved.
    pub crowded: bool,
}

impl<'a> Jump<'a> {
    pub fn read(body: &Body<'a>, site: &Site) -> Self {
        let at = |offset: u32| {
            let bytes = &body.code.bytes[offset as usize..];
            decoder(Code { address: body.code.address + u64::from(offset), bytes }).decode()
        };
        let instruction = at(site.offset);
        let earlier = (0..site.offset).rev().filter(|&offset| body.scan.starts_at(offset.into())).take(8).map(at);
        let block: Vec<_> = earlier.take_while(|earlier| earlier.flow_control() == FlowControl::Next).collect();

        let target = instruction.op0_register();
        let writes_target = |earlier: &&Instruction| earlier.op0_register().full_register() == target;
        let sum = block.iter().find(writes_target).filter(|last| last.mnemonic() == Mnemonic::Add);
        let is_switch = |sum: &&Instruction| block.iter().any(|load| is_switch_sum(load, sum)) && !takes_labels(body);
        let sum = sum.filter(|_| instruction.op0_kind() == OpKind::Register).filter(is_switch);
        let flags_from = block.iter().find(|earlier| earlier.rflags_modified() != 0);
        let flags_are_junk = sum.is_some() && flags_from == sum;
        let crowded = body.red_zone > RED_ZONE as u32 - SLOT_BYTES;
        // With a full red zone and a shadow stack there is no other way to jump, so it is worth a search.
        let is_hoisted =
            || crowded && body.shadow_stack && !takes_labels(body) && is_computed_from_table(body.code, target);
        Self {
            bytes: &body.code.bytes[site.offset as usize..site.end() as usize],
            instruction,
            disposable: (sum.is_some() || is_hoisted()).then(|| Register::of(target)),
            keep_flags: !flags_are_junk && (body.jumps_carry_flags || flags_from.is_some_and(only_sets_flags)),
            crowded,
            block,
        }
    }

    fn is_quick(&self) -> bool {
        self.disposable.is_some() && !self.keep_flags
    }

    fn notrack(&self) -> &'static [u8] {
        if self.instruction.segment_prefix() == iced_x86::Register::DS { &[NOTRACK] } else { &[] }
    }
}

/// Whether the two load an offset from a table and add the table's own address, as for a `switch`.
fn is_switch_sum(load: &Instruction, sum: &Instruction) -> bool {
    let adds_table = || [sum.op0_register(), sum.op1_register()].contains(&load.memory_base());
    (sum.mnemonic(), sum.op1_kind()) == (Mnemonic::Add, OpKind::Register)
        && match load.mnemonic() {
            Mnemonic::Movsxd => load.memory_index_scale() == 4 && adds_table(),
            other => other == Mnemonic::Cdqe,
        }
}

/// A computed `goto` can look like a `switch`, but its target is a value of the program's, which must stay as it is.
fn takes_labels(body: &Body) -> bool {
    let others = body.translations.iter().map(|part| (part.address, part.length));
    let parts = others.chain([(body.code.address, body.scan.length)]);
    let mut taken = body.scan.sites.iter().filter(|site| site.kind == Kind::Reference);
    taken.any(|site| parts.clone().any(|(start, length)| site.target.wrapping_sub(start) < length.into()))
}

/// Whether the code anywhere loads the register from a table of offsets and adds to it. Intel's compiler does that
/// ahead of the loop that jumps. Should the register then hold a copy's address, the next jump takes it as it is.
fn is_computed_from_table(code: Code, target: iced_x86::Register) -> bool {
    let mut previous = Instruction::default();
    let mut writers = decoder(code).into_iter().filter(|next| next.op0_register().full_register() == target);
    target.is_gpr64() && writers.any(|next| is_switch_sum(&std::mem::replace(&mut previous, next), &next))
}

pub fn objection(body: &Body, site: &Site) -> Option<&'static str> {
    let jump = Jump::read(body, site);
    let through_stack = jump.instruction.memory_base() == iced_x86::Register::RSP;
    (jump.crowded && !jump.is_quick() && (body.shadow_stack || through_stack))
        .then_some("an indirect jump with no free register and a full red zone")
}

impl Assembler<'_> {
    pub fn indirect_jump(&mut self, body: &Body, site: &Site) {
        let jump = Jump::read(body, site);
        let switch = body.switches.iter().find(|switch| switch.jump == *site);
        if switch.is_some_and(|switch| switch.is_complete) {
            return self.original_jump(&jump);
        }
        // Behind a twin of its table a jump is rarely reached, and an interpreter has hundreds that are all alike.
        if switch.is_some() {
            let form = (jump.bytes.to_vec(), jump.is_quick());
            if let Some(&(_, earlier)) = self.out.rare_jumps.iter().find(|(known, _)| *known == form) {
                self.out.push(&[0xe9]);
                return self.out.push(&earlier.wrapping_sub(self.out.position() + 4).to_le_bytes());
            }
            self.out.rare_jumps.push((form, self.out.position()));
        }
        for translation in body.translations {
            match jump.disposable {
                Some(target) if jump.is_quick() => self.translate_in_place(&jump, target, translation),
                _ => self.translate_aside(&jump, translation),
            }
        }
        if body.red_zone == 0 && !jump.keep_flags {
            self.probed_jump(|code, register| code.load_target(&jump, register), |code| code.original_jump(&jump));
        } else {
            self.original_jump(&jump);
        }
    }

    fn original_jump(&mut self, jump: &Jump) {
        self.with_operand_of(jump, jump.bytes);
    }

    /// An instruction that ends in the jump's operand.
    fn with_operand_of(&mut self, jump: &Jump, bytes: &[u8]) {
        if jump.instruction.is_ip_rel_memory_operand() {
            self.relocated(bytes, bytes.len() as u32 - 4, Target::Original(jump.instruction.memory_displacement64()));
        } else {
            self.out.push(bytes);
        }
    }

    /// Replaces the address in `target` with its copy's, or else falls out with it unchanged.
    /// `inside` finishes the first case.
    fn look_up(&mut self, target: Register, base: Register, translation: &Translation, inside: impl Fn(&mut Self)) {
        self.with_target(Operation::Address, base, Target::Original(translation.address));
        self.with_register(Operation::Subtract, target, base);
        self.compare_with_number(target, translation.length);
        let outside = self.jump_ahead(Some(Condition::ABOVE_OR_EQUAL));
        self.load_distance(target, base, target, translation.address, Target::Table(translation.number));
        self.with_register(Operation::Add, target, base);
        inside(self);
        self.land(outside);
        self.with_register(Operation::Add, target, base);
    }

    /// `movsxd into, [table + 4 * index]`, where `base` holds the original address `origin`.
    pub fn load_distance(&mut self, into: Register, base: Register, index: Register, origin: u64, table: Target) {
        let prefix = 0x48 | into.high() << 2 | index.high() << 1 | base.high();
        self.out.push(&[prefix, 0x63, 0x84 | into.low() << 3, 0x80 | index.low() << 3 | base.low(), 0, 0, 0, 0]);
        let end = self.out.position();
        self.out.links.push(Link { field: end - 4..end, from: Origin::Original(origin), to: table });
    }

    pub fn jump_through_stack(&mut self, jump: &Jump, offset: i8) {
        self.out.push(jump.notrack());
        self.out.push(&[0xff, 0x64, 0x24, offset as u8]);
    }

    /// Saves registers at the far end of the red zone, which signals spare, making a new one if that is in use.
    fn save(&mut self, jump: &Jump, registers: &[Register]) {
        if jump.crowded {
            self.move_stack_pointer(-RED_ZONE);
        }
        self.each_slot(Operation::Store, registers);
    }

    fn restore(&mut self, jump: &Jump, registers: &[Register]) {
        self.each_slot(Operation::Load, registers);
        if jump.crowded {
            self.move_stack_pointer(RED_ZONE);
        }
    }

    fn each_slot(&mut self, operation: Operation, registers: &[Register]) {
        for (index, &register) in registers.iter().enumerate() {
            self.with_stack(operation, register, (8 * (index as i32 + 1) - RED_ZONE) as i8);
        }
    }

    fn translate_in_place(&mut self, jump: &Jump, target: Register, translation: &Translation) {
        let base = if target == Register::RCX { Register::RDX } else { Register::RCX };
        self.save(jump, &[base]);
        self.look_up(target, base, translation, |code| {
            code.restore(jump, &[base]);
            code.out.push(jump.bytes);
        });
        self.restore(jump, &[base]);
    }

    /// Leaves every register as it was, and jumps through memory.
    fn translate_aside(&mut self, jump: &Jump, translation: &Translation) {
        let (target, base) = (Register::RDX, Register::RCX);
        let saved = &[target, base, Register::RAX][..if jump.keep_flags { 3 } else { 2 }];
        let for_flags = |bytes: &'static [u8]| if jump.keep_flags { bytes } else { &[] };
        let restore_flags = for_flags(&[0x04, 0x7f, 0x9e]); // add al, 127; sahf
        self.save(jump, saved);
        self.load_target(jump, target);
        self.out.push(for_flags(&[0x9f, 0x0f, 0x90, 0xc0])); // lahf; seto al
        self.look_up(target, base, translation, |code| {
            code.out.push(restore_flags);
            code.with_stack(Operation::Store, target, if jump.crowded { -8 } else { -RED_ZONE as i8 });
            code.each_slot(Operation::Load, saved);
            if jump.crowded {
                // Only a return can jump and give the red zone back in one step.
                code.move_stack_pointer(-8);
                code.out.push(&[0xc2, RED_ZONE as u8, 0]);
            } else {
                code.jump_through_stack(jump, -RED_ZONE as i8);
            }
        });
        self.out.push(restore_flags);
        self.restore(jump, saved);
    }

    /// `jmp operand` becomes `mov register, operand`, for one of the first eight registers.
    fn load_target(&mut self, jump: &Jump, register: Register) {
        let opcode_at = jump.bytes.iter().position(|&byte| byte == 0xff).unwrap_or(0);
        let (prefixes, operand) = (&jump.bytes[..opcode_at], &jump.bytes[opcode_at + 1..]);
        let addressing = prefixes.iter().filter(|prefix| matches!(prefix, 0x64 | 0x65 | 0x67));
        self.out.bytes.extend(addressing);
        let rex = prefixes.last().filter(|&prefix| prefix & 0xf0 == 0x40).map_or(0, |rex| rex & 3);
        self.out.push(&[0x48 | rex, Operation::Load as u8, operand[0] & 0xc7 | register.low() << 3]);
        self.with_operand_of(jump, &operand[1..]);
    }
}
