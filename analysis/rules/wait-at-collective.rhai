// Ranks that reach a collective operation at different times, for a reason that no earlier finding gives.

let explained = 0;
for finding in findings {
    if finding.rule in ["load-imbalance", "late-sender", "late-receiver"] {
        explained += finding.saving_ns;
    }
}

for it in run.delays {
    if it.kind != "collective" || it.imbalance != () || it.saving_ns < 2 * explained {
        continue;
    }
    let name = run.functions[it.shows_in.calls].name;
    let cause = run.functions[it.cause.function].name;
    let evidence = `Ranks wait ${duration(it.wait_ns)} in ${name} (${location(it.shows_in)}), although their totals ` +
        "of work are even, so the late rank changes from step to step. ";
    evidence += if it.proven {
        `The largest cause is ${cause}, with ${percent(it.cause_share)} of the waiting.`
    } else {
        `${cause} is ${percent(it.cause_share)} of their work; INSTR_TRACE=1 shows whether it is the cause.`
    };
    let finding = #{ saving_ns: it.saving_ns - explained, evidence: evidence, proven: it.proven };
    if it.cause_share >= 0.75 {
        let advice = `Even out ${cause} within each step, or let the ranks go on for several steps between ` +
            "synchronisations.";
        report(it.cause + finding + #{ rule: "load-imbalance", advice: advice });
    } else {
        let advice = `Even out each step's work, call ${name} less often, or overlap its nonblocking form with ` +
            "the next step.";
        report(it.shows_in + finding + #{ rule: "wait-at-collective", advice: advice });
    }
}
