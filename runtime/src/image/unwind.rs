//! Walks a stack, live or sampled, through rewritten modules. It ends at the first frame of any other code.

use core::ops::Range;

use super::arch::{self, CALL_PUSH};
use super::modules::Loaded;
use super::sys;
use crate::layout::module::{Row, Traits};

const SMALLEST_PAGE: usize = 4096;

/// A place in a function, with the registers that lead to its caller.
#[derive(Clone, Copy)]
pub struct Position {
    /// The address just past the instruction, as a return address is.
    pub pc: usize,
    pub stack_pointer: usize,
    pub frame_pointer: usize,
    /// The link register, where there is one and it is known; otherwise 0.
    pub link: usize,
}

pub trait Stack {
    fn word(&mut self, address: usize) -> Option<usize>;
}

/// The running thread's stack. Unwind rows come from the program and may be wrong, so no address is trusted.
pub struct LiveStack {
    readable: Range<usize>,
}

impl LiveStack {
    /// `top` is the end of the stack that holds `stack_pointer`, if that is known.
    pub fn new(stack_pointer: usize, top: Option<usize>) -> Self {
        Self { readable: stack_pointer..top.unwrap_or(stack_pointer.next_multiple_of(SMALLEST_PAGE)) }
    }
}

impl Stack for LiveStack {
    fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(size_of::<usize>()) {
            return None;
        }
        if !self.readable.contains(&address) {
            let page = sys::is_readable(address).then_some(address & !(SMALLEST_PAGE - 1))?;
            self.readable = page..page + SMALLEST_PAGE;
        }
        // SAFETY: It is aligned and readable.
        Some(unsafe { *(address as *const usize) })
    }
}

/// A call in progress.
#[derive(Clone, Copy)]
pub struct Activation {
    /// `None` if it is not measured.
    pub function: Option<u32>,
    pub traits: Traits,
    /// The stack pointer at its entry, as in a [`Frame`](super::frames::Frame).
    pub stack_pointer: usize,
}

/// Yields activations from the innermost outwards.
pub struct Walk<'a, S> {
    modules: &'a Loaded<'a>,
    stack: &'a mut S,
    at: Option<Position>,
    /// The function that holds the frame below `at`, until the call at `at` has been compared with it.
    callee: Option<Option<u32>>,
    unmeasured_in_a_row: u32,
}

impl<'a, S: Stack> Walk<'a, S> {
    /// Starts with the function at `position`.
    pub fn new(modules: &'a Loaded<'a>, stack: &'a mut S, position: Position) -> Self {
        Self { modules, stack, at: Some(position), callee: None, unmeasured_in_a_row: 0 }
    }

    /// The position is a return address, and `function` is what now runs in the frame of that call.
    pub fn above(self, function: Option<u32>) -> Self {
        Self { callee: Some(function), ..self }
    }

    /// Just past the instruction at which the next frame stands.
    pub fn next_pc(&self) -> Option<usize> {
        self.at.map(|position| position.pc)
    }

    /// A function that made a tail call has left the stack, but its caller's call instruction still names it.
    fn tail_caller(&mut self, position: Position) -> Option<Activation> {
        let running = self.callee.take()?;
        // SAFETY: `position` was found in a region.
        let called = self.modules.code_at(unsafe { arch::direct_callee(position.pc) }?)?;
        let stack_pointer = position.stack_pointer - CALL_PUSH;
        (called.traits.has(Traits::TAIL_CALLS) && called.function.is_some() && called.function != running)
            .then_some(Activation { function: called.function, traits: called.traits, stack_pointer })
    }

    fn caller(&mut self, position: Position, row: &Row, stack_pointer: usize) -> Option<Position> {
        let mut saved = |slot: u16, register| match slot {
            0 => Some(register),
            _ => self.stack.word(stack_pointer.wrapping_sub(slot.into())),
        };
        let pc = arch::return_address(saved(row.return_address_slot, position.link)?);
        // In an epilogue the slot lies below the stack pointer, and the register has been restored.
        let frame_pointer = saved(row.frame_pointer_slot, position.frame_pointer).unwrap_or(position.frame_pointer);
        Some(Position { pc, stack_pointer, frame_pointer, link: 0 })
    }
}

impl<S: Stack> Iterator for Walk<'_, S> {
    type Item = Activation;

    fn next(&mut self) -> Option<Activation> {
        /// A filtered recursion would otherwise be walked again for every call out of it.
        const MOST_UNMEASURED: u32 = 64;
        const LARGEST_FRAME: usize = 1 << 32;
        let position = self.at?;
        let code = self.modules.code_at(position.pc.wrapping_sub(1))?;
        if let Some(activation) = self.tail_caller(position) {
            return Some(activation);
        }
        self.at = None;
        let row = code.row?;
        let base =
            if row.frame & Row::FROM_FRAME_POINTER != 0 { position.frame_pointer } else { position.stack_pointer };
        let callers = base.wrapping_add((row.frame & !Row::FROM_FRAME_POINTER) as usize);
        self.unmeasured_in_a_row = if code.function.is_some() { 0 } else { self.unmeasured_in_a_row + 1 };
        let least = if position.link == 0 { size_of::<usize>() } else { 0 };
        let plausible = (least..LARGEST_FRAME).contains(&callers.wrapping_sub(position.stack_pointer));
        if !plausible || self.unmeasured_in_a_row > MOST_UNMEASURED {
            return None;
        }
        self.at = self.caller(position, &row, callers);
        self.callee = Some(code.function);
        Some(Activation { function: code.function, traits: code.traits, stack_pointer: callers - CALL_PUSH })
    }
}
