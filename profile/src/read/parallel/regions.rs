//! Puts the work of OpenMP's worker threads under the call paths that opened their regions.
//!
//! The thread that opens a region also runs it, so its tree shows where that was and how long the region lasted.
//! What a worker did not spend in the region of that time, it spent waiting at the region's start or end.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::reshape::{NewTree, Part};
use crate::{CallPath, Category, Cost, Function, FunctionId, Profile, Thread};

/// A call path that ends in a call that opens regions.
struct Opening {
    path: Vec<Option<FunctionId>>,
    cost: Cost,
}

/// Openings, each with the calls and the time by which it shares a worker's root with the others.
type Claims = Vec<(usize, Cost)>;

#[derive(Default)]
struct Openings {
    all: Vec<Opening>,
    /// For each region: its openings, with what the opening thread spent in it there.
    of_region: FxHashMap<FunctionId, Claims>,
    /// For the tasks that only workers ran, by the name of the function that made them: how many each opening made.
    of_tasks: FxHashMap<String, Claims>,
}

/// What a function is to OpenMP.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Opens,
    /// Part of a runtime that was measured too, which calls regions.
    RunsRegions,
    MakesTasks,
    Runtime,
    None,
}

impl Role {
    fn of(function: &Function) -> Self {
        let symbol = function.symbol.as_deref().unwrap_or_default();
        match symbol {
            "GOMP_parallel_end" => Self::Runtime,
            _ if function.opens_region() => Self::Opens,
            "gomp_thread_start" | "__kmp_invoke_microtask" => Self::RunsRegions,
            "GOMP_task" | "GOMP_taskloop" | "GOMP_taskloop_ull" | "__kmpc_omp_task_alloc" => Self::MakesTasks,
            _ if function.category() == Category::OpenMp => Self::Runtime,
            _ => Self::None,
        }
    }
}

struct Functions<'a> {
    all: &'a [Function],
    roles: Vec<Role>,
}

impl Functions<'_> {
    fn role(&self, thread: &Thread, path: usize) -> Role {
        let CallPath { function, parent, .. } = thread.paths[path];
        match function.map_or(Role::None, |function| self.roles[function.0]) {
            // A stripped runtime has no name for its workers' start routine.
            Role::Runtime if parent.is_none() && function.is_some_and(|id| self.all[id.0].symbol.is_none()) => {
                Role::RunsRegions
            }
            role => role,
        }
    }

    /// The nearest call that opens regions, from `path` upwards.
    fn opener(&self, thread: &Thread, path: usize) -> Option<usize> {
        upwards(thread, path).find(|&path| self.role(thread, path) == Role::Opens)
    }

    /// GCC names the body of a region or a task after the function that holds it.
    fn holder(&self, function: Option<FunctionId>) -> Option<&str> {
        self.all[function?.0].symbol.as_deref()?.split('.').next()
    }
}

fn upwards(thread: &Thread, path: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(path), |&index| thread.paths[index].parent)
}

pub fn join_threads(profile: &mut Profile) {
    let functions = Functions { all: &profile.functions, roles: profile.functions.iter().map(Role::of).collect() };
    if !functions.roles.contains(&Role::Opens) {
        return;
    }
    let callers = profile.processes.par_iter_mut().flat_map_iter(|process| {
        let mut openings = Openings::default();
        // A worker starts after the thread that opened its region, which may itself be a worker.
        for thread in &mut process.threads {
            lift_regions(thread, &functions);
            openings.adopt(thread, &functions);
            openings.learn(thread, &functions);
        }
        let Openings { all, of_region, .. } = openings;
        of_region
            .into_iter()
            .filter_map(move |(region, places)| Some((region, (*all[places[0].0].path.iter().nth_back(1)?)?)))
    });
    let callers: FxHashMap<FunctionId, FunctionId> = callers.collect();
    for (region, caller) in callers {
        // Compilers that name a region after its function leave nothing to add.
        let Function { name, symbol, .. } = &profile.functions[region.0];
        if symbol.as_ref().is_none_or(|symbol| symbol.starts_with(".omp")) {
            profile.functions[region.0].name = format!("{} [OpenMP region {name}]", profile.functions[caller.0].name);
        }
    }
}

