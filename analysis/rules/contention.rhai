// Says so when the machine was too busy for the other rules to see small problems.

if run.contention >= 0.2 && (run.ranks > 1 || run.threads > 1) {
    note(`The run waited for a processor for ${percent(run.contention)} of its time, so only large differences ` +
        "count as findings. Give each rank and thread a core of its own.");
}
