//! The cells that both tables share, their marks, and a legend of the marks that were used.

use instr_profile::{Cost, Function, Placement, Totals};

use crate::table::Column;
use crate::{Sort, units};

/// A narrow terminal may drop it, unless the rows are in its order.
pub(crate) fn per_call_column(sort: Option<Sort>, drop_order: u8) -> Column {
    let column = Column::number("per call");
    if sort == Some(Sort::PerCall) { column } else { column.optional(drop_order) }
}

pub(crate) struct Cells<'a> {
    totals: &'a Totals<'a>,
    several_modules: bool,
    marked_estimate: bool,
    marked_lower_bound: bool,
}

impl<'a> Cells<'a> {
    pub fn new(totals: &'a Totals) -> Self {
        let mut modules = totals.functions.iter().map(|entry| &totals.profile.functions[entry.function.0].module);
        let first = modules.next();
        let several_modules = modules.any(|module| Some(module) != first);
        Self { totals, several_modules, marked_estimate: false, marked_lower_bound: false }
    }

    pub fn time(&mut self, nanoseconds: u64, estimated: bool) -> String {
        self.mark_estimate(units::duration(nanoseconds), estimated)
    }

    pub fn per_call(&mut self, cost: Cost) -> String {
        self.mark_estimate(units::per_call(cost.inclusive_ns, cost.calls), cost.estimated && cost.calls > 0)
    }

    pub fn share(&self, nanoseconds: u64) -> String {
        units::share(nanoseconds, self.totals.time_ns)
    }

    pub fn calls(&mut self, function: &Function, calls: u64, estimated: bool) -> String {
        let count = self.mark_estimate(units::count(calls), estimated);
        self.marked_lower_bound |= function.calls_are_lower_bound;
        if function.calls_are_lower_bound { format!("≥{count}") } else { count }
    }

    pub fn module(&self, function: &Function) -> String {
        if self.several_modules { function.module.clone() } else { String::new() }
    }

    pub fn source(function: &Function) -> String {
        let file = function.file.as_deref().and_then(|path| path.rsplit('/').next());
        match (file, function.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            (file, _) => file.unwrap_or_default().into(),
        }
    }

    pub fn legend(&self) -> impl Iterator<Item = String> {
        let method = if self.totals.threads().any(|thread| thread.placement == Placement::Ticked) {
            "sampled coarsely, as perf events are denied or the program disables them"
        } else {
            "sampled"
        };
        let estimate = format!("~ estimate: hot, short calls are counted, and their time is {method}.");
        let lower_bound =
            "≥ lower bound: calls through pointers are not counted, as the entry had no room for a probe.";
        let estimate = self.marked_estimate.then(|| estimate + " INSTR_THROTTLE=off times them all.");
        estimate.into_iter().chain(self.marked_lower_bound.then(|| lower_bound.into()))
    }

    fn mark_estimate(&mut self, number: String, estimated: bool) -> String {
        self.marked_estimate |= estimated;
        units::marked(number, estimated)
    }
}
