//! The probes and stubs. They use `x16`, `x17` and the flags, and save them only for code that needs it.

use instr_runtime::layout::aarch64::{EXIT_LIMIT, PUSHED_BYTES, RETURN_AFTER_LEAVE, THREAD_WORD};
use instr_runtime::layout::module::Watch;

use super::encode::{Assembler, Condition, Forward, Operation};
use super::word::{Register, Word};
use crate::{Ending, Shortcut, Stub, Target, Via, Wrapper};

const X16: Register = Register::X16;
const X17: Register = Register::X17;
const FLAGS_SLOT: u32 = 16;

impl Assembler<'_> {
    fn call_hook(&mut self, hook: u64) {
        self.copy_register(X17, Register::LINK);
        self.call(Target::Runtime(hook));
    }

    fn load_thread_word(&mut self, register: Register) {
        self.emit(Word(0xd53b_d040 | register.0)); // mrs register, tpidr_el0
        self.load(register, register, THREAD_WORD);
    }

    fn save_scratch(&mut self) {
        self.push(&[X16, X17], PUSHED_BYTES);
        self.emit(Word(0xd53b_4200 | X16.0)); // mrs x16, nzcv
        self.store(X16, Register::SP, FLAGS_SLOT);
    }

    fn restore_scratch(&mut self) {
        self.load(X16, Register::SP, FLAGS_SLOT);
        self.emit(Word(0xd51b_4200 | X16.0)); // msr nzcv, x16
        self.pop(&[X16, X17], PUSHED_BYTES);
    }

    /// ```text
    /// timed:  mov   x17, x30
    ///         bl    enter
    ///         b     body
    ///         .word function
    /// entry:  mrs   x16, tpidr_el0
    ///         ldr   x16, [x16, THREAD_WORD]
    ///         adrp  x17, countdown_base
    ///         ldr   x17, [x17]
    ///         adds  x16, x16, x17          // carries if the thread and the module are set up
    ///         b.cc  timed
    ///         add   x16, x16, 4 * function
    ///         mov   w17, 1
    ///         ldadd w17, w17, [x16]        // one instruction, so that a signal handler's calls are not lost
    ///         tbz   w17, 31, timed
    /// body:
    /// ```
    pub fn entry_probe(
        &mut self,
        (function, watch): (u32, Watch),
        keep_scratch: bool,
        shortcut: Option<(Shortcut, u64)>,
    ) {
        let (timed, image) = (self.out.position(), self.isa.image);
        self.call_hook(if keep_scratch { image.hooks.enter_keeping_flags } else { image.hooks.enter });
        let body = self.jump_ahead(Condition::Always);
        self.emit(Word(function));

        if let Some((Shortcut { slot, detour }, address)) = shortcut {
            let elsewhere = self.out.position();
            self.jump(detour);
            self.out.shortcut = Some(self.out.position());
            self.address(X16, Target::Original(address));
            self.load_from(X17, Target::Original(slot));
            // A PLT entry leaves the flags alone.
            self.operate(Operation::Subtract, X16, X16, X17);
            self.jump_back(Condition::NotZero(X16), elsewhere);
        }
        self.out.entry = self.out.position();
        if self.isa.guarded_branches {
            self.emit(Word::BTI_C);
        }
        if keep_scratch {
            self.save_scratch();
        }
        self.load_thread_word(X16);
        self.load_from(X17, Target::Runtime(image.countdown_base + watch.offset()));
        self.operate(Operation::AddAndSetFlags, X16, X16, X17);
        self.jump_back(Condition::Lower, timed);
        self.add_constant(X16, X16, 4 * function);
        [0x5280_0031, 0xb831_0211].into_iter().for_each(|bits| self.emit(Word(bits)));
        self.jump_back(Condition::LowHalfNotNegative(X17), timed);
        self.land(body);
        if keep_scratch {
            self.restore_scratch();
        }
    }

    /// Compares a stack pointer with the thread's limit. The branch is taken if the thread's word lacks its mark:
    /// the thread is new, or every probe is to call the runtime.
    fn check_exit(&mut self, stack_pointer: Register, thread: Register, limit: Register) -> Forward {
        self.load_thread_word(thread);
        let unmarked = self.jump_ahead(Condition::NotNegative(thread));
        self.load(limit, thread, EXIT_LIMIT);
        self.compare(stack_pointer, limit);
        unmarked
    }

    /// Goes on if the runtime has work to do, after `otherwise` has left.
    fn unless_timed(&mut self, scratch: Register, otherwise: impl FnOnce(&mut Self)) {
        let unmarked = self.check_exit(Register::SP, scratch, scratch);
        let timed = self.jump_ahead(Condition::HigherOrSame);
        otherwise(self);
        self.land(unmarked);
        self.land(timed);
    }

    fn call_hook_if_timed(&mut self, stack_pointer: Register, hook: u64) {
        let unmarked = self.check_exit(stack_pointer, X17, X17);
        let untimed = self.jump_ahead(Condition::Lower);
        self.land(unmarked);
        self.call_hook(hook);
        self.land(untimed);
    }

    pub fn probed_return(&mut self, original: Word, keep_scratch: bool) {
        let hooks = &self.isa.image.hooks;
        if keep_scratch || [X16, X17].contains(&original.source()) {
            self.save_scratch();
            self.add_constant(X16, Register::SP, PUSHED_BYTES);
            self.call_hook_if_timed(X16, hooks.leave_keeping_flags);
            self.restore_scratch();
        } else if original == Word::RET {
            let unmarked = self.check_exit(Register::SP, X17, X16);
            let timed = self.jump_ahead(Condition::HigherOrSame);
            self.emit(original);
            self.land(timed);
            self.jump(Target::Runtime(hooks.leave + u64::from(RETURN_AFTER_LEAVE)));
            self.land(unmarked);
            self.call_hook(hooks.leave);
        } else {
            self.unless_timed(X17, |code| code.emit(original));
            self.call_hook(hooks.leave);
        }
        self.emit(original);
    }

    /// The runtime knows this probe by its first instructions and its length.
    pub fn resume_probe(&mut self) {
        self.call_hook_if_timed(Register::SP, self.isa.image.hooks.resume);
    }

    /// A jump out of the function, to the address that `load` puts in `destination`.
    pub fn probed_jump(&mut self, destination: Register, load: impl Fn(&mut Self), jump: impl Fn(&mut Self)) {
        self.unless_timed(if destination == X17 { X16 } else { X17 }, &jump);
        load(self);
        self.push(&[destination], PUSHED_BYTES);
        self.call_hook(self.isa.image.hooks.jump_away);
        self.pop(&[destination], PUSHED_BYTES);
        jump(self);
    }

    pub fn stub(&mut self, &Stub { import, to, ending }: &Stub) {
        if let Some(import) = import {
            self.entry_probe(import, false, None);
        }
        match ending {
            Ending::Called => self.jump_via(to),
            Ending::JumpedTo => {
                let load = |code: &mut Self| match to {
                    Via::Address(address) => code.address(X16, Target::Original(address)),
                    Via::Slot(slot) => code.load_from(X16, Target::Original(slot)),
                };
                self.probed_jump(X16, load, |code| code.jump_via(to));
            }
            Ending::JumpedToAndCallable => self.jump_or_call(to),
        }
    }

    /// Jumps, unless a timed call would then end unseen.
    fn jump_or_call(&mut self, to: Via) {
        let unmarked = self.check_exit(Register::SP, X17, X17);
        let timed = self.jump_ahead(Condition::HigherOrSame);
        let jump = self.out.position();
        self.jump_via(to);
        self.land(unmarked);
        self.land(timed);
        self.push(&[Register::LINK], 16);
        self.out.stack_growth.push((self.out.position(), 16));
        self.emit(Word::BL.linked(self.out.position().into(), jump.into()).expect("stubs are short"));
        self.pop(&[Register::LINK], 16);
        self.out.stack_growth.push((self.out.position(), 0));
        self.probed_return(Word::RET, false);
    }

    pub fn wrapper(&mut self, wrapper: Wrapper, next: Option<Target>) {
        let hooks = &self.isa.image.hooks;
        self.emit(Word::BTI_C);
        match wrapper {
            Wrapper::Start(at_exit) => {
                self.call_hook(hooks.start);
                // The ABI has the C library pass this to atexit.
                self.address(Register::X0, Target::Stub(at_exit));
            }
            Wrapper::Load => self.call_hook(hooks.load),
            Wrapper::Unload => self.call_hook(hooks.unload),
        }
        match next {
            Some(next) => self.jump(next),
            None => self.emit(Word::RET),
        }
    }
}
