// A send or a receive that comes late, while the other end of the message waits.

let found = [];
for it in run.delays {
    if it.kind == "collective" {
        continue;
    }
    let saving = it.saving_ns;
    if it.imbalance != () && (it.is_exchange || it.cause_is_common) {
        // Where all ranks do the same and exchange the results, only evening out the work helps.
        if it.is_exchange && (it.cause_is_common || !it.proven) {
            continue;
        }
        saving = min(saving, run.imbalances[it.imbalance].saving_ns);
    }
    let name = run.functions[it.place.calls].name;
    let cause = run.functions[it.cause.function].name;
    let waits_in = run.functions[it.shows_in.calls].name;
    let evidence = `Rank ${it.waiting_rank} waits ${duration(it.wait_ns)} in ${waits_in} ` +
        `(${location(it.shows_in)}) for the ${name} of rank ${it.late_rank}, which is still in ${cause} ` +
        `(${location(it.cause)}).`;
    if !it.proven {
        evidence += " This is inferred from sums; INSTR_TRACE=1 shows who waits for whom.";
    }
    let work = if it.cause.function == it.place.function { "the work that precedes it" } else { cause };
    let advice = if it.kind == "sender" {
        `Put the send before ${work}, if the message does not depend on that. Otherwise send each part as it is ` +
        "ready, or give the receiver other work until then."
    } else {
        `Post the receive with MPI_Irecv before ${work}, or let the sender go on with MPI_Isend.`
    };
    if it.slack_ns < saving / 2 {
        advice += ` That alone saves at most ${duration(it.slack_ns)}, since rank ${it.late_rank} works for the rest ` +
            `of the run: also make ${work} faster, or give part of it to rank ${it.waiting_rank}.`;
    }
    let finding = it.place + #{
        rule: `late-${it.kind}`,
        saving_ns: saving,
        evidence: evidence,
        advice: advice,
        proven: it.proven,
    };
    // A compiler may make several calls of one line.
    let same = found.index_of(|other| other.rule == finding.rule && location(other) == location(finding));
    if same < 0 {
        found.push(finding);
    } else {
        let known = found[same].saving_ns;
        found[same].saving_ns = max(known, min(known + saving, it.room_ns));
    }
}
for finding in found {
    report(finding);
}
