//! A function's name says what it does and to which type, so OpenSHMEM's thousand names need no list.

use super::super::Action;
use super::super::ledger::Flow;

/// What a call does. Fields hold the indices of arguments.
#[derive(Clone, Copy)]
pub enum Operation {
    Transfer {
        flow: Flow,
        element_bytes: u8,
        count: Product,
        peer: u8,
        /// It is neither atomic nor strided, and sets no signal.
        plain: Option<Plain>,
    },
    Collective {
        element_bytes: u8,
        count: u8,
        count_is_int: bool,
        contribution: Contribution,
        members: Members,
    },
    Allocate {
        size: Product,
        frees: bool,
    },
    Free,
}

/// The arguments to multiply. With none, it is 1.
pub type Product = [Option<u8>; 2];

/// How many times its count a PE contributes to a collective operation.
#[derive(Clone, Copy)]
pub enum Contribution {
    Once,
    ToEach,
    /// Only the member that this argument numbers does.
    RootOnce(u8),
}

/// The PEs that take part in a collective operation.
#[derive(Clone, Copy)]
pub enum Members {
    /// It is the first argument.
    Team,
    /// Its first PE, the logarithm of its stride and its size, from this argument on.
    ActiveSet(u8),
}

/// Which arguments of a put or a get are its addresses.
#[derive(Clone, Copy)]
pub struct Plain {
    pub remote: u8,
    /// A single element is passed by value.
    pub local: Option<u8>,
    pub is_nonblocking: bool,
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
    let old_names = [
        ("start_pes", "init"),
        ("shmalloc", "malloc"),
        ("shfree", "free"),
        ("shrealloc", "realloc"),
        ("shmemalign", "align"),
    ];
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
    let of_signal = verb.starts_with("signal_").then_some(8);
    let element_bytes = typed.map(|(_, bytes, _)| bytes).or(bits.map(|bits| bits / 8)).or(in_bytes).or(of_signal);
    // How many of the arguments that `Call::argument` counts a value of the type takes.
    let value = match typed {
        Some(("float" | "double" | "longdouble", ..)) => 0,
        _ => 1,
    };
    let addresses = [("put", 0, Some(1)), ("get", 1, Some(0)), ("p", 0, None), ("g", 0, None)];
    let plain = addresses.iter().find(|(known, ..)| *known == verb && !has_signal).map(|&(_, remote, local)| Plain {
        remote: remote + context,
        local: local.map(|local: u8| local + context),
        is_nonblocking: nonblocking,
    });
    let transfer = |flow, factors: &[u8], peer: u8| {
        let count = [0, 1].map(|nth| factors.get(nth).map(|factor| factor + context));
        Some(Operation::Transfer { flow, element_bytes: element_bytes?, count, peer: peer + context, plain })
    };
    // A nonblocking atomic that returns a value takes the place for it first.
    let atomic = |flow, values: u8| transfer(flow, &[], u8::from(nonblocking) + 1 + values * value);
    // The forms with a size in their name take an active set last. The others take a team first.
    let team = u8::from(bits.is_none());
    let collective = |count: u8, contribution, set| {
        let members = if bits.is_none() { Members::Team } else { Members::ActiveSet(set) };
        let count = count + team;
        Some(Operation::Collective { element_bytes: element_bytes?, count, count_is_int: false, contribution, members })
    };
    match verb.strip_prefix("atomic_").unwrap_or(verb) {
        "put" if has_signal => transfer(Flow::Out, &[2], 6),
        "put" => transfer(Flow::Out, &[2], 3),
        "get" => transfer(Flow::In, &[2], 3),
        "iput" => transfer(Flow::Out, &[4], 5),
        "iget" => transfer(Flow::In, &[4], 5),
        "ibput" => transfer(Flow::Out, &[4, 5], 6),
        "ibget" => transfer(Flow::In, &[4, 5], 6),
        "g" | "fetch" | "fetch_inc" | "finc" => atomic(Flow::In, 0),
        "fetch_add" | "fadd" | "fetch_and" | "fetch_or" | "fetch_xor" => atomic(Flow::In, 1),
        "inc" => atomic(Flow::Out, 0),
        "p" | "set" | "add" | "and" | "or" | "xor" | "swap" | "signal_add" | "signal_set" => atomic(Flow::Out, 1),
        "compare_swap" | "cswap" => atomic(Flow::Out, 2),
        "broadcast" => collective(2, Contribution::RootOnce(3 + team), 4),
        "collect" | "fcollect" => collective(2, Contribution::Once, 3),
        "alltoall" => collective(2, Contribution::ToEach, 3),
        "alltoalls" => collective(4, Contribution::ToEach, 5),
        verb if ["_reduce", "_inscan", "_exscan"].iter().any(|end| verb.ends_with(end)) => {
            collective(2, Contribution::Once, 3)
        }
        verb if verb.ends_with("_to_all") => Some(Operation::Collective {
            element_bytes: element_bytes?,
            count: 2,
            count_is_int: true,
            contribution: Contribution::Once,
            members: Members::ActiveSet(3),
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
