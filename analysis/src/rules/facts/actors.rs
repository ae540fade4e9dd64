//! Finds the function that decides how much work a call path does.
//!
//! A kernel that several functions use, or one that is called for each element, does what it is asked to. Whoever
//! wants less of it, or wants it spread evenly, has to change its caller.

use rustc_hash::FxHashMap;

use super::roles::Role;
use super::tree::{ROOT, Tree};

/// A shorter call handles one element of someone else's loop.
const ELEMENT_NS: f64 = 2_000.0;
/// A function is a shared one if its other callers have this much of its time. The loop of time steps, which
/// communicates, needs more: it often calls what a set-up has called once.
const LEAST_SHARE_OF_OTHERS: f64 = 0.03;
const LEAST_SHARE_BESIDE_STEPS: f64 = 0.15;

/// For each node, whether it only does what its caller asks.
pub fn helpers(tree: &Tree) -> Vec<bool> {
    let work = |node: usize| tree.nodes[node].total(|share| share.work_ns);
    let caller = |node: usize| tree.owner(tree.nodes[node].parent);
    let (mut in_all, mut by_caller) = (FxHashMap::<_, f64>::default(), FxHashMap::<_, f64>::default());
    for (node, caller) in (1..tree.nodes.len()).filter_map(|node| Some((node, caller(node)?))) {
        *in_all.entry(tree.id(node)).or_default() += work(node);
        *by_caller.entry((tree.id(node), tree.id(caller))).or_default() += work(node);
    }
    let is_shared = |node: usize, caller: usize| {
        let least = if tree.nodes[caller].communicates { LEAST_SHARE_BESIDE_STEPS } else { LEAST_SHARE_OF_OTHERS };
        by_caller[&(tree.id(node), tree.id(caller))] < (1.0 - least) * in_all[&tree.id(node)]
    };
    let is_helper = |index: usize| {
        let node = &tree.nodes[index];
        let Some(caller) = caller(index) else { return false };
        if node.role != Role::Own || node.communicates || node.uses_openmp {
            return false;
        }
        let is_element = work(index) < ELEMENT_NS * node.total(|share| share.calls);
        let is_delay = node.is_paced() && work(index) > 0.9 * work(caller) && !tree.nodes[caller].communicates;
        match (is_shared(index, caller), is_main(tree, caller)) {
            (shared, true) => shared && node.is_paced(),
            (shared, false) => shared || is_element || is_delay,
        }
    };
    (0..tree.nodes.len()).map(|node| node != ROOT && is_helper(node)).collect()
}

pub fn is_main(tree: &Tree, node: usize) -> bool {
    tree.id(node).is_some_and(|id| tree.profile.functions[id].is_main())
}

/// The function or OpenMP region that answers for a node's time.
pub fn actor(tree: &Tree, helpers: &[bool], node: usize) -> Option<usize> {
    let decides = |node: usize| tree.is_region(node) || !helpers.get(node).is_some_and(|&is_helper| is_helper);
    tree.upwards(node).find(|&node| tree.nodes[node].role == Role::Own && decides(node))
}
