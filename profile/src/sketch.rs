//! Profiles written out by hand, for the tests of this crate and of those that build on it.

use crate::timeline::Source;
use crate::{
    Amounts, CallPath, Cost, Ending, Event, EventKind, Function, FunctionCost, FunctionId, Group, Metric, MetricId,
    Placement, Process, Profile, Thread, Timeline, Unit,
};

/// A call path such as `main;solve`, its calls, and its self time in nanoseconds.
pub type Line<'a> = (&'a str, u64, u64);

/// What each sketched call costs to measure.
pub const OVERHEAD_NS_PER_CALL: u64 = 20;

impl Profile {
    /// A run of one process with one thread.
    pub fn sketch(lines: &[Line]) -> Self {
        Self::default().with_rank(&[lines])
    }

    /// Adds the next rank, whose process id is 100 more and whose threads run side by side.
    pub fn with_rank(mut self, threads: &[&[Line]]) -> Self {
        let rank = self.processes.len() as u32;
        let tids = (rank + 1) * 1000..;
        let threads: Vec<_> = threads.iter().zip(tids).map(|(lines, tid)| self.sketch_thread(lines, tid)).collect();
        self.processes.push(Process {
            pid: 100 + rank,
            rank: Some(rank),
            host: "node1".into(),
            program: "app".into(),
            ending: Ending::Finished,
            started_ns: 0,
            wall_ns: threads.iter().map(|thread| thread.time_ns + thread.overhead_ns).max().unwrap_or(0),
            memory: Default::default(),
            conditions: Default::default(),
            threads,
            gaps: Vec::new(),
        });
        self
    }

    /// Adds a metric with these self values for the paths of every thread, in the order in which they first appear.
    pub fn with_metric(mut self, name: &str, unit: Unit, own: &[u64]) -> Self {
        for thread in self.processes.iter_mut().flat_map(|process| &mut process.threads) {
            thread.set_metric(MetricId(self.metrics.len()), own.iter().map(|&own| (own, false)));
        }
        self.metrics.push(Metric { name: name.into(), unit, missing: None, note: None });
        self
    }

    /// Adds a metric that no thread could count.
    pub fn with_missing_metric(mut self, name: &str, reason: &str) -> Self {
        self.metrics.push(Metric { name: name.into(), unit: Unit::Count, missing: Some(reason.into()), note: None });
        self
    }

    /// Adds the next timeline. Its events are each after their time. The world becomes all ranks so far.
    pub fn with_timeline(mut self, process: usize, thread: usize, events: &[(u64, EventKind)]) -> Self {
        let source = Source::Listed(events.iter().map(|&(time_ns, kind)| Event { time_ns, kind }).collect());
        self.timelines.push(Timeline { process, thread, metrics: Vec::new(), source });
        self.groups.resize(self.groups.len().max(1), Group::default());
        self.groups[0].ranks = self.processes.iter().filter_map(|process| process.rank).collect();
        self
    }

    /// The id of the function called `name`, which is added if it is new.
    pub fn sketch_function(&mut self, name: &str) -> FunctionId {
        FunctionId(self.functions.iter().position(|function| function.name == name).unwrap_or_else(|| {
            let (symbol, address) = (Some(name.into()), Some(self.functions.len() as u64 * 16));
            let function = Function { name: name.into(), symbol, module: "app".into(), address, ..Function::default() };
            self.functions.push(function);
            self.functions.len() - 1
        }))
    }

    fn sketch_thread(&mut self, lines: &[Line], tid: u32) -> Thread {
        let mut paths: Vec<CallPath> = Vec::new();
        for &(names, calls, self_ns) in lines {
            let mut parent = None;
            let mut names = names.split(';').peekable();
            while let Some(name) = names.next() {
                let function = Some(self.sketch_function(name));
                let known = paths.iter().position(|path| (path.parent, path.function) == (parent, function));
                let index = known.unwrap_or_else(|| {
                    paths.push(CallPath { parent, function, ..CallPath::default() });
                    paths.len() - 1
                });
                let own =
                    if names.peek().is_none() { Cost { calls, self_ns, ..Cost::default() } } else { Cost::default() };
                paths[index].cost += Cost { inclusive_ns: self_ns, ..own };
                parent = Some(index);
            }
        }
        let function_cost = |function| {
            let mut costs = paths.iter().filter(|path| path.function == Some(function)).map(|path| path.cost);
            let mut cost = costs.next()?;
            costs.for_each(|more| cost += more);
            Some(FunctionCost {
                function,
                cost,
                amounts: Amounts::default(),
                timed_calls: cost.calls,
                overhead_ns: cost.calls * OVERHEAD_NS_PER_CALL,
            })
        };
        let functions: Vec<_> = (0..self.functions.len()).map(FunctionId).filter_map(function_cost).collect();
        Thread {
            tid,
            time_ns: paths.iter().map(|path| path.cost.self_ns).sum(),
            overhead_ns: functions.iter().map(|entry| entry.overhead_ns).sum(),
            metered_calls: 0,
            placement: Placement::AllTimed,
            functions,
            paths,
        }
    }
}
