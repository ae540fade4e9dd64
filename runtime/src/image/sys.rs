//! Raw system calls. They leave `errno` alone.

use alloc::vec::Vec;
use core::fmt;

use super::arch::{self, call};
use super::attach;

/// An error number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub u32);

pub type Result<T> = core::result::Result<T, Errno>;

impl Errno {
    pub const NOT_PERMITTED: Self = Self(1);
    pub const MISSING: Self = Self(2);
    pub const BUSY: Self = Self(11);
    pub const NO_MEMORY: Self = Self(12);
    pub const BAD_ADDRESS: Self = Self(14);
    pub const EXISTS: Self = Self(17);
    pub const TOO_MANY_FILES: Self = Self(24);
    pub const TOO_LARGE: Self = Self(27);
    pub const BROKEN_PIPE: Self = Self(32);
    /// `EIDRM`, which no call on a file gives.
    pub const DELETED: Self = Self(43);
    pub const STALE: Self = Self(116);
}

impl fmt::Display for Errno {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self.0 {
            1 | 13 => "permission denied",
            2 => "no such file or folder",
            12 => "out of memory",
            20 => "not a folder",
            21 => "it is a folder",
            23 | 24 => "too many open files",
            27 => "past the file size limit (ulimit -f)",
            28 | 122 => "no space left",
            30 => "read-only file system",
            36 => "the name is too long",
            116 => "the file was replaced",
            other => return write!(out, "system error {other}"),
        })
    }
}

/// Makes a system call.
///
/// # Safety
/// Pointers among the arguments must be valid for what the call does with them.
pub unsafe fn syscall<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize> {
    let arguments = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: Passed on to the caller.
    let result = unsafe {
        match attach::known_process().filter(|process| process.sandbox.is_on()) {
            Some(process) => return process.answer_in_sandbox(number, arguments),
            None => arch::syscall(number, arguments),
        }
    };
    if result > -4096isize as usize { Err(Errno(result.wrapping_neg() as u32)) } else { Ok(result) }
}

/// A system call that takes no pointers and changes no mapping.
fn plain<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize> {
    // SAFETY: It touches no memory.
    unsafe { syscall(number, arguments) }
}

/// A system call whose last argument is `N` words for it to fill.
pub fn filled<const N: usize>(number: usize, first: Option<usize>) -> Result<[u64; N]> {
    let mut words = [0; N];
    let out = words.as_mut_ptr() as usize;
    // SAFETY: Each caller picks `N` to hold the structure that its call writes.
    unsafe { syscall(number, first.map_or([out, 0], |first| [first, out])) }.map(|_| words)
}

pub fn pid() -> u32 {
    plain(call::GETPID, []).unwrap_or(0) as u32
}

pub fn tid() -> u32 {
    plain(call::GETTID, []).unwrap_or(0) as u32
}

pub fn effective_user() -> u32 {
    plain(call::GETEUID, []).unwrap_or(0) as u32
}

pub fn thread_exists(pid: u32, tid: u32) -> bool {
    plain(call::TGKILL, [pid as usize, tid as usize, 0]).is_ok()
}

pub fn yield_processor() {
    let _ = plain(call::SCHED_YIELD, []);
}

pub fn exit(status: usize) -> ! {
    loop {
        // SAFETY: It takes no pointers, and every sandbox allows it.
        unsafe { arch::syscall(call::EXIT_GROUP, [status, 0, 0, 0, 0, 0]) };
    }
}

#[derive(Clone, Copy)]
pub enum Clock {
    Real = 0,
    Monotonic = 1,
    ThreadCpu = 3,
    Coarse = 6,
}

/// Seconds and nanoseconds.
pub fn time(clock: Clock) -> [u64; 2] {
    filled(call::CLOCK_GETTIME, Some(clock as usize)).unwrap_or_default()
}

pub fn nanoseconds(clock: Clock) -> u64 {
    let [seconds, nanoseconds] = time(clock);
    seconds * 1_000_000_000 + nanoseconds
}

#[derive(Clone, Copy)]
pub enum Limit {
    FileSize = 1,
    Stack = 3,
    Descriptors = 7,
}

pub fn limit(which: Limit) -> u64 {
    filled::<2>(call::GETRLIMIT, Some(which as usize)).map_or(u64::MAX, |[soft, _]| soft)
}

/// Returns the soft and hard limits as they were.
pub fn swap_limits(which: Limit, new: Option<[u64; 2]>) -> Result<[u64; 2]> {
    let (new, mut old) = (new.as_ref().map_or(0, |new| new.as_ptr() as usize), [0u64; 2]);
    // SAFETY: Both are null or a pair of words.
    unsafe { syscall(call::PRLIMIT, [0, which as usize, new, old.as_mut_ptr() as usize]) }.map(|_| old)
}

