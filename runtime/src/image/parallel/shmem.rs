//! OpenSHMEM. A function's name says what it does and to which type, so its thousand names need no list.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::buffers::{Buffer, Shape};
use super::ledger::Flow;
use super::map::Map;
use super::resources::Level;
use super::{Action, ask};
use crate::image::arch;
use crate::image::gates::loader::Symbols;
use crate::image::gates::{Call, Gate};
use crate::image::thread::Thread;
use crate::layout::parallel::Quantity;
use crate::layout::trace::{Record, one_sided};

/// What a call does. Fields hold the indices of arguments.
#[derive(Clone, Copy)]
pub enum Operation {
    /// Without a count, it moves one element.
    Transfer {
        flow: Flow,
        element_bytes: u8,
        count: Option<u8>,
        peer: u8,
        /// It is neither atomic nor strided.
        plain: Option<Plain>,
    },
    /// The calling PE contributes `count` elements, to `each` member or once. With `root`, only that member does.
    Collective {
        element_bytes: u8,
        count: u8,
        count_is_int: bool,
        each: Option<u8>,
        root: Option<u8>,
    },
    /// The size is the product of these arguments.
    Allocate {
        size: [Option<u8>; 2],
        frees: bool,
    },
    Free,
}

/// Which arguments of a put or a get are its addresses.
#[derive(Clone, Copy)]
pub struct Plain {
    remote: u8,
    /// A single element is passed by value.
    local: Option<u8>,
    is_nonblocking: bool,
}

/// The types that names mention, with `u` in front or not.
const TYPES: [(&str, u8); 17] = [
    ("char", 1),
    ("schar", 1),
    ("short", 2),
    ("int", 4),
    ("long", 8),
    ("longlong", 8),
    ("int8", 1),
    ("int16", 2),
    ("int32", 4),
    ("int64", 8),
    ("size", 8),
    ("ptrdiff", 8),
    ("float", 4),
    ("double", 8),
    ("longdouble", 16),
    ("complexf", 8),
    ("complexd", 16),
];

pub fn action(name: &str) -> Option<Action> {
    let old_names = [("shmalloc", "malloc"), ("shfree", "free"), ("shrealloc", "realloc"), ("shmemalign", "align")];
    let renamed = old_names.iter().find(|(old, _)| *old == name).map(|&(_, new)| new);
    let rest = renamed.or(name.strip_prefix("shmem_")).or(name.strip_prefix("shmemx_"))?;
    if ["my_pe", "n_pes"].contains(&rest) {
        return Some(Action::Local);
    }
    Some(operation(rest).map_or(Action::Time, Action::Shmem))
}

fn operation(name: &str) -> Option<Operation> {
    let (context, name) = name.strip_prefix("ctx_").map_or((0, name), |name| (1, name));
    let typed = name.split_once('_').and_then(|(word, verb)| {
        let &(kind, bytes) = TYPES.iter().find(|(kind, _)| *kind == word.trim_start_matches('u'))?;
        Some((kind, bytes, verb))
    });
    let name = typed.map_or(name, |(_, _, verb)| verb);
    let (nonblocking, name) = name.strip_suffix("_nbi").map_or((false, name), |name| (true, name));
    let (has_signal, name) = name.strip_suffix("_signal").map_or((false, name), |name| (true, name));
    let verb = name.trim_end_matches(|last: char| last.is_ascii_digit());
    let bits = name[verb.len()..].parse::<u8>().ok();
    let (verb, in_bytes) = verb.strip_suffix("mem").map_or((verb, None), |verb| (verb, Some(1)));
    let element_bytes = typed.map(|(_, bytes, _)| bytes).or(bits.map(|bits| bits / 8)).or(in_bytes);
    // How many of the arguments that `Call::argument` counts a value of the type takes.
    let value = match typed {
        Some(("float" | "double" | "longdouble", ..)) => 0,
        _ => 1,
    };
    let addresses = [("put", 0, Some(1)), ("get", 1, Some(0)), ("p", 0, None), ("g", 0, None)];
    let plain = addresses.iter().find(|(known, ..)| *known == verb).map(|&(_, remote, local)| Plain {
        remote: remote + context,
        local: local.map(|local: u8| local + context),
        is_nonblocking: nonblocking,
    });
    let transfer = |flow, count: Option<u8>, peer: u8| {
        let count = count.map(|count| count + context);
        Some(Operation::Transfer { flow, element_bytes: element_bytes?, count, peer: peer + context, plain })
    };
    // A nonblocking atomic that returns a value takes the place for it first.
    let atomic = |flow, values: u8| transfer(flow, None, u8::from(nonblocking) + 1 + values * value);
    // The forms with a type in their name are those of version 1.5, whose team is opaque.
    let collective = |count, each, root| {
        Some(Operation::Collective { element_bytes: bits? / 8, count, count_is_int: false, each, root })
    };
    match verb.strip_prefix("atomic_").unwrap_or(verb) {
        "put" if has_signal => transfer(Flow::Out, Some(2), 6),
        "put" => transfer(Flow::Out, Some(2), 3),
        "get" => transfer(Flow::In, Some(2), 3),
        "iput" => transfer(Flow::Out, Some(4), 5),
        "iget" => transfer(Flow::In, Some(4), 5),
        "g" | "fetch" | "fetch_inc" | "finc" => atomic(Flow::In, 0),
        "fetch_add" | "fadd" | "fetch_and" | "fetch_or" | "fetch_xor" => atomic(Flow::In, 1),
        "inc" => atomic(Flow::Out, 0),
        "p" | "set" | "add" | "and" | "or" | "xor" | "swap" => atomic(Flow::Out, 1),
        "compare_swap" | "cswap" => atomic(Flow::Out, 2),
        "broadcast" => collective(2, None, Some(3)),
        "collect" | "fcollect" => collective(2, None, None),
        "alltoall" => collective(2, Some(5), None),
        "alltoalls" => collective(4, Some(7), None),
        verb if verb.ends_with("_to_all") => Some(Operation::Collective {
            element_bytes: element_bytes?,
            count: 2,
            count_is_int: true,
            each: None,
            root: None,
        }),
        "malloc" | "malloc_with_hint" | "malloc_with_hints" => {
            Some(Operation::Allocate { size: [Some(0), None], frees: false })
        }
        "calloc" => Some(Operation::Allocate { size: [Some(0), Some(1)], frees: false }),
        "align" => Some(Operation::Allocate { size: [Some(1), None], frees: false }),
        "realloc" => Some(Operation::Allocate { size: [Some(1), None], frees: true }),
        "free" => Some(Operation::Free),
        _ => None,
    }
}

