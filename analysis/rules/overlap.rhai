// A call that waits for a transfer, next to work that does not touch its buffer.

fn nonblocking(name) {
    let lower = name.to_lower();
    if lower.starts_with("shmem_") {
        `${name}_nbi`
    } else if lower.starts_with("mpi_sendrecv") {
        "MPI_Irecv and MPI_Isend"
    } else {
        `MPI_I${lower.split("_")[1]}`
    }
}

// Inlining leaves no trace of which of the two lines the work lies next to.
fn spot(place) {
    let caller = inlined_at(place);
    if caller == () { location(place) } else { `${location(place)} (inlined at ${caller})` }
}

fn evidence(step, name, is_watched, is_proven) {
    let buffer = if !step.moves_outgoing {
        "what arrives"
    } else if step.moves_incoming {
        "its buffers"
    } else {
        "what is sent"
    };
    let access = if step.access == () { "" } else { ` (${location(step.access)})` };
    if step.starts_earlier {
        return `The data that ${name} sends is last written ${duration(step.window_ns)} of work before the call` +
            `${access}. Its receiver waits meanwhile. ` +
            "Every word was watched, and the call always has the same arguments.";
    }
    let blocked = `Rank ${step.rank} spends ${duration(step.blocked_ns)} in ${count(step.calls)} calls of ${name}: ` +
        `${duration(step.waiting_ns)} for its partner to come, and the rest on the transfer, which only a library ` +
        "that works in the background can hide. ";
    if step.polling_ns > step.blocked_ns / 10 {
        blocked += `Before those calls it polls for ${duration(step.polling_ns)}. `;
    }
    blocked + if is_watched {
        `Then it works for ${duration(step.window_ns)} before it needs ${buffer}${access}. ` +
            if is_proven {
                `Every byte was watched, after ${count(step.surveys)} of those calls.`
            } else {
                "Unproven: some bytes share a page with busy data, or the work is very long, so they were watched " +
                    `only as it began. ${count(step.words_watched)} words were watched throughout.`
            }
    } else {
        `Then it works for ${duration(step.window_ns)}. Unproven: that work may need ${buffer}; INSTR_TRACE=deps tells.`
    }
}

fn advice(step, name) {
    let at = location(step.place);
    let wait = if name.to_lower().starts_with("shmem_") { "shmem_quiet" } else { "MPI_Wait" };
    if step.starts_earlier {
        let start = if step.access == () {
            "as soon as the data is written"
        } else {
            `just after ${spot(step.access)}`
        };
        return `Start the send at ${at} ${start}, with MPI_Isend, and wait for it where the call is now.`;
    }
    let finish = "just before " + if step.access == () { "the buffer is next needed" } else { spot(step.access) };
    let which = if !step.keeps_others {
        ""
    } else if step.moves_incoming {
        " for the receives that can wait"
    } else {
        " for the sends"
    };
    let text = if step.is_wait {
        `Move the ${name} at ${at}${which} past that work, to ${finish}.`
    } else {
        `Start the transfer at ${at} with ${nonblocking(name)}, and put ${wait}${which} ${finish}.`
    };
    if step.keeps_others {
        text += " The call's other transfers are needed sooner, or were not watched: finish those where it is now.";
    }
    if step.earlier_regions > 0 {
        text += ` That is parallel region ${step.earlier_regions + 1}, counted from the last call of MPI before it.`;
    } else if step.access != () && step.access.calls == () {
        text += " If that line is in the loop that does the work, split off the iterations that need the buffer.";
    }
    if step.gives_status {
        text += " Any status is filled in only then.";
    }
    if step.is_on_stack { text + " The buffer is a local variable, and must live until then." } else { text }
}

let is_watched = run.communication.has_dependences;
for it in run.communication.overlaps {
    let first = it.steps[0];
    let steps = "";
    for step in it.steps {
        // A loop that the compiler has unrolled makes several calls on one line.
        let text = advice(step, run.functions[step.place.calls].name);
        if !steps.contains(text) {
            steps += if steps == "" { text } else { ` Also: ${text}` };
        }
    }
    if is_watched {
        steps += " Not every iteration was checked: make sure that no rare one, such as a step with output, " +
            "needs the order as it is.";
    }
    // A guess must not rank above a known cause of the same wait.
    let saving = it.saving_ns;
    for delay in run.delays {
        if !is_watched && delay.shows_in.function == first.place.function && delay.shows_in.calls == first.place.calls {
            saving = min(saving, (0.9 * delay.saving_ns).to_int());
        }
    }
    report(first.place + #{
        rule: "overlap",
        saving_ns: saving,
        evidence: evidence(first, run.functions[first.place.calls].name, is_watched, it.is_proven),
        advice: steps,
        proven: it.is_proven,
    });
}

for it in run.communication.doubtful_overlaps {
    let step = it.steps[0];
    note(`There is no advice to overlap the ${run.functions[step.place.calls].name} at ${location(step.place)}: the ` +
        `${count(step.words_watched)} words that were watched would allow it, but other dependences could not be ` +
        "ruled out." +
        if run.threads > 1 { " A run with one thread for each rank may tell." } else { "" });
}
