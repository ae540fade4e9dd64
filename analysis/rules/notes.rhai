// Says what the other rules could not see.

let communication = if run.ranks > 1 && run.efficiency != () { 1.0 - run.efficiency.parallel } else { 0.0 };
if !run.traced && communication >= 0.1 {
    note(`The average rank spends ${percent(communication)} of its time communicating or waiting. With ` +
        "INSTR_TRACE=deps, the rules also see what could overlap with work, be merged, or become a collective " +
        "operation.");
}

if run.contention >= 0.2 && (run.ranks > 1 || run.threads > 1) {
    let bound = if run.contention >= 0.75 { "at least " } else { "" };
    note(`The run waited for a processor for ${bound}${percent(run.contention)} of its time, so only large ` +
        "differences count as findings. Give each rank and thread a core of its own.");
}

if run.slow_core >= 0.25 && run.ranks > 1 {
    note(`A rank's core took ${percent(run.slow_core)} longer for a fixed loop than the fastest did, so an imbalance ` +
        "that this explains is no finding. Its sibling thread may have been busy, or its clock slower.");
}
