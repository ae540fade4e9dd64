//! Decides which functions of two runs are the same, also when the program was built again in between.

use std::collections::{BTreeSet, HashMap, HashSet};

use instr_profile::{CallPath, Function, FunctionId, Totals};

/// Each round can only reach the neighbours of what is matched already, and real programs settle in a few.
const MOST_ROUNDS: usize = 50;
/// Two builds put few functions at equal addresses, and two runs of one build call mostly the same ones.
const SAME_BUILD_OVERLAP: f64 = 0.9;

/// Equal for the same function in both runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Identity<'a> {
    Named(&'a str),
    /// A function with no name of its own, known by its run and id; after a match, by those of the first run.
    Anonymous(usize, FunctionId),
}

/// `name` without what the compiler appends to a specialised copy, which differs from build to build.
pub(super) fn source_name(name: &str) -> &str {
    let suffixes = [" [clone .", ".isra.", ".constprop.", ".part.", ".lto_priv.", ".llvm."];
    &name[..suffixes.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len())]
}

fn is_anonymous(function: &Function) -> bool {
    function
        .address
        .is_some_and(|address| function.symbol.is_none() && function.name.ends_with(&format!("{address:x}")))
}

struct Run<'a> {
    functions: &'a [Function],
    calls: Vec<u64>,
    callers: Vec<BTreeSet<FunctionId>>,
    callees: Vec<BTreeSet<FunctionId>>,
    /// `None` until a match is found.
    identities: Vec<Option<Identity<'a>>>,
}

/// What must agree for two anonymous functions to be taken for one.
#[derive(Clone, Copy)]
enum Evidence {
    NeighboursAndCalls,
    Neighbours,
}

#[derive(PartialEq, Eq, Hash)]
struct Signature<'a> {
    neighbours: [BTreeSet<Identity<'a>>; 2],
    calls: Option<u64>,
}

impl<'a> Run<'a> {
    fn new(totals: &Totals<'a>, tree: &[CallPath]) -> Self {
        let functions = &totals.profile.functions[..];
        let named = |it: &'a Function| (!is_anonymous(it)).then(|| Identity::Named(source_name(&it.name)));
        let mut run = Self {
            functions,
            calls: vec![0; functions.len()],
            callers: vec![BTreeSet::new(); functions.len()],
            callees: vec![BTreeSet::new(); functions.len()],
            identities: functions.iter().map(named).collect(),
        };
        totals.functions.iter().for_each(|entry| run.calls[entry.function.0] = entry.cost.calls);
        for (caller, callee) in tree.iter().filter_map(|path| tree[path.parent?].function.zip(path.function)) {
            run.callers[callee.0].insert(caller);
            run.callees[caller.0].insert(callee);
        }
        run
    }

    fn unmatched(&self) -> impl Iterator<Item = usize> {
        (0..self.functions.len()).filter(|&id| self.identities[id].is_none())
    }

    /// The unmatched functions by what is known around them; `None` where several look alike.
    fn signatures(&self, evidence: Evidence) -> HashMap<Signature<'a>, Option<usize>> {
        let mut signatures = HashMap::new();
        for id in self.unmatched() {
            let neighbours: [BTreeSet<_>; 2] = [&self.callers[id], &self.callees[id]]
                .map(|side| side.iter().filter_map(|neighbour| self.identities[neighbour.0]).collect());
            if neighbours.iter().any(|side| !side.is_empty()) {
                let calls = matches!(evidence, Evidence::NeighboursAndCalls).then_some(self.calls[id]);
                signatures.entry(Signature { neighbours, calls }).and_modify(|it| *it = None).or_insert(Some(id));
            }
        }
        signatures
    }

    fn anonymous_by_module(&self) -> HashMap<&'a str, HashMap<Option<u64>, usize>> {
        let mut modules: HashMap<_, HashMap<_, _>> = HashMap::new();
        for id in self.unmatched() {
            modules.entry(&self.functions[id].module[..]).or_default().insert(self.functions[id].address, id);
        }
        modules
    }
}

pub(super) struct Identities<'a>([Run<'a>; 2]);

impl<'a> Identities<'a> {
    pub fn new(runs: [&Totals<'a>; 2], trees: &[Vec<CallPath>; 2]) -> Self {
        let mut identities = Self([0, 1].map(|run| Run::new(runs[run], &trees[run])));
        identities.match_by_address();
        for _ in 0..MOST_ROUNDS {
            let mut strongest_first = [Evidence::NeighboursAndCalls, Evidence::Neighbours].into_iter();
            if !strongest_first.any(|evidence| identities.match_by(evidence)) {
                break;
            }
        }
        identities
    }

    pub fn of(&self, run: usize, function: FunctionId) -> Identity<'a> {
        self.0[run].identities[function.0].unwrap_or(Identity::Anonymous(run, function))
    }

    fn pair(&mut self, before: usize, after: usize) {
        let identity = Some(Identity::Anonymous(0, FunctionId(before)));
        (self.0[0].identities[before], self.0[1].identities[after]) = (identity, identity);
    }

    /// In a module that was not built again, an address is as good as a name.
    fn match_by_address(&mut self) {
        let ([before, after], moved) = (self.0.each_ref().map(Run::anonymous_by_module), self.moved_modules());
        for (module, before) in before.iter().filter(|(module, _)| !moved.contains(*module)) {
            let Some(after) = after.get(module) else { continue };
            let common: Vec<_> = before.iter().filter_map(|(address, &id)| Some((id, *after.get(address)?))).collect();
            // In other code, functions of one size may have moved into each other's places.
            let code = |run: usize, id: usize| self.0[run].functions[id].origin.as_ref().map(|it| it.code_hash);
            let agrees = |&&(old, new): &&(usize, usize)| {
                code(0, old) == code(1, new) || self.0[0].calls[old] == self.0[1].calls[new]
            };
            if common.iter().filter(agrees).count() as f64 >= SAME_BUILD_OVERLAP * before.len().min(after.len()) as f64
            {
                for (run, functions) in self.0.iter_mut().zip([before, after]) {
                    for &id in functions.values() {
                        run.identities[id] = Some(Identity::Named(&run.functions[id].name));
                    }
                }
            }
        }
    }

    /// The modules in which a named function has changed its address.
    fn moved_modules(&self) -> HashSet<&'a str> {
        let [before, after] = self.0.each_ref().map(|run| {
            let mut addresses: HashMap<_, HashSet<_>> = HashMap::new();
            for function in run.functions.iter().filter(|function| !is_anonymous(function)) {
                addresses.entry((&function.module[..], &function.name[..])).or_default().insert(function.address);
            }
            addresses
        });
        let moved = before.iter().filter(|(key, old)| after.get(*key).is_some_and(|new| new.is_disjoint(old)));
        moved.map(|(&(module, _), _)| module).collect()
    }

    /// Pairs the functions whose signature is unique in both runs. Says whether there were any.
    fn match_by(&mut self, evidence: Evidence) -> bool {
        let [before, after] = self.0.each_ref().map(|run| run.signatures(evidence));
        let pairs: Vec<_> = before.iter().filter_map(|(signature, id)| id.zip(*after.get(signature)?)).collect();
        pairs.iter().for_each(|&(before, after)| self.pair(before, after));
        !pairs.is_empty()
    }
}
