//! Finds the call path that a meter's bytes belong to.
//!
//! While every call is timed, that is the top frame's. Later there may be untimed calls in between, which only a
//! walk of the stack shows. Large amounts are worth a walk each. Small ones wait at the top frame's node, and now and
//! then one of their bytes, drawn at random, takes all that wait there to where it belongs itself.

use super::Call;
use crate::image::arch;
use crate::image::attach;
use crate::image::frames::Frames;
use crate::image::modules::Loaded;
use crate::image::thread::Thread;
use crate::image::unwind::{Position, Stack, Walk};
use crate::layout::module::Traits;
use crate::layout::parallel::{Certainty, Quantity};
use crate::layout::process::METERED_UNIT;

/// A thread walks its stack about this often in each period, for each quantity. A walk takes about a microsecond.
const WALKS_IN_A_PERIOD: u32 = 16;
const PERIOD_NS: u64 = 8_000_000;
const DEEPEST_PATH: usize = 24;
/// Between an import such as `new` and the function that it ends up in, there is no more stack than this.
const SHORT_WAY_BYTES: usize = 192;
/// How far up the stack a call into other code is looked for.
const LONGEST_WAY_BYTES: usize = 1024;

/// Keeps the walks for one quantity within their budget, by what it calls large.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    /// It is at least two to this power.
    large: u32,
    walks: u32,
    /// How many more bytes go by before the one that is drawn.
    until_walk: u64,
    period_end: u64,
}

impl Thread {
    #[inline(always)]
    pub(super) fn add_bytes(&mut self, quantity: Quantity, bytes: u64, call: &Call) {
        if bytes == 0 {
            return;
        }
        self.parallel.meters.calls = self.parallel.meters.calls.wrapping_add(1);
        if self.parallel.meters.calls.is_multiple_of(METERED_UNIT) {
            self.cell().metered = self.cell().metered.saturating_add(1);
        }
        let (top, traits) = (*self.frames.top(), self.top_traits());
        let is_import = traits.has(Traits::IMPORT);
        // Whether a short import is timed is chance, so its bytes are its caller's either way.
        let node = if is_import && !traits.has(Traits::WAITS) {
            self.frames.at(Frames::below(self.frames.place())).node
        } else {
            top.node
        };
        let is_top_call = is_import && top.stack_pointer.wrapping_sub(call.end() - arch::CALL_PUSH) <= SHORT_WAY_BYTES;
        let certainty =
            if is_top_call || !self.throttle.has_countdowns() { Certainty::Known } else { Certainty::Waiting };
        let Some(sum) = self.amount(node, quantity, certainty) else { return };
        *sum += bytes;
        if certainty == Certainty::Waiting {
            let (now, pace) = (self.last_probe(), self.pace(quantity));
            if bytes >= pace.until_walk || now > pace.period_end {
                return self.place_bytes(node, sum, quantity, bytes, call.caller());
            }
            pace.until_walk -= bytes;
        }
    }

    fn pace(&mut self, quantity: Quantity) -> &mut Pace {
        &mut self.parallel.meters.paces[quantity as usize - Quantity::BytesAllocated as usize]
    }

    /// `waiting` is at `node`, and ends with the `bytes` of the call from `caller`.
    #[cold]
    fn place_bytes(&mut self, node: u32, waiting: &mut u64, quantity: Quantity, bytes: u64, caller: Position) {
        let (now, period) = (self.last_probe(), self.process.calibration.ticks_in(PERIOD_NS).max(1));
        let (random, pace) = ([(); 2].map(|()| self.throttle.random()), self.pace(quantity));
        let draw = |random: u32, large: u32| 1 + ((u128::from(random) << large) >> u32::BITS) as u64;
        if now > pace.period_end {
            let idle_periods = ((now - pace.period_end) / period).min(u64::BITS.into()) as u32;
            let large = pace.large.saturating_sub(idle_periods + u32::from(pace.walks < WALKS_IN_A_PERIOD / 2));
            *pace = Pace { large, walks: 0, until_walk: draw(random[0], large), period_end: now + period };
            if bytes < pace.until_walk {
                return pace.until_walk -= bytes;
            }
        }
        let is_large = bytes >> pace.large != 0;
        pace.walks += 1;
        if pace.walks > WALKS_IN_A_PERIOD {
            (pace.large, pace.walks) = ((pace.large + 1).min(u64::BITS - 2), WALKS_IN_A_PERIOD / 2);
        }
        pace.until_walk = draw(random[1], pace.large);
        self.apart_from_program(|thread| {
            let modules =
                thread.process.modules.read((attach::tables(), attach::first_function()), &mut thread.code_cache);
            let (found, is_sure) = thread.node_of_call(&modules, node, caller);
            let certainty = if is_large && is_sure { Certainty::Known } else { Certainty::Sampled };
            if let Some(sum) = thread.amount(found, quantity, certainty) {
                let moved = if is_large { bytes.min(*waiting) } else { *waiting };
                (*sum, *waiting) = (*sum + moved, *waiting - moved);
            }
        });
    }

