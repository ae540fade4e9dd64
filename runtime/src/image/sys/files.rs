//! Files and folders.

use alloc::vec::Vec;

use super::{Errno, Limit, READ_WRITE, Result, arch, call, filled, limit, plain, syscall};

const CURRENT_FOLDER: usize = -100isize as usize;

fn terminated(path: &[u8]) -> Vec<u8> {
    [path, b"\0"].concat()
}

pub fn make_folder(path: &[u8]) -> Result<()> {
    // SAFETY: The path is terminated.
    unsafe { syscall(call::MKDIRAT, [CURRENT_FOLDER, terminated(path).as_ptr() as usize, 0o777]) }.map(drop)
}

pub fn set_mode(path: &[u8], mode: u32) -> Result<()> {
    // SAFETY: The path is terminated.
    unsafe { syscall(call::FCHMODAT, [CURRENT_FOLDER, terminated(path).as_ptr() as usize, mode as usize]) }.map(drop)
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

/// Opens a name, with no right to its contents.
pub const PATH_ONLY: usize = 0o10_000_000;
/// Keeps a planted pipe from holding up `open`.
pub const NONBLOCKING: usize = 0o4000;

/// A descriptor. It does not outlive the probe that opened it, so the program never sees or closes it.
pub struct File(pub usize);

/// What `fstat` says.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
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

    /// The permission bits.
    pub fn mode(&self) -> Result<u32> {
        filled::<18>(call::FSTAT, Some(self.0)).map(|stat| arch::mode_in_stat(&stat) & 0o7777)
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
    /// With [`super::FIXED`], as for [`super::replace_with_zeros`].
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