#[derive(Default)]
pub struct Shared {
    /// `shmem_my_pe`, or 0.
    my_pe: AtomicUsize,
    /// The size of each block of the symmetric heap.
    blocks: Map<u64>,
    level: Level,
}

impl Shared {
    pub fn prepare(&self, library: Symbols) -> bool {
        library.find("shmem_my_pe").map(|function| self.my_pe.store(function, Relaxed)).is_some()
    }

    fn own_pe(&self) -> Option<u32> {
        let function = Some(self.my_pe.load(Relaxed)).filter(|&function| function != 0)?;
        // SAFETY: A call that needs the library to be initialised has just returned.
        Some(unsafe { ask(function, []) } as u32)
    }

    /// Records that one block is given back and another taken. Either may be null.
    fn exchange(&self, thread: &mut Thread, old: usize, new: usize, bytes: u64) {
        let bytes = if new == 0 { 0 } else { bytes };
        let freed = self.blocks.with(|blocks| {
            let freed = blocks.remove((old, 0));
            blocks.insert((new, 0), bytes);
            freed.unwrap_or(0)
        });
        thread.tally(Quantity::SymmetricBytes, [bytes]);
        self.level.change(bytes as i64 - freed as i64, &mut thread.process.header().usage.symmetric_peak);
    }
}

impl Plain {
    #[inline(never)]
    fn trace(self, call: &Call, thread: &mut Thread, is_get: bool, peer: u32, bytes: u64) {
        let blocks = self.local.is_some() && !self.is_nonblocking;
        let flags = if is_get { one_sided::GET } else { 0 } | if blocks { one_sided::BLOCKS } else { 0 };
        let ended = arch::ticks();
        thread.parallel.calls.open.ended = Some(ended);
        let remote = call.argument(self.remote.into()) as u64;
        thread.trace_quickly(Record::OneSided, ended, &[flags, peer.into(), bytes, remote]);
        if let Some(local) = self.local.filter(|_| bytes > 0 && thread.records_buffers()) {
            let (address, site) = (call.argument(local.into()), thread.parallel.calls.open.site);
            let buffer = Buffer { address, span: bytes as usize, shape: Shape::Solid, is_incoming: is_get, site };
            thread.lend(&buffer, !is_get);
            if blocks {
                thread.take_back(&buffer, 0);
            }
        }
    }
}

pub fn observe(operation: &Operation, gate: &Gate, call: &mut Call, thread: &mut Thread) {
    call.forward(gate, thread);
    let shared = &thread.process.parallel.shmem;
    let word = |index: u8| call.argument(index.into()) as u64;
    let int = |index: u8| word(index) as u32;
    match *operation {
        Operation::Transfer { flow, element_bytes, count, peer, plain } => {
            let bytes = count.map_or(1, word) * u64::from(element_bytes);
            thread.tally_message(flow, bytes);
            if let Some(own) = shared.own_pe() {
                thread.add_traffic(flow, own, int(peer), bytes);
            }
            if let Some(plain) = plain.filter(|_| thread.process.launch.settings.trace && thread.is_tracing()) {
                plain.trace(call, thread, flow == Flow::In, int(peer), bytes);
            }
        }
        Operation::Collective { element_bytes, count, count_is_int, each, root } => {
            // The root is an index into the active set, whose start and logarithmic stride follow it.
            let is_own = |root| shared.own_pe() == Some(int(root + 1) + (int(root) << int(root + 2)));
            let count = if count_is_int { int(count).into() } else { word(count) };
            let copies = each.map_or(1, int) * u32::from(root.is_none_or(is_own));
            thread.tally(Quantity::CollectiveBytes, [count * u64::from(element_bytes) * u64::from(copies)]);
        }
        Operation::Allocate { size, frees } => {
            let bytes = size.iter().flatten().map(|&factor| word(factor)).product();
            let old = if frees && (call.result != 0 || bytes == 0) { call.argument(0) } else { 0 };
            shared.exchange(thread, old, call.result, bytes);
        }
        Operation::Free => shared.exchange(thread, call.argument(0), 0, 0),
    }
}
