//! One call tree for all threads, of the program's own functions and the calls in which they can wait.

use instr_profile::{FunctionId, MetricId, Profile, Thread};
use rustc_hash::FxHashMap;

use super::roles::{Role, roles};
use crate::rules::places::Place;

pub const ROOT: usize = 0;

/// A call path. A library's time is part of its caller's node.
pub struct Node {
    pub parent: usize,
    /// `None` for the root.
    pub function: Option<FunctionId>,
    pub role: Role,
    pub children: Vec<usize>,
    /// In the order of the threads.
    pub shares: Vec<Share>,
    /// It, or something under it, calls MPI or OpenSHMEM.
    pub communicates: bool,
    /// The same for the OpenMP runtime.
    pub uses_openmp: bool,
}

/// What one thread did in a node.
#[derive(Clone, Copy, Default)]
pub struct Share {
    /// An index into [`Tree::threads`].
    pub thread: usize,
    pub calls: u64,
    pub self_ns: u64,
    /// Here and below: the time outside MPI, OpenSHMEM and the OpenMP runtime.
    pub work_ns: u64,
    /// The part of that which went on sleeping or reading a clock.
    pub paced_ns: u64,
    /// Here and below: the time in the OpenMP runtime.
    pub openmp_ns: u64,
    pub messages_sent: u64,
    pub messages_received: u64,
    pub bytes: u64,
}

pub struct Tree<'a> {
    pub profile: &'a Profile,
    pub roles: Vec<Role>,
    /// A parent comes before its children.
    pub nodes: Vec<Node>,
    /// Every thread, with the index of its process.
    pub threads: Vec<(usize, &'a Thread)>,
    known: FxHashMap<(usize, FunctionId), usize>,
}

impl Node {
    fn new(parent: usize, function: Option<FunctionId>, role: Role) -> Self {
        let (children, shares) = Default::default();
        Self { parent, function, role, children, shares, communicates: false, uses_openmp: false }
    }

    pub fn share(&self, thread: usize) -> Share {
        let place = self.shares.binary_search_by_key(&thread, |share| share.thread);
        place.map_or_else(|_| Share::default(), |place| self.shares[place])
    }

    /// Over all threads.
    pub fn total(&self, value: impl Fn(&Share) -> u64) -> f64 {
        self.shares.iter().map(|share| value(share) as f64).sum()
    }

    /// Whether a clock, and not the processor's speed, sets how long it takes.
    pub fn is_paced(&self) -> bool {
        self.total(|share| share.paced_ns) > 0.3 * self.total(|share| share.work_ns)
    }
}