    /// The node under `top_node` for the untimed calls that led to `caller`, and whether that is more than a guess.
    fn node_of_call(&mut self, modules: &Loaded, top_node: u32, caller: Position) -> (u32, bool) {
        let Some(start) = self.nearest_measured_call(modules, caller) else { return (top_node, false) };
        let (top, mut stack) = (self.frames.top().stack_pointer, self.live_stack(caller.stack_pointer));
        let is_sure = start.stack_pointer - caller.stack_pointer <= SHORT_WAY_BYTES;
        let mut untimed = (Walk::new(modules, &mut stack, start).above(None))
            .take_while(|activation| activation.stack_pointer <= top)
            .filter(|activation| !activation.traits.has(Traits::IMPORT) || activation.traits.has(Traits::BUFFERS))
            .filter_map(|activation| Some((self.tree.find_function(activation.function?)?, activation.stack_pointer)))
            .filter(|&(cell, stack_pointer)| stack_pointer < top || self.tree.function(cell).opener == 0);
        let mut cells = [0; DEEPEST_PATH];
        let depth = cells.iter_mut().zip(&mut untimed).map(|(place, (cell, _))| *place = cell).count();
        let is_whole = untimed.next().is_none();
        (self.tree.sampled_node(top_node, &cells[..depth]), is_sure && is_whole)
    }

    /// Other code has no unwind rows, so the call into it is found by its return address. One that is far up the
    /// stack could be stale, and must lead to the top frame.
    fn nearest_measured_call(&self, modules: &Loaded, caller: Position) -> Option<Position> {
        let is_measured = |pc: usize| modules.code_at(pc.wrapping_sub(1)).is_some_and(|code| code.row.is_some());
        if is_measured(caller.pc) {
            return Some(caller);
        }
        // SAFETY: The address is in a region.
        let callee = |pc| modules.code_at(unsafe { arch::direct_callee(pc) }?);
        let leaves = |pc| callee(pc).is_some_and(|code| code.traits.has(Traits::IMPORT | Traits::TAIL_CALLS));
        let (top, mut stack) = (self.frames.top().stack_pointer, self.live_stack(caller.stack_pointer));
        let end = top.min(caller.stack_pointer + LONGEST_WAY_BYTES);
        (caller.stack_pointer..end).step_by(size_of::<usize>()).find_map(|slot| {
            let pc = Some(arch::return_address(stack.word(slot)?)).filter(|&pc| is_measured(pc) && leaves(pc))?;
            let saved_frame_pointer = stack.word(slot - size_of::<usize>())?;
            let has_own_frame = caller.frame_pointer == slot - size_of::<usize>();
            let frame_pointer = if has_own_frame { saved_frame_pointer } else { caller.frame_pointer };
            let calls = arch::stack_pointers_of_call(slot + size_of::<usize>(), end);
            calls.map(|stack_pointer| Position { pc, stack_pointer, frame_pointer, link: 0 }).find(|&call| {
                let outermost = Walk::new(modules, &mut stack, call).find(|activation| activation.stack_pointer >= top);
                let is_near = call.stack_pointer - caller.stack_pointer <= SHORT_WAY_BYTES;
                outermost.map_or(is_near, |activation| activation.stack_pointer == top)
            })
        })
    }
}
