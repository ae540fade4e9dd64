//! Shares out the time that timed calls collected on behalf of the untimed calls under them.
//!
//! The clock says exactly how much time a node held as the innermost timed call. Samples say in what proportions
//! that was its own and its untimed callees'. A node with many samples is divided by them alone. Nodes with few are
//! pooled, since otherwise a callee of many small callers would be left with too little.

use instr_runtime::layout::process::Kind;

use super::cells::ThreadCells;

/// A node with this many samples is not pooled.
const MANY_SAMPLES: f64 = 4.0;

pub struct Apportioned {
    /// For each node, its self time in ticks. It may be below zero.
    pub self_ticks: Vec<f64>,
    /// For each function: some of its calls were untimed, or it made such calls.
    pub estimated: Vec<bool>,
    /// What a sample unit under an untimed call came to, on average.
    pub ticks_per_sample: f64,
}

#[derive(Clone, Copy, Default)]
struct Samples {
    own: f64,
    callees: f64,
}

impl Samples {
    fn all(self) -> f64 {
        self.own + self.callees
    }
}

/// `open_ticks` is the time since the last probe, which the current node has not been given yet.
pub fn apportion(thread: &ThreadCells, open_ticks: f64) -> Apportioned {
    let cell = |node: usize| &thread.nodes[node].cell;
    let ticks = |node: usize| cell(node).ticks as f64 + if thread.current == Some(node) { open_ticks } else { 0.0 };
    share_out(thread, ticks, |node| cell(node).settled_ticks as f64)
}

/// Divides what each node held, which may be a count in place of ticks. What is `settled` stays with the node.
pub fn share_out(thread: &ThreadCells, ticks: impl Fn(usize) -> f64, settled: impl Fn(usize) -> f64) -> Apportioned {
    let nodes = &thread.nodes;
    // The roots count as one more function.
    let function = |node: usize| nodes[node].function.unwrap_or(thread.functions.len());
    let mut estimated: Vec<bool> =
        thread.functions.iter().map(|function| function.untimed_calls > 0).chain([false]).collect();
    let throttled = estimated.clone();
    let mut owners: Vec<usize> = Vec::with_capacity(nodes.len());
    let mut samples = vec![Samples::default(); nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        let sampled = node.parent.filter(|_| node.kind == Kind::Sample);
        owners.push(sampled.map_or(index, |parent| owners[parent]));
        let held = &mut samples[owners[index]];
        *(if sampled.is_some() { &mut held.callees } else { &mut held.own }) += f64::from(node.cell.samples);
        if let Some(parent) = node.parent.filter(|_| sampled.is_some() || throttled[function(index)]) {
            estimated[function(parent)] = true;
            estimated[function(index)] = true;
        }
    }

    let one_sample = f64::from(thread.cell.sample_weight.max(1));
    let is_pooled = |node: usize| {
        owners[node] == node && estimated[function(node)] && samples[node].all() < MANY_SAMPLES * one_sample
    };
    let (mut by_function, mut pool) = (vec![Samples::default(); estimated.len()], Samples::default());
    for node in (0..nodes.len()).filter(|&node| is_pooled(node)) {
        for sum in [&mut by_function[function(node)], &mut pool] {
            (sum.own, sum.callees) = (sum.own + samples[node].own, sum.callees + samples[node].callees);
        }
    }
    let given_away = |node: usize| match samples[node] {
        _ if is_pooled(node) && pool.callees > 0.0 => {
            let (function, usual) = (by_function[function(node)], pool.callees / pool.all());
            ticks(node).max(0.0) * (function.callees + one_sample * usual) / (function.all() + one_sample)
        }
        held if held.callees > 0.0 => ticks(node).max(0.0) * held.callees / held.all(),
        _ => 0.0,
    };
    let pooled_ticks: f64 = (0..nodes.len()).filter(|&node| is_pooled(node)).map(given_away).sum();
    let self_ticks = |(index, &owner): (usize, &usize)| match f64::from(nodes[index].cell.samples) {
        _ if owner == index => ticks(index) - given_away(index),
        0.0 => 0.0,
        weight if is_pooled(owner) => pooled_ticks * weight / pool.callees,
        weight => given_away(owner) * weight / samples[owner].callees,
    };
    let all_weight: f64 = samples.iter().map(|held| held.callees).sum();
    Apportioned {
        self_ticks: owners.iter().enumerate().map(|node| self_ticks(node) + settled(node.0)).collect(),
        ticks_per_sample: (0..nodes.len()).map(given_away).sum::<f64>() / all_weight.max(1.0),
        estimated,
    }
}
