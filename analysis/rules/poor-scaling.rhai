// In a study of several runs, the functions that do not keep up.

// A function is left alone while it takes less than this many times its ideal.
const TOLERANCE = 1.33;

fn advice(study, it, is_uneven) {
    if it.mpi_call != () {
        `Communicate less often or less data in ${it.name}, or overlap the ${it.mpi_call} with work.`
    } else if study.kind == "label" {
        `${it.name} outgrows the rest of the program. Look for an algorithm of lower order.`
    } else if study.kind == "weak" {
        `Each rank's or thread's part of ${it.name} grows with the whole problem. Restrict it to their own data.`
    } else if is_uneven {
        `The ${study.parameter} have uneven shares of ${it.name}. Even those out first.`
    } else if it.times_ns[-1] > 0.8 * it.times_ns[0] {
        `More ${study.parameter} do not shorten ${it.name}: it is serial, or repeated on each. Divide its work.`
    } else {
        `Look in ${it.name} for a serial part, uneven shares, or memory bandwidth that the ${study.parameter} share.`
    }
}

for study in studies {
    let first = study.points[0].value;
    let last = study.points[-1].value;
    for (it, index) in study.functions {
        let time = it.times_ns[-1];
        let certain = time - it.doubt_ns;
        let saving = time - it.ideal_ns;
        if certain < TOLERANCE * it.ideal_ns || certain - it.ideal_ns < run.worth_ns / 2 || saving < run.worth_ns {
            continue;
        }
        let what = if it.mpi_call == () { it.name } else { `${it.mpi_call} in ${it.name}` };
        let evidence = `${what} takes ${duration(it.times_ns[0])} at ${study.parameter} = ${decimal(first)} and ` +
            `${duration(time)} at ${decimal(last)}, where ${duration(it.ideal_ns)} would keep pace. ` +
            `The law that fits is ${it.model}.`;
        if index == 0 {
            evidence += " It will take longer than any other function as the study goes on.";
        }
        let id = it.place.function;
        let is_uneven = run.imbalances.some(|imbalance| imbalance.place.function == id && imbalance.idle == 0);
        report(it.place + #{
            rule: "poor-scaling",
            saving_ns: saving,
            evidence: evidence,
            advice: advice(study, it, is_uneven),
        });
    }
}
