// Point-to-point messages that together are a broadcast, scatter, gather, reduction or all-to-all.

// `same` is true, false, or () where the trace does not say.
fn either(same, if_same, otherwise) {
    if same == () {
        return `${if_same} if the data is the same for all, or else ${otherwise}`;
    }
    if same { if_same } else { otherwise }
}

fn mpi_operation(it) {
    let v = if it.sizes_differ { "v" } else { "" };
    switch it.shape {
        "one-to-all" => either(it.is_same_data, "MPI_Bcast", `MPI_Scatter${v}`),
        "all-to-all" => either(it.is_same_data, "MPI_Allgather", `MPI_Alltoall${v}`),
        "relay" if it.root == () => "MPI_Allgather, or by MPI_Bcast where one rank starts at a time",
        "relay" => "MPI_Bcast",
        "all-to-one" if it.is_one_buffer == true => `MPI_Reduce if the parts are combined, or else MPI_Gather${v}`,
        _ => `MPI_Gather${v}, or MPI_Reduce if the parts are only combined`,
    }
}

fn shmem_operation(it, is_get) {
    if is_get && it.is_one_buffer == true {
        "a reduction such as shmem_double_sum_to_all if the parts are combined, or else shmem_fcollect"
    } else if is_get {
        "shmem_fcollect or shmem_alltoall"
    } else if it.shape == "one-to-all" {
        either(it.is_same_data, "shmem_broadcast", "a get on each PE")
    } else {
        either(it.is_same_data, "shmem_fcollect", "shmem_alltoall")
    }
}

let proven = run.communication.has_dependences;
for it in run.communication.collectives {
    let is_get = it.is_one_sided && run.functions[it.place.calls].name.contains("_g");
    let root = if it.root == () { "One rank at a time" } else { `Rank ${it.root}` };
    let data = if it.is_same_data == () { "" } else if it.is_same_data { " the same data" } else { " different data" };
    let others = `each of the ${it.ranks - 1} others`;
    let pattern = switch it.shape {
        "one-to-all" => `${root} sends${data} to ${others}`,
        "all-to-one" => `${root} takes a message from ${others}`,
        "all-to-all" if is_get => `Every rank takes a message from ${others}`,
        "all-to-all" => `Every rank sends${data} to ${others}`,
        _ => `Data is passed on unchanged from rank to rank until all ${it.ranks} have it`,
    };
    let evidence = `${pattern}, ${count(it.times)} times, with ${bytes(it.bytes)} in a message. These transfers add ` +
        `${duration(it.cost_ns)} to the run. The saving supposes that the library uses a tree.`;
    if !proven {
        evidence += " Unproven: the trace does not say what the buffers hold; INSTR_TRACE=deps does.";
    }
    let operation = if it.is_one_sided { shmem_operation(it, is_get) } else { mpi_operation(it) };
    let other_end = if it.counterpart == () { "" } else { `, and those at ${location(it.counterpart)},` };
    let advice = `Replace the calls at ${location(it.place)}${other_end} by ${operation}.`;
    for other in run.communication.collectives {
        let is_answer = other.shape == "one-to-all" && other.is_same_data != false && other.times == it.times;
        if it.shape == "all-to-one" && !it.is_one_sided && is_answer && other.root == it.root {
            advice += ` If ${location(other.place)} hands out the result, ` +
                "one MPI_Allreduce or MPI_Allgather does both.";
        }
    }
    report(it.place + #{
        rule: "use-collective",
        saving_ns: it.saving_ns,
        evidence: evidence,
        advice: advice,
        proven: proven,
    });
}

if run.communication.untraced_share > 0.0 {
    note(`The trace was full before the last ${percent(run.communication.untraced_share)} of the run. Communication ` +
        "advice covers only calls that were also made before that; raise INSTR_TRACE_MB.");
}