impl<'a> Tree<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let processes = profile.processes.iter().enumerate();
        let threads = processes.flat_map(|(index, process)| process.threads.iter().map(move |thread| (index, thread)));
        let (nodes, known) = (vec![Node::new(ROOT, None, Role::Own)], FxHashMap::default());
        let mut tree = Self { profile, roles: roles(profile), nodes, threads: threads.collect(), known };
        (0..tree.threads.len()).for_each(|thread| tree.add_thread(thread));
        for index in (1..tree.nodes.len()).rev() {
            let (before, [node, ..]) = tree.nodes.split_at_mut(index) else { continue };
            node.communicates |= matches!(node.role, Role::Start | Role::Communication(_));
            node.uses_openmp |= matches!(node.role, Role::Opener | Role::OpenMp);
            before[node.parent].communicates |= node.communicates;
            before[node.parent].uses_openmp |= node.uses_openmp;
        }
        tree
    }

    /// The node that has the time of a call to `function` from `node`.
    pub fn descend(&mut self, node: usize, function: FunctionId) -> usize {
        let role = self.roles[function.0];
        if matches!(role, Role::Library | Role::Pacing)
            || matches!(self.nodes[node].role, Role::Start | Role::Communication(_))
        {
            return node;
        }
        if let Some(&child) = self.known.get(&(node, function)) {
            return child;
        }
        let outer_call = self.upwards(node).find(|&outer| self.nodes[outer].function == Some(function));
        let child = outer_call.unwrap_or_else(|| {
            let child = self.nodes.len();
            self.nodes.push(Node::new(node, Some(function), role));
            self.nodes[node].children.push(child);
            child
        });
        self.known.insert((node, function), child);
        child
    }

    /// A node and its ancestors, without the root.
    pub fn upwards(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| Some(self.nodes[node].parent)).take_while(|&node| node != ROOT)
    }

    /// A node and all below it.
    pub fn subtree(&self, node: usize) -> impl Iterator<Item = usize> {
        let mut pending = vec![node];
        std::iter::from_fn(move || pending.pop().inspect(|&node| pending.extend(&self.nodes[node].children)))
    }

    /// Whether the node is code that a compiler outlined for the OpenMP runtime to call.
    pub fn is_region(&self, node: usize) -> bool {
        let Node { role, parent, .. } = self.nodes[node];
        let is_wrapped = || self.is_region(parent) && self.name(node).contains("omp_outlined");
        role == Role::Own && node != ROOT && (self.nodes[parent].role != Role::Own || is_wrapped())
    }

    /// The nearest node, from this one upwards, that is a function of the program's source.
    pub fn owner(&self, node: usize) -> Option<usize> {
        self.upwards(node).find(|&node| self.nodes[node].role == Role::Own && !self.is_region(node))
    }

    pub fn id(&self, node: usize) -> Option<usize> {
        self.nodes[node].function.map(|function| function.0)
    }

    pub fn name(&self, node: usize) -> &'a str {
        self.id(node).map_or("", |id| &self.profile.functions[id].name)
    }

    /// Where a function or a region is, or where a library is called.
    pub fn place(&self, node: usize) -> Option<Place> {
        let is_call = self.nodes[node].role != Role::Own;
        let code = if is_call { self.nodes[node].parent } else { node };
        Some(Place {
            function: self.id(self.owner(node)?)?,
            region: self.id(code).filter(|_| self.is_region(code)),
            calls: self.id(node).filter(|_| is_call),
            ..Place::default()
        })
    }

    /// The node of each of a thread's paths.
    pub fn nodes_of(&mut self, thread: &Thread) -> Vec<usize> {
        let mut nodes: Vec<usize> = Vec::with_capacity(thread.paths.len());
        for path in &thread.paths {
            let outer = path.parent.map_or(ROOT, |parent| nodes[parent]);
            nodes.push(path.function.map_or(outer, |function| self.descend(outer, function)));
        }
        nodes
    }

    fn add_thread(&mut self, index: usize) {
        let thread = self.threads[index].1;
        let [sent, received, bytes @ ..] =
            ["messages-sent", "messages-received", "bytes-sent", "bytes-received", "collective-bytes"]
                .map(|name| self.profile.metric(name));
        let mut shares = std::collections::BTreeMap::<usize, Share>::new();
        for (path, node) in thread.paths.iter().zip(self.nodes_of(thread)) {
            let amount = |metric: Option<MetricId>| metric.and_then(|it| path.amounts.get(it)).map_or(0, |it| it.own);
            let share = shares.entry(node).or_default();
            let is_pacing = path.function.is_some_and(|function| self.roles[function.0] == Role::Pacing);
            add(&mut share.calls, if path.function == self.nodes[node].function { path.cost.calls } else { 0 });
            add(&mut share.self_ns, path.cost.self_ns);
            add(&mut share.paced_ns, if is_pacing { path.cost.inclusive_ns } else { 0 });
            add(&mut share.messages_sent, amount(sent));
            add(&mut share.messages_received, amount(received));
            bytes.into_iter().for_each(|metric| add(&mut share.bytes, amount(metric)));
        }
        while let Some((place, mut share)) = shares.pop_last() {
            let node = &mut self.nodes[place];
            match node.role {
                Role::Own => add(&mut share.work_ns, share.self_ns),
                Role::Opener | Role::OpenMp => add(&mut share.openmp_ns, share.self_ns),
                _ => share.paced_ns = 0,
            }
            node.shares.push(Share { thread: index, ..share });
            if place != ROOT {
                let parent = shares.entry(node.parent).or_default();
                add(&mut parent.work_ns, share.work_ns);
                add(&mut parent.paced_ns, share.paced_ns);
                add(&mut parent.openmp_ns, share.openmp_ns);
            }
        }
    }
}

/// A damaged file may hold any number.
fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}
