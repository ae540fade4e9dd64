// Work that some ranks or threads have more of than others, who wait for them.

fn advice(it, name) {
    let alone = it.idle == it.members - 1;
    if it.over == "ranks" && it.moves {
        `The slow rank changes from step to step. Even out ${name} within each step, or let the ranks go on for ` +
        "several steps between synchronisations."
    } else if it.over == "ranks" && alone {
        `Only rank ${it.slowest} does this work. Divide it among the ranks, or give that rank less of the rest.`
    } else if it.over == "ranks" {
        `Divide the work of ${name} by its cost, so that rank ${it.slowest} gets less of it.`
    } else if it.dynamic_schedule {
        "The schedule is already dynamic. Use smaller chunks, or split the longest iterations and start them first."
    } else if alone {
        "One thread does this work. Share it out; if it is a loop's, use schedule(dynamic)."
    } else {
        "Use schedule(dynamic) or schedule(guided) on the loop, or schedule(static, 1) if the cost of its " +
        "iterations rises or falls steadily."
    }
}

let takes_turns = run.delays.some(|delay| delay.kind != "collective" && !delay.is_exchange);
let scale_poorly = findings.filter(|finding| finding.rule == "poor-scaling").map(|finding| finding.function);

for it in run.imbalances {
    // Ranks with different jobs of equal length wait because of a late message, which has a rule of its own.
    if it.over == "ranks" && takes_turns && it.idle > 0 && !it.overloaded {
        continue;
    }
    // Work that stays on one member is what a study has just reported.
    if it.idle > 0 && it.place.function in scale_poorly {
        continue;
    }
    let name = run.functions[it.place.function].name;
    let member = if it.over == "ranks" { "rank" } else { "thread" };
    let work = if it.place.region == () { name } else { `A parallel region of ${name}` };
    let evidence = if it.moves {
        `${work} takes ${duration(it.mean_ns)} on the average rank, but in each step the others wait for its slowest.`
    } else {
        `${work} takes ${duration(it.max_ns)} on ${member} ${it.slowest}, against a mean of ${duration(it.mean_ns)} ` +
        `and a least of ${duration(it.min_ns)} over ${it.members} ${it.over}.`
    };
    if it.spent_in != it.place.function {
        evidence += ` The time is in its callee ${run.functions[it.spent_in].name}.`;
    }
    if it.shows_in != () && it.wait_ns > 0 {
        let waits_in = run.functions[it.shows_in.calls].name;
        evidence += ` The average ${member} waits ${duration(it.wait_ns)} in ${waits_in} (${location(it.shows_in)}).`;
    }
    report(it.place + #{
        rule: "load-imbalance",
        saving_ns: it.saving_ns,
        evidence: evidence,
        advice: advice(it, name),
    });
}