/// LLVM's runtime, if it was measured too, calls a region from deep inside. The workers' part joins it at the opener.
fn lift_regions(thread: &mut Thread, functions: &Functions) {
    let opener = |path: usize| {
        let parent = thread.paths[path].parent.filter(|&parent| functions.role(thread, parent) == Role::RunsRegions)?;
        functions.opener(thread, parent).filter(|_| functions.role(thread, path) == Role::None)
    };
    if (0..thread.paths.len()).all(|path| opener(path).is_none()) {
        return;
    }
    let (mut tree, mut places) = (NewTree::default(), Vec::new());
    for (index, path) in thread.paths.iter().enumerate() {
        let parent = opener(index).or(path.parent).map(|parent| places[parent]);
        places.push(tree.add(parent, path, [Part::WHOLE; 2]));
    }
    tree.replace_in(thread);
}

impl Openings {
    fn learn(&mut self, thread: &Thread, functions: &Functions) {
        let mut known: FxHashMap<usize, usize> = FxHashMap::default();
        for (index, path) in thread.paths.iter().enumerate() {
            let (Some(parent), Some(function)) = (path.parent, path.function) else { continue };
            let role = functions.role(thread, index);
            let is_region = role == Role::None && functions.role(thread, parent) == Role::Opens;
            let opener = (is_region || role == Role::MakesTasks).then(|| functions.opener(thread, parent)).flatten();
            // An opening with no calls is one that `adopt` has copied.
            let Some(opener) = opener.filter(|&opener| thread.paths[opener].cost.calls > 0) else { continue };
            let opening = *known.entry(opener).or_insert_with(|| {
                let mut path: Vec<_> = upwards(thread, opener).map(|index| thread.paths[index].function).collect();
                path.reverse();
                self.all.push(Opening { path, cost: thread.paths[opener].cost });
                self.all.len() - 1
            });
            if is_region {
                self.of_region.entry(function).or_default().push((opening, path.cost));
                continue;
            }
            // The empty name stands for every function, for when names do not tell.
            let made = Cost { inclusive_ns: path.cost.calls, ..path.cost };
            for holder in
                functions.holder(thread.paths[parent].function).filter(|name| !name.is_empty()).into_iter().chain([""])
            {
                self.of_tasks.entry(holder.to_owned()).or_default().push((opening, made));
            }
        }
    }