pub fn host_name() -> Vec<u8> {
    const FIELD: usize = 65;
    let fields = filled::<49>(call::UNAME, None).unwrap_or([0; 49]);
    fields.iter().flat_map(|word| word.to_ne_bytes()).skip(FIELD).take_while(|&byte| byte != 0).collect()
}

/// The alternate signal stack, if the thread is running on it.
pub fn active_signal_stack() -> Option<core::ops::Range<usize>> {
    const ON_STACK: u64 = 1;
    let [start, flags, size] = filled(call::SIGALTSTACK, Some(0)).ok()?;
    (flags & ON_STACK != 0).then_some(start as usize..(start + size) as usize)
}

/// Holds back the program's signal handlers, whose probes would find the runtime's state half changed.
pub struct SignalsBlocked(Option<u64>);

impl SignalsBlocked {
    const BLOCK: usize = 0;
    const SET: usize = 2;

    pub fn new() -> Self {
        // A blocked fault kills the process, and a program may handle its own stack overflow or seccomp trap.
        const FAULTS: u64 = 1 << (7 - 1) | 1 << (11 - 1) | 1 << (31 - 1);
        let (blocked, mut before) = (!FAULTS, 0);
        // SAFETY: Both sets are one word, as the last argument says.
        let done =
            unsafe { syscall(call::SIGPROCMASK, [Self::BLOCK, &raw const blocked as _, &raw mut before as _, 8]) };
        Self(done.ok().map(|_| before))
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            // SAFETY: As in `new`. It goes past a sandbox that has been announced since, but is not yet in force.
            unsafe { arch::syscall(call::SIGPROCMASK, [Self::SET, &raw const *before as _, 0, 8, 0, 0]) };
        }
    }
}

/// Whether a word can be read without a fault.
pub fn is_readable(address: usize) -> bool {
    // SAFETY: The kernel reads the signal set, then rejects the invalid operation.
    address != 0 && unsafe { syscall(call::SIGPROCMASK, [usize::MAX, address, 0, 8]) } != Err(Errno::BAD_ADDRESS)
}

/// False only if the address is unmapped or holds another value.
pub fn may_hold(address: usize, value: u32) -> bool {
    const COMPARE_AND_REQUEUE: usize = 4 | 128;
    // SAFETY: The kernel only compares, since it is to wake and to move no waiters.
    let compared = unsafe { syscall(call::FUTEX, [address, COMPARE_AND_REQUEUE, 0, 0, address, value as usize]) };
    !matches!(compared, Err(Errno::BUSY | Errno::BAD_ADDRESS))
}

/// Prints the one line that a measured program may print.
pub fn warn(message: &str) {
    let parts = ["instr: ", message, "\n"].map(|part| [part.as_ptr() as usize, part.len()]);
    let _signals = SignalsBlocked::new();
    // SAFETY: The vectors describe live strings.
    let raised: u64 = match unsafe { syscall(call::WRITEV, [2, parts.as_ptr() as usize, parts.len()]) } {
        Err(Errno::BROKEN_PIPE) => 1 << (13 - 1),
        Err(Errno::TOO_LARGE) => 1 << (25 - 1),
        _ => return,
    };
    // SAFETY: The kernel reads the set and the time. Left pending, SIGPIPE or SIGXFSZ would kill the program.
    let _ = unsafe { syscall(call::SIGTIMEDWAIT, [&raw const raised as _, 0, [0u64; 2].as_ptr() as _, 8]) };
}

pub const READ_WRITE: usize = 3;
pub const READ_EXECUTE: usize = 5;
pub const SHARED: usize = 1;
pub const PRIVATE: usize = 2;
pub const FIXED: usize = 0x10;
const UNRESERVED_ANONYMOUS: usize = PRIVATE | 0x20 | 0x4000;

/// Zeroed memory, which costs nothing until it is touched.
pub fn allocate(bytes: usize) -> Result<usize> {
    const NO_HUGE_PAGES: usize = 15;
    // SAFETY: The kernel picks an unused place, and the advice is about that place.
    unsafe {
        let start = syscall(call::MMAP, [0, bytes, READ_WRITE, UNRESERVED_ANONYMOUS, usize::MAX])?;
        let _ = syscall(call::MADVISE, [start, bytes, NO_HUGE_PAGES]);
        Ok(start)
    }
}

