//! What decoding finds in a stretch of code.

use crate::Via;

/// What an instruction does, as far as copying it is concerned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Calls the target.
    Call,
    /// Calls through the slot at the target.
    CallSlot,
    /// Calls a computed address.
    CallIndirect,
    /// Jumps to the target.
    Jump,
    /// Jumps to the target, or goes on.
    Branch,
    /// Jumps through the slot at the target.
    JumpSlot,
    /// Jumps to a computed address. The target is the word that holds it, if the instruction names one.
    JumpIndirect,
    /// Returns.
    Return,
    /// Traps.
    Trap,
    /// Uses the target's address, relative to its own.
    Reference,
    /// Does nothing.
    Padding,
    /// A byte or word that is no known instruction.
    Undecodable,
}

/// An instruction that is not simply copied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Site {
    /// From the start of the code.
    pub offset: u32,
    /// In bytes.
    pub length: u8,
    /// Where in the instruction its relative operand is.
    pub operand_at: u8,
    /// What it does.
    pub kind: Kind,
    /// For a call: the code after it reads flags that it has not set.
    pub flags_needed_after: bool,
    /// An address, for the kinds that speak of one.
    pub target: u64,
}

impl Site {
    /// The offset of the next instruction.
    pub fn end(&self) -> u32 {
        self.offset + u32::from(self.length)
    }

    /// Whether the next instruction can only be reached some other way.
    pub fn stops(&self) -> bool {
        use Kind::*;
        matches!(self.kind, Jump | JumpSlot | JumpIndirect | Return | Trap | Undecodable)
    }

    /// Whether it is a call of any kind.
    pub fn calls(&self) -> bool {
        matches!(self.kind, Kind::Call | Kind::CallSlot | Kind::CallIndirect)
    }

    /// The target of a direct jump or branch.
    pub fn jump_target(&self) -> Option<u64> {
        matches!(self.kind, Kind::Jump | Kind::Branch).then_some(self.target)
    }

    /// Where a call or a jump leads, if the instruction says.
    pub fn via(&self) -> Option<Via> {
        match self.kind {
            Kind::Call | Kind::Jump | Kind::Branch => Some(Via::Address(self.target)),
            Kind::CallSlot | Kind::JumpSlot => Some(Via::Slot(self.target)),
            _ => None,
        }
    }
}

/// What holds for the code as a whole.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    /// It makes a system call itself.
    pub system_call: bool,
    /// It puts the number of `clone` or `clone3` in the register that selects a system call.
    pub selects_clone: bool,
    /// It starts by taking its return address off the stack, or by reading what is there.
    pub takes_return_address: bool,
    /// It starts by copying its return address from the register that holds it.
    pub copies_return_address: bool,
    /// It loads the stack pointer from somewhere other than its own frame.
    pub loads_stack_pointer: bool,
    /// It makes a call after which the calling convention leaves no scratch register intact.
    pub ordinary_indirect_call: bool,
    /// It sets the flags just before a return, for no use of its own.
    pub returns_flags: bool,
    /// The most bytes below the stack pointer that it addresses.
    pub below_stack_pointer: u32,
    /// The same for the frame pointer.
    pub below_frame_pointer: u32,
    /// Absolute addresses that it indexes as tables of pointers.
    pub tables: Vec<u64>,
    /// The offsets of indirect calls and jumps whose register was probably loaded from an address, with that.
    /// The caller may make them [`Kind::CallSlot`] and [`Kind::JumpSlot`]; copies check the guess as they run.
    pub likely_slots: Vec<(u32, u64)>,
    /// Which of the registers that probes use it may use too, as bits by their numbers.
    pub scratch_in_use: u32,
    /// How many of its instructions write a floating-point or vector register, where lengths vary.
    pub vector_instructions: u32,
    /// Why it only works where it is.
    pub immovable: Option<&'static str>,
}

/// The result of decoding instruction after instruction.
#[derive(Debug, Clone, Default)]
pub struct Scan {
    /// How many bytes were decoded.
    pub length: u32,
    /// In order.
    pub sites: Vec<Site>,
    /// What holds for the whole.
    pub facts: Facts,
    starts: Vec<u64>,
}

impl Scan {
    pub(crate) fn add_instruction(&mut self, length: usize) {
        let word = self.length as usize / 64;
        if word >= self.starts.len() {
            self.starts.resize(word + 1, 0);
        }
        self.starts[word] |= 1 << (self.length % 64);
        self.length += length as u32;
    }

    /// Whether an instruction starts at the offset.
    #[inline]
    pub fn starts_at(&self, offset: u64) -> bool {
        self.starts.get((offset / 64) as usize).is_some_and(|word| word >> (offset % 64) & 1 != 0)
    }

    /// Whether any site is of this kind.
    pub fn has(&self, kind: Kind) -> bool {
        self.sites.iter().any(|site| site.kind == kind)
    }

    /// The last instruction other than padding, if it is a site.
    pub fn last_site(&self) -> Option<&Site> {
        let mut end = self.length;
        let trailing = |site: &&Site| std::mem::replace(&mut end, site.offset) == site.end();
        self.sites.iter().rev().take_while(trailing).find(|site| site.kind != Kind::Padding)
    }

    /// Whether control runs off the end. A last call is taken not to return.
    pub fn falls_through(&self) -> bool {
        !self.last_site().is_some_and(|site| site.stops() || site.calls())
    }

    /// The offsets of the instructions that nothing falls into.
    pub fn block_starts(&self) -> impl Iterator<Item = u32> {
        self.sites.iter().enumerate().filter(|(_, site)| site.stops()).filter_map(|(index, site)| {
            let mut start = site.end();
            for padding in self.sites[index + 1..].iter().take_while(|next| next.kind == Kind::Padding) {
                if padding.offset == start {
                    start = padding.end();
                }
            }
            (start < self.length).then_some(start)
        })
    }

    /// Whether direct branches lead from the start to such a site, which is then not just data.
    pub fn reaches(&self, address: u64, wanted: impl Fn(&Site) -> bool) -> bool {
        let (mut visited, mut pending) = (vec![false; self.sites.len()], vec![0]);
        while let Some(offset) = pending.pop() {
            let first = self.sites.partition_point(|site| site.offset < offset);
            for (site, visited) in self.sites[first..].iter().zip(&mut visited[first..]) {
                if std::mem::replace(visited, true) {
                    break;
                }
                if wanted(site) {
                    return true;
                }
                let inside = site.jump_target().map(|target| target.wrapping_sub(address));
                pending.extend(inside.filter(|&offset| self.starts_at(offset)).map(|offset| offset as u32));
                if site.stops() {
                    break;
                }
            }
        }
        false
    }
}
