//! What the rewriter tells the runtime about a module. Places are offsets from the [`Descriptor`].

/// The most functions and imports that one process can measure, over all its modules.
pub const MAX_FUNCTIONS: u32 = 1 << 20;

shared! {
    /// Where a module's tables are.
    pub struct Descriptor {
        /// [`MARK`](crate::MARK).
        pub mark: [u8; 16],
        /// A hash of the catalog, which names its file in the profile.
        pub id: u64,
        /// A hash of the runtime's code. Modules can share a process only if theirs is the same.
        pub runtime_id: u64,
        /// One [`Traits`] for each measured function and import; an index here is the function's number.
        pub traits: Table,
        /// [`Region`]s in order of address.
        pub regions: Table,
        /// The regions' [`Row`]s.
        pub rows: Table,
        /// [`Shift`]s in order of address.
        pub shifts: Table,
        /// Where the descriptor lies, as the file's addresses go.
        pub address: u64,
        /// The bytes of the [`catalog`](super::catalog).
        pub catalog: Table,
        /// The same as a gzip file, for the profile: writing it is much of a large program's start-up.
        pub packed_catalog: Table,
        /// The path of the original's folder, if the module was written to another; else empty.
        pub former_folder: Table,
        /// The dynamic section that the module's code knows as `_DYNAMIC`, or 0. The loader's may be a longer copy.
        pub original_dynamic: i64,
        /// 1 for a library, and 0 for a program.
        pub is_library: u64,
        /// The path of the library that the module is a copy of, if `--lib` made it; else empty.
        pub replaced_file: Table,
    }

    /// An array in the module.
    pub struct Table {
        /// Where it starts.
        pub start: i64,
        /// How many elements it has.
        pub length: u64,
    }

    /// A stretch of code that the runtime can name and unwind.
    pub struct Region {
        /// Its first byte.
        pub start: i32,
        /// Its length in bytes.
        pub size: u32,
        /// The function's number, [`Region::UNMEASURED`] or [`Region::RUNTIME`].
        pub function: u32,
        /// Its rows run from here to the next region's.
        pub first_row: u32,
        /// The offsets of its entry probe's first instruction, and of the first one after the probe.
        pub probe: [u16; 2],
    }

    /// How to find the caller, from one offset in a region up to the next row's.
    pub struct Row {
        /// The offset in the region.
        pub offset: u32,
        /// The caller's stack pointer, as a distance above this one; see the constants.
        pub frame: u32,
        /// How far below the caller's stack pointer its frame pointer is saved; 0 if it is still in its register.
        pub frame_pointer_slot: u16,
        /// The same for the return address. Where that has no register, 0 means that the caller is unknown.
        pub return_address_slot: u16,
    }

    /// From one place up to the next shift's, the code is a copy of that at another.
    pub struct Shift {
        /// In the copy.
        pub start: i32,
        /// In the original.
        pub original: i32,
    }

    /// What the runtime must know about a function, as a set of bits.
    #[derive(Default, PartialEq, Eq)]
    pub struct Traits(pub u32);
}

impl Region {
    /// Code whose time belongs to its nearest measured caller.
    pub const UNMEASURED: u32 = u32::MAX;
    /// The runtime itself, whose time belongs to no function.
    pub const RUNTIME: u32 = u32::MAX - 1;
}

impl Row {
    /// Set in `frame` when the distance counts from the frame pointer.
    pub const FROM_FRAME_POINTER: u32 = 1 << 31;
}

impl Traits {
    /// It lives in another module, and is measured at its call sites.
    pub const IMPORT: Self = Self(1);
    /// It may hand its frame to another function.
    pub const TAIL_CALLS: Self = Self(1 << 1);
    /// Start-up code above `main`: counted, but on no call path.
    pub const FRAMELESS: Self = Self(1 << 2);
    /// It may go on in another frame or on another stack.
    pub const SWITCHES_STACK: Self = Self(1 << 3);
    /// Unless it returns, the process image has ended with no finalisers run.
    pub const ENDS_PROCESS: Self = Self(1 << 4);
    /// Any call may block or communicate, so every call is timed.
    pub const WAITS: Self = Self(1 << 5);
    /// Like [`Self::WAITS`], once the process has a second thread.
    pub const LOCKS: Self = Self(1 << 6);
    /// It starts a thread.
    pub const STARTS_THREAD: Self = Self(1 << 7);
    /// `INSTR_FILTER` excludes it. Only the runtime sets this.
    pub const FILTERED: Self = Self(1 << 8);
    /// It does not return, but throws or jumps to a frame further up.
    pub const THROWS: Self = Self(1 << 9);
    /// A walk of the stack cannot get past it, so every call is timed.
    pub const OPAQUE: Self = Self(1 << 10);
    /// It calls something that may have no probes, other than an import.
    pub const CALLS_UNMEASURED: Self = Self(1 << 11);
    /// An import that never waits, never calls back, and uses little stack.
    pub const SIMPLE: Self = Self(1 << 12);
    /// It [waits](Self::WAITS) only when its buffer is full or empty.
    pub const BUFFERS: Self = Self(1 << 13);
    /// A gate that may be throttled, because it only asks whether a message has come. Only the runtime sets this.
    pub const POLLS: Self = Self(1 << 15);
    /// `INSTR_STEP` names it. Only the runtime sets this.
    pub const STEP: Self = Self(1 << 16);
    /// `INSTR_UNDER` names it. Only the runtime sets this.
    pub const PHASE: Self = Self(1 << 17);
    /// It is `_dl_allocate_tls`, to which glibc passes a new thread's control block.
    pub const PREPARES_THREAD: Self = Self(1 << 22);
    /// It makes the system call `clone` or `clone3` itself, with flags that are not known.
    pub const BARE_CLONE: Self = Self(1 << 23);
    /// It is `clone`.
    pub const CLONE: Self = Self(1 << 24);
    /// After it, the process may be unable to open its file by name.
    pub const DROPS_RIGHTS: Self = Self(1 << 25);
    /// It is libseccomp's `seccomp_load`.
    pub const SECCOMP_LOAD: Self = Self(1 << 26);
    /// It is `prctl`.
    pub const PRCTL: Self = Self(1 << 27);
    /// It is `syscall`.
    pub const SYSCALL: Self = Self(1 << 28);
    /// It is `dlopen`.
    pub const DLOPEN: Self = Self(1 << 29);
    /// It is `dlmopen`.
    pub const DLMOPEN: Self = Self(1 << 30);
    /// It is `monstartup`, with which a program built with `-pg` starts its own profile.
    pub const MONSTARTUP: Self = Self(1 << 31);
    /// The last ten: the runtime acts before such a function runs.
    pub const INTERCEPTED: Self = Self(u32::MAX << 22);

    /// Whether any of the traits in `other` is present.
    pub const fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// When the untimed calls of a function go through the hook all the same, because they may wait. This is the index of
/// the word that its probe adds to the thread's, counted from the module's countdown base.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Watch {
    /// The word is the base.
    Never,
    /// It is the base until the process has a second thread, and then 0.
    OnceThreaded,
    /// It is 0.
    Always,
}

impl Watch {
    /// Only imports are watched.
    pub const fn of(traits: Traits) -> Self {
        match traits.has(Traits::IMPORT) {
            true if traits.has(Traits::BUFFERS) => Self::Always,
            true if traits.has(Traits::LOCKS) => Self::OnceThreaded,
            _ => Self::Never,
        }
    }

    /// How far its word is from the base.
    pub const fn offset(self) -> u64 {
        8 * self as u64
    }
}

impl core::ops::BitOr for Traits {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