/// Zeroed memory at `address` if that is free, and elsewhere if not.
pub fn allocate_near(address: usize, bytes: usize) -> Result<usize> {
    // SAFETY: Without `FIXED`, the kernel takes only an unused place.
    unsafe { syscall(call::MMAP, [address, bytes, READ_WRITE, UNRESERVED_ANONYMOUS, usize::MAX]) }
}

/// # Safety
/// Nothing may need a right that the pages lose.
pub unsafe fn protect(start: usize, bytes: usize, protection: usize) -> Result<()> {
    // SAFETY: Passed on to the caller.
    unsafe { syscall(call::MPROTECT, [start, bytes, protection]) }.map(drop)
}

/// Puts zeroed private memory in place of whatever is mapped there.
///
/// # Safety
/// The pages must be the runtime's own, and no reference into them may be live.
pub unsafe fn replace_with_zeros(start: usize, bytes: usize) -> Result<()> {
    // SAFETY: Passed on to the caller.
    unsafe { syscall(call::MMAP, [start, bytes, READ_WRITE, UNRESERVED_ANONYMOUS | FIXED, usize::MAX]) }.map(drop)
}

/// Zeroes the pages now, and again in every forked child. Emulators and kernels before 4.14 ignore the second part.
///
/// # Safety
/// As for [`replace_with_zeros`].
pub unsafe fn wipe_on_fork(start: usize, bytes: usize) {
    const WIPE_ON_FORK: usize = 18;
    // SAFETY: Passed on to the caller.
    let _ = unsafe { replace_with_zeros(start, bytes).map(|()| syscall(call::MADVISE, [start, bytes, WIPE_ON_FORK])) };
}

/// Whether `madvise` accepts even nonsense, as qemu-user's does and no kernel's.
pub fn ignores_advice() -> bool {
    const NO_SUCH_ADVICE: usize = 0x7fff;
    plain(call::MADVISE, [0, 0, NO_SUCH_ADVICE]).is_ok()
}

/// # Safety
/// The pages must be the runtime's own, and nothing may use them again.
pub unsafe fn unmap(start: usize, bytes: usize) {
    // SAFETY: Passed on to the caller.
    let _ = unsafe { syscall(call::MUNMAP, [start, bytes]) };
}

const CURRENT_FOLDER: usize = -100isize as usize;

fn terminated(path: &[u8]) -> Vec<u8> {
    [path, b"\0"].concat()
}

pub fn make_folder(path: &[u8]) -> Result<()> {
    // SAFETY: The path is terminated.
    unsafe { syscall(call::MKDIRAT, [CURRENT_FOLDER, terminated(path).as_ptr() as usize, 0o777]) }.map(drop)
}

pub fn remove_file(path: &[u8]) {
    // SAFETY: The path is terminated.
    let _ = unsafe { syscall(call::UNLINKAT, [CURRENT_FOLDER, terminated(path).as_ptr() as usize, 0]) };
}

pub fn read_link(path: &[u8]) -> Result<Vec<u8>> {
    let (path, mut target) = (terminated(path), Vec::with_capacity(4096));
    // SAFETY: The path is terminated; the kernel fills at most the capacity, and says how much.
    unsafe {
        let arguments = [CURRENT_FOLDER, path.as_ptr() as _, target.as_mut_ptr() as _, target.capacity()];
        target.set_len(syscall(call::READLINKAT, arguments)?);
    }
    Ok(target)
}

pub fn read_file(path: &[u8]) -> Result<Vec<u8>> {
    File::open(path, 0)?.read_with(call::READ)
}

/// For a shared folder, where the name may be a link, or a pipe that would never answer.
pub fn read_plain_file(path: &[u8]) -> Result<Vec<u8>> {
    File::open(path, NONBLOCKING | arch::O_NOFOLLOW)?.read_with(call::READ)
}

/// Keeps a planted pipe from holding up `open`.
pub const NONBLOCKING: usize = 0o4000;

/// A descriptor. It does not outlive the probe that opened it, so the program never sees or closes it.
pub struct File(pub usize);

/// What `fstat` says.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Identity {
    device: u64,
    inode: u64,
    pub owner: u32,
}

impl File {
    pub const EXISTING: usize = 2 | arch::O_NOFOLLOW;
    pub const NEW: usize = Self::EXISTING | 0o100 | 0o200;

    pub fn open(path: &[u8], flags: usize) -> Result<Self> {
        Self::open_terminated(&terminated(path), flags)
    }

    /// Opens a path that ends in a zero byte, without allocating.
    pub fn open_terminated(path: &[u8], flags: usize) -> Result<Self> {
        const CLOSE_ON_EXEC: usize = 0o2_000_000;
        assert!(path.contains(&0));
        // SAFETY: The path is terminated.
        unsafe { syscall(call::OPENAT, [CURRENT_FOLDER, path.as_ptr() as _, flags | CLOSE_ON_EXEC, 0o666]) }.map(Self)
    }

