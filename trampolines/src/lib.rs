//! Finds the sites in machine code and emits probed copies of functions.
//!
//! A function's trampoline is the whole function, moved, with probes at its entry and its exits. [`Isa::scan`]
//! finds the instructions that cannot be copied as they are, the caller says where each should lead, and [`copy`]
//! builds the [`Draft`]. Only [`Isa`] implementations know encodings and registers.

mod aarch64;
mod copy;
mod draft;
mod scan;
mod x86_64;

pub use copy::{Body, Entry, Guard, Route, Routes, Shortcut, Switch, Translation, copy};
pub use draft::{Draft, OutOfReach, Target};
use instr_runtime::layout::module::Watch;
use instr_runtime::{Hooks, Image, Machine};
pub use scan::{Facts, Kind, Scan, Site};

/// Machine code and its address in the original file.
#[derive(Debug, Clone, Copy)]
pub struct Code<'a> {
    /// The address of the first byte.
    pub address: u64,
    /// The bytes.
    pub bytes: &'a [u8],
}

/// How an instruction names the code that it calls or jumps to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Via {
    /// By its address.
    Address(u64),
    /// By the address of a word that holds it.
    Slot(u64),
}

/// Generated code that stands between a copy and code that has no probes. It is entered like a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stub {
    /// The import whose entry probe it runs first: its number, and when it is watched.
    pub import: Option<(u32, Watch)>,
    /// Where it leads.
    pub to: Via,
    /// How the end of the call will be seen.
    pub ending: Ending,
}

/// How the runtime learns that a call to code without probes is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Ending {
    /// The stub is called, and a probe follows the call.
    Called,
    /// The stub is jumped to. If no probe follows the call that it will return to, open frames end at the jump.
    JumpedTo,
    /// The same, but the destination takes no arguments on the stack, so the stub can call it instead.
    JumpedToAndCallable,
}

/// A new entry point of a module, which tells the runtime and then goes on to the old one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wrapper {
    /// Of a static program. It has the C library call the stub with this index at exit.
    Start(u32),
    /// `DT_INIT`.
    Load,
    /// `DT_FINI`.
    Unload,
}

/// A jump with which to patch the original.
#[derive(Debug, Clone, Copy)]
pub struct JumpForm {
    /// Its length.
    pub bytes: u64,
    /// How far it reaches in either direction.
    pub reach: u64,
}

/// What differs between architectures.
pub trait Isa: Sync {
    /// The runtime that the probes call.
    fn image(&self) -> &'static Image;

    /// How far a call moves the stack pointer.
    fn call_push(&self) -> u64;

    /// What the address of every instruction is a multiple of.
    fn instruction_alignment(&self) -> u32;

    /// Whether probes destroy registers that only the calling convention, and not the code, shows to be free. These
    /// then count as flags wherever this interface speaks of those.
    fn probes_use_scratch_registers(&self) -> bool;

    /// Decodes from the start of `code` to its end, or until `done` accepts what has been decoded so far.
    fn scan(&self, code: Code, done: &dyn Fn(&Scan) -> bool) -> Scan;

    /// The slot through which a PLT entry jumps, and whether the entry does nothing else.
    fn plt_slot(&self, entry: Code) -> Option<(u64, bool)>;

    /// Where the code leads, if it is a veneer that a linker put on a branch that would not reach.
    fn veneer_target(&self, code: Code) -> Option<u64>;

    /// The `main` that a program's first instructions pass to the C library.
    fn main_function(&self, start: Code) -> Option<Via>;

    /// Whether the code reads the condition flags before it sets them.
    fn reads_flags_first(&self, code: Code) -> bool;

    /// If indirect branches must find the first instruction there, one as long that does nothing else. Or nothing.
    fn landing_mark(&self, code: Code) -> &'static [u8];

    /// The short jump, and the one that reaches any copy.
    fn jump_forms(&self) -> [JumpForm; 2];

    /// A jump from one address to another, in the shortest form of at most `room` bytes.
    fn patch(&self, from: u64, to: u64, room: u64) -> Result<Vec<u8>, OutOfReach>;

    /// Emits an entry probe for the function that starts with `code`, and sets [`Draft::entry`].
    fn entry_probe(&self, out: &mut Draft, entry: &Entry, code: Code);

    /// Emits the probe that follows a call and starts a landing pad.
    fn resume_probe(&self, out: &mut Draft);

    /// Emits the replacement of a site. `long` asks for the form of a branch that reaches furthest.
    fn site(&self, out: &mut Draft, body: &Body, site: &Site, route: Route, long: bool);

    /// Emits a jump that reaches as far as [`Self::branch_reach`].
    fn jump(&self, out: &mut Draft, to: Target);

    /// Emits instructions that do nothing.
    fn padding(&self, out: &mut Draft, bytes: usize);

    /// Why the indirect jump at `site` cannot be translated, if it cannot.
    fn objection_to_jump(&self, body: &Body, site: &Site) -> Option<&'static str>;

    /// The table that the indirect jump at `site` seems to read, if reading a twin of it would be quicker.
    fn recognise_switch(&self, _body: &Body, _site: &Site) -> Option<Switch> {
        None
    }

    /// Emits code that makes a recognised jump through its table's twin, or else falls out with nothing changed.
    fn switch(&self, _out: &mut Draft, _body: &Body, _switch: &Switch) {}

    /// Builds a stub.
    fn stub(&self, stub: &Stub) -> Draft;

    /// Builds a wrapper that goes on to `next`, or returns.
    fn wrapper(&self, wrapper: Wrapper, next: Option<Target>) -> Draft;

    /// How far calls and jumps reach, if a module can be larger than that and still be measured.
    fn branch_reach(&self) -> Option<u64>;

    /// Emits a jump to original code that reaches anywhere in the module. It may destroy what a call may.
    fn veneer(&self, out: &mut Draft, to: Code);

    /// Writes the distance from the instruction at `from` to `to` into that instruction's `field`.
    fn link(&self, field: &mut [u8], from: u64, to: u64) -> Result<(), OutOfReach>;

    /// The runtime's entry points.
    fn hooks(&self) -> &'static Hooks {
        &self.image().hooks
    }
}

/// The instruction set of a machine, if this build has its runtime. With `guarded_branches`, the module has the
/// processor check that indirect branches land on marks.
pub fn isa(machine: Machine, guarded_branches: bool) -> Option<Box<dyn Isa>> {
    let image = Image::of(machine)?;
    match machine {
        Machine::X86_64 => Some(Box::new(x86_64::X86_64 { image })),
        Machine::Aarch64 => Some(Box::new(aarch64::Aarch64 { image, guarded_branches })),
    }
}