    /// Moves each region or task that a worker ran under its openings. Several share it as their own thread's time did.
    fn adopt(&self, thread: &mut Thread, functions: &Functions) {
        let as_region = |path: usize| self.of_region.get(&thread.paths[path].function?);
        let is_worker =
            (0..thread.paths.len()).any(|path| thread.paths[path].parent.is_none() && as_region(path).is_some());
        let as_task = |path: usize| {
            let named = functions.holder(thread.paths[path].function).and_then(|holder| self.of_tasks.get(holder));
            named.or(self.of_tasks.get("")).filter(|_| is_worker)
        };
        // For each path: the claims on it, and whether it is the outermost that they are on.
        let mut claims: Vec<Option<(&Claims, bool)>> = Vec::with_capacity(thread.paths.len());
        for (index, path) in thread.paths.iter().enumerate() {
            let own = || match path.parent {
                None => as_region(index).or_else(|| as_task(index)),
                Some(parent) => as_region(index).filter(|_| functions.role(thread, parent) == Role::RunsRegions),
            };
            let inherited = path.parent.and_then(|parent| claims[parent]).map(|(claims, _)| (claims, false));
            claims.push(inherited.or_else(|| Some((own()?, true))));
        }
        if claims.iter().all(Option::is_none) {
            return;
        }
        let mut tree = NewTree::default();
        // For each opening: its new path, and the worker's runs and time under it.
        let mut joined: FxHashMap<usize, (usize, Cost)> = FxHashMap::default();
        // For each old path, its new one under each of its root's openings.
        let mut places: Vec<Vec<usize>> = Vec::new();
        for (path, claims) in thread.paths.iter().zip(claims) {
            let Some((openings, is_outermost)) = claims else {
                places.push(vec![tree.add(path.parent.map(|parent| places[parent][0]), path, [Part::WHOLE; 2])]);
                continue;
            };
            let parts = |weight: fn(&Cost) -> u64| Part::all(openings.iter().map(move |(_, cost)| weight(cost)));
            let parts = parts(|cost| cost.calls).zip(parts(|cost| cost.inclusive_ns));
            let new = openings.iter().zip(parts).enumerate().map(|(nth, ((opening, _), (of_calls, of_time)))| {
                let parent =
                    path.parent.filter(|_| !is_outermost).map(|parent| places[parent][nth]).unwrap_or_else(|| {
                        let callers = self.all[*opening].path.iter();
                        let end =
                            callers.fold(None, |parent, &function| Some(tree.child(parent, function))).unwrap_or(0);
                        let (calls, inclusive_ns) = (of_calls.of(path.cost.calls), of_time.of(path.cost.inclusive_ns));
                        // A runtime that was measured shows its waits itself.
                        if path.parent.is_none() {
                            joined.entry(*opening).or_insert((end, Cost::default())).1 +=
                                Cost { calls, inclusive_ns, ..Cost::default() };
                        }
                        end
                    });
                let index = tree.add(Some(parent), path, [of_calls, of_time]);
                tree.paths[index].cost.estimated |= openings.len() > 1;
                index
            });
            let new = new.collect();
            places.push(new);
        }
        for (opening, (path, work)) in joined {
            let Cost { inclusive_ns, calls: runs, .. } = self.all[opening].cost;
            let attended_ns = u128::from(inclusive_ns) * u128::from(work.calls.min(runs)) / u128::from(runs.max(1));
            let self_ns = (attended_ns as u64).saturating_sub(work.inclusive_ns);
            tree.paths[path].cost += Cost { self_ns, estimated: true, ..Cost::default() };
        }
        tree.replace_in(thread);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Categories, Totals};

    #[test]
    fn a_stripped_runtime_that_was_rewritten_keeps_its_waits_and_hands_over_its_regions() {
        let opener: &[_] = &[("main;GOMP_parallel", 1, 0), ("main;GOMP_parallel;body", 1, 1)];
        let worker: &[_] = &[("start;body", 1, 20), ("start;wait", 1, 300)];
        let mut profile = Profile::default().with_rank(&[opener, worker]);
        for id in ["start", "wait"].map(|name| profile.sketch_function(name)) {
            (profile.functions[id.0].symbol, profile.functions[id.0].module) = (None, "libgomp.so.1".into());
        }
        join_threads(&mut profile);
        let totals = Totals::of(&profile);
        assert_eq!(totals.call_tree()[0].cost.inclusive_ns, 21);
        assert_eq!(Categories::of(&profile).shares(&profile, totals.threads()), [21, 0, 0, 300, 0]);
    }

    #[test]
    fn a_region_that_the_runtime_calls_from_inside_has_one_path() {
        let opener: &[_] = &[("__kmpc_fork_call", 1, 0), ("__kmpc_fork_call;__kmp_invoke_microtask;body", 1, 1)];
        let mut profile = Profile::default().with_rank(&[opener, &[("__kmp_invoke_microtask;body", 1, 20)]]);
        join_threads(&mut profile);
        let body = Some(profile.sketch_function("body"));
        let tree = Totals::of(&profile).call_tree();
        assert_eq!(Vec::from_iter(tree.iter().filter(|it| it.function == body).map(|it| it.cost.self_ns)), [21]);
    }
}
