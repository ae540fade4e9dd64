//! aarch64. Instructions are copied as words, and those that depend on their address become sequences that reach.

mod decode;
mod encode;
mod indirect;
mod liveness;
mod probes;
mod word;

use instr_runtime::Image;
use instr_runtime::layout::module::Watch;

use self::encode::Assembler;
use self::word::{BYTES, Form, Register, Word};
use crate::{Body, Code, Draft, Entry, Isa, JumpForm, Kind, OutOfReach, Route, Scan, Site, Stub, Target, Via, Wrapper};

const BRANCH: JumpForm = JumpForm { bytes: 4, reach: (1 << 27) - 4 };
/// `adrp`, `add` and `br`, with `x16`.
const FAR_JUMP: JumpForm = JumpForm { bytes: 12, reach: (1 << 32) - (1 << 13) };

pub struct Aarch64 {
    pub image: &'static Image,
    /// The module's indirect branches must land on marks.
    pub guarded_branches: bool,
}

impl Aarch64 {
    fn on<'a>(&'a self, out: &'a mut Draft) -> Assembler<'a> {
        Assembler { out, isa: self }
    }

    fn draft(&self, emit: impl FnOnce(&mut Assembler)) -> Draft {
        let mut draft = Draft::default();
        emit(&mut self.on(&mut draft));
        draft
    }
}

fn link(field: &mut [u8], from: u64, to: u64) -> Result<(), OutOfReach> {
    let word = Word::at(Code { address: from, bytes: field }, 0).ok_or(OutOfReach)?;
    field.copy_from_slice(&word.linked(from, to)?.0.to_le_bytes());
    Ok(())
}

impl Isa for Aarch64 {
    fn image(&self) -> &'static Image {
        self.image
    }

    fn call_push(&self) -> u64 {
        0
    }

    fn instruction_alignment(&self) -> u32 {
        BYTES
    }

    fn probes_use_scratch_registers(&self) -> bool {
        true
    }

    fn scan(&self, code: Code, done: &dyn Fn(&Scan) -> bool) -> Scan {
        let is_aligned = code.address.is_multiple_of(BYTES.into());
        if is_aligned { decode::scan(code, done) } else { Scan::default() }
    }

    fn plt_slot(&self, entry: Code) -> Option<(u64, bool)> {
        decode::plt_slot(entry)
    }

    fn veneer_target(&self, code: Code) -> Option<u64> {
        decode::veneer_target(code)
    }

    fn main_function(&self, start: Code) -> Option<Via> {
        decode::main_function(start)
    }

    fn reads_flags_first(&self, code: Code) -> bool {
        decode::reads_scratch_first(code)
    }

    fn landing_mark(&self, code: Code) -> &'static [u8] {
        const MARKS: [[u8; 4]; 4] =
            [[0x1f, 0x24, 3, 0xd5], [0x5f, 0x24, 3, 0xd5], [0x9f, 0x24, 3, 0xd5], [0xdf, 0x24, 3, 0xd5]];
        match Word::at(code, 0).filter(|_| self.guarded_branches) {
            Some(first) if first.is_bti() => &MARKS[first.bits(6, 2) as usize],
            // The copy signs the return address, so the original must not.
            Some(first) if first.signs_return_address() => &MARKS[Word::BTI_C.bits(6, 2) as usize],
            _ => &[],
        }
    }

    fn jump_forms(&self) -> [JumpForm; 2] {
        [BRANCH, FAR_JUMP]
    }

    fn patch(&self, from: u64, to: u64, room: u64) -> Result<Vec<u8>, OutOfReach> {
        let jump = self.draft(|code| {
            if room < FAR_JUMP.bytes || (to.wrapping_sub(from) as i64).unsigned_abs() <= BRANCH.reach {
                code.jump(Target::Original(to));
            } else {
                code.address(Register::X16, Target::Original(to));
                code.jump_to_register(Register::X16);
            }
        });
        let mut bytes = vec![0; jump.bytes.len()];
        jump.link(self, from, |_| to, &mut bytes).map(|()| bytes)
    }

    fn entry_probe(&self, out: &mut Draft, entry: &Entry, code: Code) {
        self.on(out).entry_probe(
            (entry.function, Watch::Never),
            entry.keeps_scratch,
            entry.shortcut.map(|shortcut| (shortcut, code.address)),
        );
    }

    fn resume_probe(&self, out: &mut Draft) {
        self.on(out).resume_probe();
    }

    fn site(&self, out: &mut Draft, body: &Body, site: &Site, route: Route, long: bool) {
        let mut code = self.on(out);
        let Some(word) = Word::at(body.code, site.offset) else { return };
        let to = route.to.unwrap_or(Target::Original(site.target));
        match (site.kind, route.to) {
            (Kind::Call, _) => code.call(to),
            (Kind::Jump, _) if !long => code.relative(Word::B, to),
            (Kind::Jump, _) => code.jump(to),
            (Kind::Branch, _) => code.branch(word, to, long),
            (Kind::Reference, _) => code.relocated(word, to),
            (Kind::CallSlot | Kind::JumpSlot, Some(stub)) => code.through_likely_slot(site, word, stub),
            (Kind::JumpIndirect | Kind::JumpSlot, _) => code.indirect_jump(body, site, word),
            (Kind::Return, _) => code.probed_return(word, body.returns_flags),
            (Kind::Trap, _) if word.form() == Form::Trap => code.emit(word),
            // It was taken for data. Should it run after all, it does so where it is.
            (Kind::Undecodable | Kind::Trap, _) => {
                code.jump(Target::Original(body.code.address + u64::from(site.offset)))
            }
            (Kind::CallIndirect | Kind::CallSlot | Kind::Padding, _) => code.emit(word),
        }
        // `longjmp` comes back to the mark after a call of `setjmp`, so no probe may come first.
        if route.needs_resume_probe && Word::at(body.code, site.end()) == Some(Word::BTI_J) {
            code.emit(Word::BTI_J);
        }
    }

    fn jump(&self, out: &mut Draft, to: Target) {
        self.on(out).jump(to);
    }

    fn padding(&self, out: &mut Draft, bytes: usize) {
        (0..bytes / BYTES as usize).for_each(|_| self.on(out).emit(Word::NOP));
    }

    fn objection_to_jump(&self, body: &Body, site: &Site) -> Option<&'static str> {
        indirect::objection(body, site)
    }

    fn stub(&self, stub: &Stub) -> Draft {
        self.draft(|code| code.stub(stub))
    }

    fn wrapper(&self, wrapper: Wrapper, next: Option<Target>) -> Draft {
        self.draft(|code| code.wrapper(wrapper, next))
    }

    fn branch_reach(&self) -> Option<u64> {
        Some(BRANCH.reach)
    }

    fn veneer(&self, out: &mut Draft, to: Code) {
        let mut code = self.on(out);
        code.address(Register::X16, Target::Original(to.address));
        if self.guarded_branches && self.landing_mark(to).is_empty() {
            // Only a return may land where there is no mark.
            code.emit(Word(0xd65f_0200)); // ret x16
        } else {
            code.jump_to_register(Register::X16);
        }
    }

    fn link(&self, field: &mut [u8], from: u64, to: u64) -> Result<(), OutOfReach> {
        link(field, from, to)
    }
}
