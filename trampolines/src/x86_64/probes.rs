//! The probes and stubs. They stand only where the calling convention leaves the red zone free.

use instr_runtime::layout::module::Watch;
use instr_runtime::layout::x86_64::{EXIT_CHECK, NUMBER_CARRIER, THREAD_WORD};

use super::encode::{Assembler, Condition, Operation, Register};
use super::{ENDBR64, RET};
use crate::{Ending, Shortcut, Stub, Target, Via, Wrapper};

impl Assembler<'_> {
    fn call_hook(&mut self, hook: u64) {
        self.call(Target::Runtime(hook));
    }

    /// The hook finds the function's number in the `nop` that it returns to.
    fn call_enter(&mut self, hook: u64, function: u32) {
        self.call_hook(hook);
        self.out.push(&NUMBER_CARRIER);
        self.out.push(&function.to_le_bytes());
    }

    /// Marks the entry, after the shortcut for the function at an original address.
    fn start_entry(&mut self, shortcut: Option<(Shortcut, u64)>) {
        if let Some((Shortcut { slot, detour }, address)) = shortcut {
            let elsewhere = self.out.position();
            self.jump(detour, true);
            self.out.shortcut = Some(self.out.position());
            // A call through the PLT may destroy r11 in any case.
            self.with_target(Operation::Address, Register::R11, Target::Original(address));
            self.with_target(Operation::Compare, Register::R11, Target::Original(slot));
            self.jump_back(Condition::NotEqual, elsewhere);
        }
        self.out.entry = self.out.position();
    }

    /// ```text
    /// timed:  call enter
    ///         nop  [rax + function]
    ///         jmp  body
    /// entry:  mov  r, fs:[THREAD_WORD]
    ///         add  r, [countdown_base]    ; carries if the thread and the module are set up
    ///         jnc  timed
    ///         inc  dword [r + 4 * function]
    ///         jg   timed
    /// body:
    /// ```
    pub fn entry_probe(
        &mut self,
        (function, watch): (u32, Watch),
        dead: Option<Register>,
        shortcut: Option<(Shortcut, u64)>,
    ) {
        let register = dead.unwrap_or(Register::RAX);
        let spill = |code: &mut Self, operation| {
            if dead.is_none() {
                code.with_stack(operation, register, -8);
            }
        };
        let timed = self.out.position();
        spill(self, Operation::Load);
        self.call_enter(self.image.hooks.enter, function);
        let body = self.jump_ahead(None);

        self.start_entry(shortcut);
        spill(self, Operation::Store);
        self.out.push(&[0x64, 0x48 | register.high() << 2, 0x8b, register.low() << 3 | 4, 0x25]);
        self.out.push(&THREAD_WORD.to_le_bytes());
        self.with_target(Operation::Add, register, Target::Runtime(self.image.countdown_base + watch.offset()));
        self.jump_back(Condition::NoCarry, timed);
        self.out.push(&[0x41][..register.high().into()]);
        self.out.push(&[0xff, 0x80 | register.low(), 0x24][..if register.low() == 4 { 3 } else { 2 }]);
        self.out.push(&(4 * function).to_le_bytes());
        self.jump_back(Condition::Greater, timed);
        spill(self, Operation::Load);
        self.land(body);
    }

    pub fn entry_probe_keeping_flags(&mut self, function: u32, shortcut: Option<(Shortcut, u64)>) {
        self.start_entry(shortcut);
        self.call_enter(self.image.hooks.enter_keeping_flags, function);
    }

    pub fn probed_return(&mut self, original: &[u8], keep_flags: bool) {
        if keep_flags {
            self.call_hook(self.image.hooks.leave_keeping_flags);
        } else {
            self.out.push(&EXIT_CHECK);
            let timed = self.jump_ahead(Some(Condition::ABOVE_OR_EQUAL));
            self.out.push(original);
            self.land(timed);
            self.call_hook(self.image.hooks.leave);
        }
        self.out.push(original);
    }

    /// The runtime knows this probe by its first instruction and its length.
    pub fn resume_probe(&mut self) {
        self.out.push(&EXIT_CHECK);
        let nothing_open = self.jump_ahead(Some(Condition::BelowOrEqual));
        self.call_hook(self.image.hooks.resume);
        self.land(nothing_open);
    }

    /// A jump out of the function. `load` puts the destination in the register that it is given.
    pub fn probed_jump(&mut self, load: impl Fn(&mut Self, Register), jump: impl Fn(&mut Self)) {
        self.out.push(&EXIT_CHECK);
        let timed = self.jump_ahead(Some(Condition::ABOVE_OR_EQUAL));
        jump(self);
        self.land(timed);
        self.with_stack(Operation::Store, Register::RDX, -8);
        load(self, Register::RDX);
        self.with_stack(Operation::Store, Register::RDX, -16);
        self.with_stack(Operation::Load, Register::RDX, -8);
        self.call_hook(self.image.hooks.jump_away);
        jump(self);
    }

    pub fn stub(&mut self, &Stub { import, to, ending }: &Stub) {
        if let Some(import) = import {
            // A call through the PLT may destroy r11 in any case.
            self.entry_probe(import, Some(Register::R11), None);
        }
        match ending {
            Ending::Called => self.jump_via(to),
            Ending::JumpedTo => {
                let load = |code: &mut Self, register| match to {
                    Via::Address(address) => code.with_target(Operation::Address, register, Target::Original(address)),
                    Via::Slot(slot) => code.with_target(Operation::Load, register, Target::Original(slot)),
                };
                self.probed_jump(load, |code| code.jump_via(to));
            }
            Ending::JumpedToAndCallable => self.jump_or_call(to),
        }
    }

    /// Jumps, unless a timed call would then end unseen.
    fn jump_or_call(&mut self, to: Via) {
        self.out.push(&EXIT_CHECK);
        let timed = self.jump_ahead(Some(Condition::ABOVE_OR_EQUAL));
        let jump = self.out.position();
        self.jump_via(to);
        self.land(timed);
        self.with_stack(Operation::Load, Register::R11, 0);
        self.out.push(&[0x41, 0x81, 0x7b, 2]); // cmp dword [r11 + 2], the middle of a resume probe
        self.out.push(&EXIT_CHECK[2..6]);
        self.jump_back(Condition::Equal, jump);
        self.move_stack_pointer(-8);
        self.out.stack_growth.push((self.out.position(), 8));
        self.call_via(to);
        self.move_stack_pointer(8);
        self.out.stack_growth.push((self.out.position(), 0));
        self.probed_return(&[RET], false);
    }

    pub fn wrapper(&mut self, wrapper: Wrapper, next: Option<Target>) {
        self.out.push(&ENDBR64);
        match wrapper {
            Wrapper::Start(at_exit) => {
                self.call_hook(self.image.hooks.start);
                // The ABI has the C library pass this to atexit.
                self.with_target(Operation::Address, Register::RDX, Target::Stub(at_exit));
            }
            Wrapper::Load => self.call_hook(self.image.hooks.load),
            Wrapper::Unload => self.call_hook(self.image.hooks.unload),
        }
        match next {
            Some(next) => self.jump(next, true),
            None => self.out.push(&[RET]),
        }
    }
}
