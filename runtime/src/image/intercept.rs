//! The few calls that the runtime must act on before they run, or whose arguments a rewrite has made wrong.

use core::ffi::CStr;
use core::sync::atomic::Ordering;

use super::arch;
use super::events::Event;
use super::modules::{Loaded, Tables};
use super::precautions::Change;
use super::sys::{File, PATH_ONLY};
use super::thread::Thread;
use crate::layout::module::Traits;

impl Thread {
    /// `cell` is that of the function which is being entered.
    #[cold]
    #[inline(never)]
    pub fn intercept(&mut self, modules: &Loaded, cell: u32, event: &Event) {
        let (process, function) = (self.process, self.tree.function(cell));
        let is = |traits| function.review.traits.has(traits);
        // SAFETY: The hook has saved the registers there, and restores them from there.
        let ([first, second], [third, fourth]) =
            unsafe { (&mut *event.arguments, *event.arguments.offset(arch::NEXT_SAVED_ARGUMENTS)) };
        if let Some(change) = Change::of(function.review.traits, [*first, *second, third, fourth]) {
            process.prepare_for(change);
            if change == Change::NoNewPrivileges {
                self.intercept_next_call_of(Traits::SYSCALL);
            }
        } else if let Some(caller) = modules.tables_at(event.caller.pc).filter(|_| process.is_current()) {
            if is(Traits::MONSTARTUP) {
                // It is told where the code ends, and drops what it finds beyond.
                *second = caller.end_of_code().max(*second);
            } else if is(Traits::DLOPEN | Traits::DLMOPEN) {
                let path = if is(Traits::DLOPEN) { first } else { second };
                *path = self.in_former_folder(caller, *path).unwrap_or(*path);
            }
        }
        // Futexes make `syscall` too frequent to look at every time without cause.
        if !is(Traits::SYSCALL) || (process.sandbox.is_expected.load(Ordering::Relaxed) && !process.sandbox.is_on()) {
            function.until_review = 0;
        }
    }

    fn intercept_next_call_of(&mut self, traits: Traits) {
        let all = self.tree.functions().map(|cell| self.tree.function(cell));
        all.filter(|function| function.review.traits.has(traits)).for_each(|function| function.until_review = 0);
    }

    /// What a path that starts with `$ORIGIN` meant in the caller's original, unless nothing is there any more.
    fn in_former_folder(&mut self, caller: Tables, path: usize) -> Option<usize> {
        let folder = Some(caller.former_folder()).filter(|folder| !folder.is_empty() && path != 0)?;
        // SAFETY: The program passes a terminated string.
        let path = unsafe { CStr::from_ptr(path as _) }.to_bytes_with_nul();
        let rest = path.strip_prefix(b"$ORIGIN").or_else(|| path.strip_prefix(b"${ORIGIN}"))?;
        let room = self.spare_room().get_mut(..folder.len() + rest.len()).filter(|_| rest.starts_with(b"/"))?;
        room.iter_mut().zip(folder.iter().chain(rest)).for_each(|(to, from)| *to = *from);
        // Only the loader knows what other tokens stand for.
        (rest.contains(&b'$') || File::open_terminated(room, PATH_ONLY).is_ok()).then_some(room.as_ptr() as usize)
    }
}
