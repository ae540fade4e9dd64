//! Indirect jumps and calls. Jump tables and label addresses keep their original values, so a copy translates the
//! target as it jumps: into the function through a table, and anywhere else as a tail call.

use super::encode::{Assembler, Condition, Operation};
use super::liveness::SCRATCH;
use super::word::{BYTES, Form, Register, Word};
use crate::{Body, Kind, Site, Target, Translation};

/// The most that [`Assembler::add_constant`] can add.
const LONGEST_TRANSLATION: u32 = (1 << 24) - 1;

/// The registers with which a jump is translated.
struct Jump {
    word: Word,
    target: Register,
    /// They come to hold the offset in the original, and that offset's entry in the table.
    temporaries: [Register; 2],
    /// How many of the temporaries the function never uses; those come first.
    free: usize,
}

impl Jump {
    fn read(body: &Body, site: &Site) -> Option<Self> {
        let word = Word::at(body.code, site.offset)?;
        let target = word.source();
        let is_free = |register: &Register| register.bit() & SCRATCH & !in_use(body) != 0;
        let mut candidates = vec![Register::X16, Register::X17, Register::X15];
        candidates.retain(|&register| register != target);
        candidates.sort_by_key(|register| !is_free(register));
        let temporaries = [candidates[0], candidates[1]];
        Some(Self { word, target, temporaries, free: temporaries.into_iter().filter(is_free).count() })
    }

    /// With no register free, the copy's address has to replace the original's.
    fn result(&self) -> Register {
        if self.free > 0 { self.temporaries[0] } else { self.target }
    }
}

fn in_use(body: &Body) -> u32 {
    if body.returns_flags { SCRATCH } else { body.scratch_in_use }
}

pub fn objection(body: &Body, site: &Site) -> Option<&'static str> {
    let jump = Jump::read(body, site)?;
    let is_straight = |word: &Word| matches!(word.form(), Form::Other | Form::Address(_) | Form::Page(_));
    let mut block = Word::before(body.code, site.offset).map(|(_, word)| word).take_while(is_straight);
    if body.scan.length > LONGEST_TRANSLATION {
        Some("an indirect jump in over 16 MiB of code")
    } else if jump.free == 0 && !block.any(|word| word.destination() == jump.target) {
        Some("an indirect jump with no free register, to an address that the function may use again")
    } else {
        None
    }
}

impl Assembler<'_> {
    pub fn indirect_jump(&mut self, body: &Body, site: &Site, word: Word) {
        // A signed address is no original one, so such a jump is a tail call or goes on in the original.
        let Some(jump) = Jump::read(body, site).filter(|_| word.is_plain_indirect()) else { return self.emit(word) };
        for translation in body.translations.iter().filter(|translation| translation.length <= LONGEST_TRANSLATION) {
            self.translate(&jump, translation);
        }
        if in_use(body) & !jump.target.bit() == 0 || body.translations.is_empty() && !body.returns_flags {
            self.probed_jump(jump.target, |_| {}, |code| code.emit(jump.word));
        } else {
            self.emit(jump.word);
        }
    }

    /// Jumps to the copy of the target, or else falls out with everything unchanged. It leaves the flags alone.
    fn translate(&mut self, jump: &Jump, translation: &Translation) {
        let ([offset, entry], borrowed) = (jump.temporaries, &jump.temporaries[jump.free..]);
        self.push(borrowed, 16);
        self.address(offset, Target::Original(translation.address + u64::from(translation.length)));
        self.operate(Operation::Subtract, offset, jump.target, offset);
        let above = self.jump_ahead(Condition::NotNegative(offset));
        self.add_constant(offset, offset, translation.length);
        let below = self.jump_ahead(Condition::Negative(offset));
        // An instruction is as long as an entry of the table.
        const _: () = assert!(BYTES as usize == size_of::<i32>());
        self.address(entry, Target::Table(translation.number));
        self.operate(Operation::LoadSignedWord, entry, entry, offset);
        self.operate(Operation::Subtract, offset, jump.target, offset);
        self.operate(Operation::Add, jump.result(), offset, entry);
        self.pop(borrowed, 16);
        self.jump_to_register(jump.result());
        self.land(above);
        self.land(below);
        self.pop(borrowed, 16);
    }

    /// A call or a jump that goes to `stub` instead, if its register holds what is in the site's slot.
    pub fn through_likely_slot(&mut self, site: &Site, word: Word, stub: Target) {
        let scratch = if word.source() == Register::X17 { Register::X16 } else { Register::X17 };
        self.load_from(scratch, Target::Original(site.target));
        self.compare(scratch, word.source());
        if site.kind == Kind::JumpSlot {
            let other = self.jump_ahead(Condition::NotEqual);
            self.jump(stub);
            self.land(other);
            return self.emit(word);
        }
        let same = self.jump_ahead(Condition::Equal);
        self.emit(word);
        self.repeat_landing_mark();
        let done = self.jump_ahead(Condition::Always);
        self.land(same);
        self.call(stub);
        self.land(done);
    }

    /// The call before this may be of `setjmp`, to which `longjmp` returns with a jump.
    fn repeat_landing_mark(&mut self) {
        if self.isa.guarded_branches {
            self.emit(Word::BTI_J);
        }
    }
}