    /// An empty file in memory, whose name shows in `/proc/self/maps`.
    pub fn in_memory(name: &str) -> Result<Self> {
        const CLOSE_ON_EXEC: usize = 1;
        // SAFETY: The name is terminated.
        unsafe { syscall(call::MEMFD_CREATE, [terminated(name.as_bytes()).as_ptr() as usize, CLOSE_ON_EXEC]) }.map(Self)
    }

    pub fn identity(&self) -> Result<Identity> {
        let stat = filled::<18>(call::FSTAT, Some(self.0))?;
        Ok(Identity { device: stat[0], inode: stat[1], owner: arch::owner_in_stat(&stat) })
    }

    /// Takes an exclusive lock, on file systems that have them. Closing releases it. It gives up after two seconds,
    /// since the holder may be the `flock` command that is waiting for this very program.
    pub fn lock(&self) {
        const EXCLUSIVE_AT_ONCE: usize = 2 | 4;
        const PAUSES_NS: core::ops::Range<u64> = 100_000..20_000_000;
        for pause in PAUSES_NS.step_by(PAUSES_NS.start as usize) {
            if plain(call::FLOCK, [self.0, EXCLUSIVE_AT_ONCE]) != Err(Errno::BUSY) {
                return;
            }
            // SAFETY: The kernel reads the time.
            let _ = unsafe { syscall(call::NANOSLEEP, [[0, pause].as_ptr() as usize]) };
        }
    }

    /// As much as one `read` gives, without allocating.
    pub fn read_once<'a>(&self, room: &'a mut [core::mem::MaybeUninit<u8>]) -> Result<&'a [u8]> {
        // SAFETY: The kernel fills at most the room, and says how much.
        unsafe {
            let count = syscall(call::READ, [self.0, room.as_mut_ptr() as usize, room.len()])?;
            Ok(core::slice::from_raw_parts(room.as_ptr().cast(), count))
        }
    }

    /// Repeats a call like `read` to the end.
    fn read_with(&self, number: usize) -> Result<Vec<u8>> {
        const LIMIT: usize = 1 << 28;
        let mut contents = Vec::new();
        loop {
            contents.try_reserve(4096).map_err(|_| Errno::NO_MEMORY)?;
            let room = contents.spare_capacity_mut();
            // SAFETY: The kernel fills at most the spare capacity, and says how much.
            unsafe {
                match syscall(number, [self.0, room.as_mut_ptr() as usize, room.len()])? {
                    0 => return Ok(contents),
                    _ if contents.len() > LIMIT => return Err(Errno::NO_MEMORY),
                    count => contents.set_len(contents.len() + count),
                }
            }
        }
    }

    /// The names in a folder.
    pub fn entries(&self) -> Result<Vec<Vec<u8>>> {
        const NAME: usize = 19;
        let listing = self.read_with(call::GETDENTS)?;
        let (mut rest, mut names) = (&listing[..], Vec::new());
        while rest.len() > NAME {
            let (record, later) = rest.split_at(usize::from(u16::from_ne_bytes([rest[16], rest[17]])));
            names.push(record[NAME..].iter().copied().take_while(|&byte| byte != 0).collect());
            rest = later;
        }
        Ok(names)
    }

    /// Writes all the bytes. It stops short of the file size limit, past which the kernel would kill the program.
    pub fn write_at(&self, mut offset: usize, mut bytes: &[u8]) -> Result<()> {
        if (offset + bytes.len()) as u64 > limit(Limit::FileSize) {
            return Err(Errno::TOO_LARGE);
        }
        // At each page that is not mapped in yet, the kernel would clear what it had prepared and start again.
        bytes.iter().step_by(4096).for_each(|byte| _ = core::hint::black_box(*byte));
        while !bytes.is_empty() {
            // SAFETY: The kernel reads a live slice.
            let count = unsafe { syscall(call::PWRITE, [self.0, bytes.as_ptr() as usize, bytes.len(), offset]) }?;
            bytes = &bytes[count..];
            offset += count;
        }
        Ok(())
    }

    /// Maps part of the file, readable and writable.
    ///
    /// # Safety
    /// With [`FIXED`], as for [`replace_with_zeros`].
    pub unsafe fn map(&self, at: usize, bytes: usize, flags: usize, offset: usize) -> Result<usize> {
        // SAFETY: Passed on to the caller.
        unsafe { syscall(call::MMAP, [at, bytes, READ_WRITE, flags, self.0, offset]) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let _ = plain(call::CLOSE, [self.0]);
    }
}
