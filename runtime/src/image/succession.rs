//! Keeps a thread that inherits a stack from spending its predecessor's countdowns.
//!
//! glibc leaves the thread's word as it is when it reuses a stack, and an inline probe does not look at who is running.
//! So a thread that has countdowns has glibc clear the word as it ends, as the destructor of a thread-specific value.

use core::sync::atomic::{AtomicU32, Ordering};

use super::arch;
use super::gates::loader;
use super::thread::Thread;

/// With a later key, `pthread_setspecific` allocates. Up to here, neither function takes a lock.
const KEYS_IN_CONTROL_BLOCK: u32 = 32;

type CreateKey = unsafe extern "C" fn(key: *mut u32, destructor: usize) -> i32;
type SetValue = unsafe extern "C" fn(key: u32, value: usize) -> i32;

pub struct Succession {
    create_key: CreateKey,
    set_value: SetValue,
    /// A function that zeroes the word at its argument. It is glibc's, since any module of ours may be unloaded.
    zero_word: usize,
    /// The key plus one, or 0.
    key: AtomicU32,
}

impl Succession {
    /// There is none in a static program, or if the C library is measured, since its probes would interrupt ours.
    pub fn find(program_dynamic: usize) -> Option<Self> {
        let is_glibc = |object: &&loader::Object| matches!(object.file_name(), b"libc.so.6" | b"libpthread.so.0");
        let libraries = loader::objects(program_dynamic).filter(is_glibc).filter_map(loader::Object::symbols);
        // SAFETY: The addresses are those of functions.
        let is_original = |&address: &usize| unsafe { arch::jump_at(address) }.is_none();
        let find = |name| libraries.clone().find_map(|library| library.find(name)).filter(is_original);
        // SAFETY: These are the functions' prototypes.
        unsafe {
            Some(Self {
                create_key: core::mem::transmute::<usize, CreateKey>(find("pthread_key_create")?),
                set_value: core::mem::transmute::<usize, SetValue>(find("pthread_setspecific")?),
                zero_word: find("pthread_rwlockattr_init")?,
                key: AtomicU32::new(0),
            })
        }
    }
}

impl Thread {
    /// Has the thread's word cleared when the thread ends.
    #[cold]
    #[inline(never)]
    pub fn arrange_succession(&mut self) {
        self.has_arranged_succession = true;
        let process = self.process;
        let Some(glibc) = process.succession.as_ref().filter(|_| self.cell().tid != process.header().pid) else {
            return;
        };
        let (_guarded, mut key) = (process.lock(), 0);
        // SAFETY: The pointer is to a live key, and the destructor suits the value, which lives as long as the thread.
        unsafe {
            if glibc.key.load(Ordering::Relaxed) == 0 && (glibc.create_key)(&raw mut key, glibc.zero_word) == 0 {
                glibc.key.store(key + 1, Ordering::Relaxed);
            }
            if let key @ 1..=KEYS_IN_CONTROL_BLOCK = glibc.key.load(Ordering::Relaxed) {
                (glibc.set_value)(key - 1, arch::thread_word_place() as usize);
            }
        }
    }
}
