//! The figures of a parallel run, as the JSON has them.

use std::collections::{BTreeMap, BTreeSet};

use instr_profile::{Categories, Category, MetricId, Part, Process, Profile, Shares, Spread, Thread, Totals};
use serde::Serialize;

/// Works out what ranks and threads spent and sent.
pub(crate) struct Figures<'a> {
    profile: &'a Profile,
    categories: Categories,
    loads: BTreeMap<u32, Load>,
    /// The ranks that have more than one process.
    shared_ranks: BTreeSet<u32>,
    /// Those of [`Bytes`], in its order.
    byte_metrics: [Option<MetricId>; 6],
}

/// A rank's row and column of the matrix, summed.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Load {
    pub messages_sent: u64,
    pub bytes_sent: u64,
    pub messages_received: u64,
    pub bytes_received: u64,
}

/// What the calls of some threads moved. `None` is a figure that was not recorded.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Bytes {
    #[serde(flatten)]
    pub network: NetworkBytes,
    #[serde(flatten)]
    pub local: LocalBytes,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct NetworkBytes {
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct LocalBytes {
    pub bytes_allocated: Option<u64>,
    pub bytes_freed: Option<u64>,
    pub bytes_read: Option<u64>,
    pub bytes_written: Option<u64>,
}

#[derive(Serialize)]
pub(crate) struct SharesRecord {
    compute_ns: u64,
    mpi_ns: u64,
    shmem_ns: u64,
    openmp_ns: u64,
    io_ns: u64,
}

impl From<Shares> for SharesRecord {
    fn from([compute_ns, mpi_ns, shmem_ns, openmp_ns, io_ns]: Shares) -> Self {
        Self { compute_ns, mpi_ns, shmem_ns, openmp_ns, io_ns }
    }
}

#[derive(Serialize)]
pub(crate) struct SpreadRecord {
    min_ns: u64,
    mean_ns: u64,
    max_ns: u64,
    imbalance: f64,
}

impl From<Spread> for SpreadRecord {
    fn from(spread @ Spread { min_ns, mean_ns, max_ns, .. }: Spread) -> Self {
        Self { min_ns, mean_ns, max_ns, imbalance: spread.imbalance() }
    }
}

/// What is added to a process's record.
#[derive(Serialize)]
pub(crate) struct ProcessFigures {
    shares: SharesRecord,
    #[serde(flatten)]
    load: Load,
    peak_rss_bytes: Option<u64>,
    heap_high_water_bytes: Option<u64>,
    symmetric_high_water_bytes: Option<u64>,
    #[serde(flatten)]
    bytes: LocalBytes,
    by_thread: Vec<ThreadRecord>,
}

#[derive(Serialize)]
struct ThreadRecord {
    tid: u32,
    time_ns: u64,
    shares: SharesRecord,
    #[serde(flatten)]
    bytes: Bytes,
}

#[derive(Serialize)]
pub(crate) struct MessagesRecord {
    from: u32,
    to: u32,
    count: u64,
    bytes: u64,
    sizes: Vec<SizeRecord>,
}

#[derive(Serialize)]
struct SizeRecord {
    least_bytes: u64,
    count: u64,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct StepsRecord<'a> {
    pub function: &'a str,
    pub rank: Option<u32>,
    pub pid: u32,
    pub durations_ns: &'a [u64],
}

impl<'a> Figures<'a> {
    pub fn new(totals: &Totals<'a>) -> Self {
        let mut loads: BTreeMap<u32, Load> = BTreeMap::new();
        for pair in &totals.profile.messages {
            let add = |count: &mut u64, bytes: &mut u64| {
                (*count, *bytes) = (count.saturating_add(pair.count), bytes.saturating_add(pair.bytes));
            };
            let sender = loads.entry(pair.from).or_default();
            add(&mut sender.messages_sent, &mut sender.bytes_sent);
            let receiver = loads.entry(pair.to).or_default();
            add(&mut receiver.messages_received, &mut receiver.bytes_received);
        }
        let verbs = ["sent", "received", "allocated", "freed", "read", "written"];
        let byte_metrics = verbs.map(|verb| totals.profile.metric(&format!("bytes-{verb}")));
        let mut seen = BTreeSet::new();
        let ranks = totals.profile.processes.iter().filter_map(|process| process.rank);
        let shared_ranks = ranks.filter(|&rank| !seen.insert(rank)).collect();
        Self { profile: totals.profile, categories: Categories::of(totals.profile), loads, shared_ranks, byte_metrics }
    }

    pub fn shares<'t>(&self, threads: impl IntoIterator<Item = &'t Thread>) -> Shares {
        self.categories.shares(self.profile, threads)
    }

    /// A child has its parent's rank, but none of its messages.
    pub fn load(&self, process: &Process) -> Load {
        let communicates =
            |id: instr_profile::FunctionId| matches!(self.categories.of_function(id), Category::Mpi | Category::Shmem);
        let mut called = process.threads.iter().flat_map(|thread| &thread.functions);
        let rank = process.rank.filter(|_| called.any(|cost| communicates(cost.function)) || self.is_alone(process));
        rank.and_then(|rank| self.loads.get(&rank)).copied().unwrap_or_default()
    }

    fn is_alone(&self, process: &Process) -> bool {
        process.rank.is_some_and(|rank| !self.shared_ranks.contains(&rank))
    }

    pub fn bytes<'t>(&self, threads: impl IntoIterator<Item = &'t Thread>) -> Bytes {
        let mut sums = [None::<u64>; 6];
        for function in threads.into_iter().flat_map(|thread| &thread.functions) {
            for (sum, metric) in sums.iter_mut().zip(self.byte_metrics) {
                if let Some(amount) = metric.and_then(|metric| function.amounts.get(metric)) {
                    *sum = Some(sum.unwrap_or(0).saturating_add(amount.own));
                }
            }
        }
        let [bytes_sent, bytes_received, bytes_allocated, bytes_freed, bytes_read, bytes_written] = sums;
        Bytes {
            network: NetworkBytes { bytes_sent, bytes_received },
            local: LocalBytes { bytes_allocated, bytes_freed, bytes_read, bytes_written },
        }
    }

    pub fn of_process(&self, &Part { process, threads }: &Part) -> ProcessFigures {
        let record = |thread: &Thread| ThreadRecord {
            tid: thread.tid,
            time_ns: thread.time_ns,
            shares: self.shares([thread]).into(),
            bytes: self.bytes([thread]),
        };
        ProcessFigures {
            shares: self.shares(threads).into(),
            load: self.load(process),
            peak_rss_bytes: process.memory.peak_rss_bytes,
            heap_high_water_bytes: process.memory.heap_high_water_bytes,
            symmetric_high_water_bytes: process.memory.symmetric_high_water_bytes,
            bytes: self.bytes(threads).local,
            by_thread: threads.iter().map(record).collect(),
        }
    }
}

pub(crate) fn messages<'a>(totals: &Totals<'a>) -> impl Iterator<Item = MessagesRecord> + use<'a> {
    totals.messages().map(|pair| {
        let sizes = pair.sizes.iter().map(|class| SizeRecord { least_bytes: class.least_bytes, count: class.count });
        MessagesRecord { from: pair.from, to: pair.to, count: pair.count, bytes: pair.bytes, sizes: sizes.collect() }
    })
}

pub(crate) fn steps<'a>(totals: &Totals<'a>) -> impl Iterator<Item = StepsRecord<'a>> + use<'a> {
    let (profile, scope) = (totals.profile, totals.scope);
    let records = profile.steps.iter().map(|steps| {
        let Process { rank, pid, .. } = profile.processes[steps.process];
        StepsRecord {
            function: &profile.functions[steps.function.0].name,
            rank,
            pid,
            durations_ns: &steps.durations_ns,
        }
    });
    records.filter(move |steps| {
        scope.rank.is_none_or(|rank| steps.rank == Some(rank)) && scope.pid.is_none_or(|pid| steps.pid == pid)
    })
}
