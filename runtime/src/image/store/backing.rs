//! The file behind the store. It is opened by name for each use, so that the program never sees a descriptor.

use alloc::format;
use alloc::vec::Vec;
use core::mem::ManuallyDrop;

use crate::image::arch::call;
use crate::image::launch::{self, create, folder};
use crate::image::procfs::Maps;
use crate::image::sys::{self, Errno, File, Identity};
use crate::layout::run::{EXTENSION, HOSTS_FOLDER};

/// What `statfs` calls NFS, Lustre, GPFS, BeeGFS, PanFS, Ceph, CIFS and SMB2. There, a store to a mapped page can
/// wait for the server.
const NETWORK_FILE_SYSTEMS: [u32; 8] =
    [0x6969, 0x0bd0_0bd0, 0x4750_4653, 0x1983_0326, 0xaad7_aaea, 0x00c3_6400, 0xff53_4d42, 0xfe53_4d42];

pub struct Backing {
    /// It ends in a zero byte.
    path: &'static [u8],
    identity: Identity,
    /// Where the file's start is mapped.
    pub mapped_at: usize,
    /// A descriptor from before the program gave up the right to open the path. The program may have closed it.
    kept: Option<usize>,
}

pub fn is_on_network(file: &File) -> bool {
    let status = sys::filled::<15>(call::FSTATFS, Some(file.0));
    status.is_ok_and(|[kind, ..]| NETWORK_FILE_SYSTEMS.contains(&(kind as u32)))
}

impl Backing {
    /// Makes a new file in a run's folder, and fills its start with `zeros` to see that there is room.
    pub fn create(run: &[u8], host: &[u8], zeros: &[u8]) -> sys::Result<(Self, File)> {
        folder::make_or_keep(&launch::join(&[run, HOSTS_FOLDER.as_bytes()]))?;
        let folder = launch::join(&[run, HOSTS_FOLDER.as_bytes(), host]);
        folder::make_or_keep(&folder)?;
        // A process id recurs after `exec`, in another namespace, or in time.
        let mut attempts = (0u32..).map(|repeat| {
            let path: Vec<u8> = launch::join(&[&folder, format!("{}-{repeat}.{EXTENSION}\0", sys::pid()).as_bytes()]);
            create::file(&path).map(|file| (file, path))
        });
        let (file, path) = attempts.find(|opened| !matches!(opened, Err(Errno::EXISTS))).ok_or(Errno::EXISTS)??;
        file.write_at(0, zeros).inspect_err(|_| sys::remove_file(&path))?;
        Ok((Self { path: path.leak(), identity: file.identity()?, mapped_at: 0, kept: None }, file))
    }

    pub fn with_file<T>(&mut self, use_file: impl FnOnce(&File) -> sys::Result<T>) -> sys::Result<T> {
        match self.kept_file() {
            Some(file) => use_file(&file),
            None => use_file(&self.open().or_else(|error| self.follow_rename(error))?),
        }
    }

    fn kept_file(&self) -> Option<ManuallyDrop<File>> {
        self.kept.map(|number| ManuallyDrop::new(File(number))).filter(|file| file.identity() == Ok(self.identity))
    }

    fn open(&self) -> sys::Result<File> {
        let file = File::open_terminated(self.path, File::EXISTING)?;
        if file.identity()? == self.identity { Ok(file) } else { Err(Errno::STALE) }
    }

    /// The kernel knows the present name of a file that is mapped.
    fn follow_rename(&mut self, error: Errno) -> sys::Result<File> {
        if error != Errno::MISSING {
            return Err(error);
        }
        let maps = Maps::own();
        let (_, name) = maps.named().find(|&(start, _)| start == self.mapped_at).ok_or(error)?;
        if name.ends_with(b" (deleted)") {
            return Err(Errno::DELETED);
        }
        if self.path.strip_suffix(b"\0") != Some(name) {
            self.path = [name, b"\0"].concat().leak();
        }
        self.open()
    }

    /// Holds a descriptor from now on, with a number that the program is unlikely to get to.
    pub fn keep_open(&mut self) {
        const DUPLICATE_CLOSING_ON_EXEC: usize = 1030;
        const LEAST_NUMBERS: [usize; 3] = [1000, 250, 60];
        if self.kept_file().is_none() {
            // SAFETY: It takes no pointers.
            let above =
                |file: &File, least| unsafe { sys::syscall(call::FCNTL, [file.0, DUPLICATE_CLOSING_ON_EXEC, least]) };
            let kept = self.with_file(|file| Ok(LEAST_NUMBERS.into_iter().find_map(|least| above(file, least).ok())));
            self.kept = kept.unwrap_or(None);
        }
    }
}

impl Drop for Backing {
    /// A forked child has no use for its parent's descriptor.
    fn drop(&mut self) {
        drop(self.kept_file().map(ManuallyDrop::into_inner));
    }
}
