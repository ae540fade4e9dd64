//! The page's views across ranks: the heat map, the messages and the memory. Their size has a limit whatever the run's.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use instr_profile::{Categories, Category, Part, Shares, Thread, Totals, Traffic};
use serde::Serialize;

use crate::export::Measure;
use crate::export::locations::{process_name, thread_name};

/// A screen has no more pixels than this for the threads.
const MOST_COLUMNS: usize = 2048;
const HEAT_MAP_FUNCTIONS: usize = 20;
const MOST_MATRIX_SIDE: u32 = 256;

#[derive(Serialize)]
pub(super) struct Ranks {
    heat: Heat,
    matrix: Option<Matrix>,
    memory: Vec<ProcessMemory>,
}

/// A column is a thread, or the mean of several neighbours.
#[derive(Serialize)]
struct Heat {
    columns: Vec<String>,
    /// For each measure, its largest functions and then the categories.
    measures: Vec<HeatRows>,
}

#[derive(Serialize)]
struct HeatRows {
    functions: Vec<usize>,
    /// A row for each of `functions`, then one for each category. `None` where no thread counted the measure.
    own: Vec<Vec<Option<f64>>>,
    /// Over all threads, divided as in the report.
    categories: Shares,
}

#[derive(Serialize)]
struct Matrix {
    ranks: u32,
    /// How many ranks share a row or a column.
    block: u32,
    /// Row, column, messages and bytes.
    cells: Vec<[u64; 4]>,
    /// The least bytes of a size class, and its messages.
    sizes: Vec<(u64, u64)>,
}

#[derive(Serialize)]
struct ProcessMemory {
    name: String,
    resident: Option<u64>,
    heap: Option<u64>,
    symmetric: Option<u64>,
}

impl Ranks {
    pub fn new(totals: &Totals, measures: &[Measure], processes: &[(u32, Part)]) -> Self {
        let memory = processes.iter().map(|&(number, Part { process, .. })| ProcessMemory {
            name: process_name(number, process),
            resident: process.memory.peak_rss_bytes,
            heap: process.memory.heap_high_water_bytes,
            symmetric: process.memory.symmetric_high_water_bytes,
        });
        let last_rank = totals.profile.processes.iter().filter_map(|process| process.rank).max();
        Self {
            heat: Heat::new(totals, measures, processes),
            matrix: Matrix::new(&totals.profile.messages, last_rank.unwrap_or(0)),
            memory: memory.filter(|it| it.resident.or(it.heap).or(it.symmetric).is_some()).collect(),
        }
    }
}

impl Heat {
    fn new(totals: &Totals, measures: &[Measure], processes: &[(u32, Part)]) -> Self {
        let threads: Vec<(String, &Thread)> = processes
            .iter()
            .flat_map(|(number, part)| part.threads.iter().map(|it| (thread_name(*number, part.process, it), it)))
            .collect();
        let columns: Vec<_> = threads.chunks(threads.len().div_ceil(MOST_COLUMNS).max(1)).collect();
        let categories = Categories::of(totals.profile);
        let rows = |&measure: &Measure| {
            let mut largest: Vec<_> = totals.functions.iter().filter(|it| measure.of_function(it).own > 0).collect();
            largest.sort_by_key(|entry| Reverse(measure.of_function(entry).own));
            let functions: Vec<_> = largest.iter().take(HEAT_MAP_FUNCTIONS).map(|entry| entry.function.0).collect();
            let row_of: HashMap<_, usize> = functions.iter().copied().zip(0..).collect();
            let by_category = |threads: &mut dyn Iterator<Item = &Thread>| {
                categories.divide(totals.profile, threads, |path| measure.of_path(path).own)
            };
            let mut own = vec![Vec::new(); functions.len() + Category::ALL.len()];
            for column in &columns {
                let is_counted = |thread: &&Thread| thread.functions.iter().any(|it| measure.is_counted_in(it));
                let counted = column.iter().map(|&(_, thread)| thread).filter(is_counted);
                let mut sums = vec![0.0; functions.len()];
                for entry in counted.clone().flat_map(|thread| &thread.functions) {
                    if let Some(&row) = row_of.get(&entry.function.0) {
                        sums[row] += measure.of_function(entry).own as f64;
                    }
                }
                sums.extend(by_category(&mut counted.clone()).map(|sum| sum as f64));
                let threads = Some(counted.count() as f64).filter(|&threads| threads > 0.0);
                own.iter_mut().zip(sums).for_each(|(row, sum)| row.push(threads.map(|threads| sum / threads)));
            }
            HeatRows { functions, own, categories: by_category(&mut totals.threads()) }
        };
        let label = |column: &&[(String, &Thread)]| match column {
            [(first, _), .., (last, _)] => format!("mean of {first} to {last}"),
            _ => column[0].0.clone(),
        };
        Self { columns: columns.iter().map(label).collect(), measures: measures.iter().map(rows).collect() }
    }
}

impl Matrix {
    fn new(messages: &[Traffic], last_rank: u32) -> Option<Self> {
        let ranks = messages.iter().map(|it| it.from.max(it.to)).max()?.max(last_rank).saturating_add(1);
        let block = ranks.div_ceil(MOST_MATRIX_SIDE);
        let (mut cells, mut sizes) = (BTreeMap::new(), BTreeMap::new());
        for traffic in messages {
            let place = [traffic.from / block, traffic.to / block].map(u64::from);
            let [count, bytes]: &mut [u64; 2] = cells.entry(place).or_default();
            (*count, *bytes) = (count.saturating_add(traffic.count), bytes.saturating_add(traffic.bytes));
            for class in &traffic.sizes {
                let count: &mut u64 = sizes.entry(class.least_bytes).or_default();
                *count = count.saturating_add(class.count);
            }
        }
        let cells = cells.into_iter().map(|([row, column], [count, bytes])| [row, column, count, bytes]).collect();
        Some(Self { ranks, block, cells, sizes: sizes.into_iter().collect() })
    }
}

#[cfg(test)]
mod tests {
    use instr_profile::Profile;

    use super::*;
    use crate::export::locations::numbered;

    #[test]
    fn the_inside_of_a_rewritten_mpi_is_no_compute() {
        let profile = Profile::sketch(&[("main", 1, 1), ("main;MPI_Recv", 1, 20), ("main;MPI_Recv;progress", 1, 300)]);
        let totals = Totals::of(&profile);
        let rows = Heat::new(&totals, &[Measure::TIME], &numbered(&totals)).measures.remove(0);
        assert_eq!(rows.categories, [1, 320, 0, 0, 0]);
        assert_eq!(rows.own[3..5], [[Some(1.0)], [Some(320.0)]]);
    }

    #[test]
    fn large_runs_are_summed_in_blocks() {
        let rank = |profile: Profile, rank| profile.with_rank(&[&[("main", 1, rank)]]);
        let mut profile = (0..3000).fold(Profile::default(), rank);
        let to_next = |from| Traffic { from, to: (from + 1) % 3000, count: 2, bytes: 16, sizes: Vec::new() };
        profile.messages = (0..3000).map(to_next).collect();
        let totals = Totals::of(&profile);
        let Ranks { heat, matrix, .. } = Ranks::new(&totals, &[Measure::TIME], &numbered(&totals));
        assert_eq!((heat.columns.len(), &heat.columns[1][..]), (1500, "mean of rank 2 to rank 3"));
        assert_eq!(heat.measures[0].own[0][1], Some(2.5));
        let matrix = matrix.unwrap();
        assert_eq!((matrix.block, &matrix.cells[..2]), (12, &[[0, 0, 22, 176], [0, 1, 2, 16]][..]));
    }
}
