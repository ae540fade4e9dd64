// Small messages to one peer that could travel as one, because none depends on a reply in between.

for it in run.communication.aggregates {
    let name = run.functions[it.calls[0].calls].name;
    let direction = if it.kind == "get" { "from" } else { "to" };
    let evidence = `${count(it.messages)} ${it.kind}s of ${bytes(it.bytes / it.messages)} on average come in runs of ` +
        `${count(it.messages.to_float() / max(it.batches, 1))} ${direction} one peer, with next to no work between. ` +
        if it.passes_replies {
            "Replies arrive in between, but the watched words show that the next message is not made from them."
        } else {
            "Nothing else arrives in between."
        };
    if !run.communication.has_dependences {
        evidence += " Unproven: the trace does not say what the buffers hold; INSTR_TRACE=deps does.";
    } else if !it.is_proven {
        evidence += " Unproven: only some of the words were watched.";
    }

    let advice = if it.is_contiguous && it.kind == "send" {
        `They lie next to each other in memory: replace each run by one ${name} of the whole, and receive it as one.`
    } else if it.kind == "send" {
        "Pack each run into one buffer, or describe it with a derived datatype, and send and receive it as one message."
    } else if it.is_contiguous {
        `They lie next to each other on the peer: replace each run by one shmem_${it.kind}mem.`
    } else {
        `They are evenly spaced on the peer: replace each run by one shmem_i${it.kind}, or pack the data.`
    };
    if it.passes_replies {
        advice += " Collect the replies in one message too.";
    }
    let places = it.calls.map(|place| location(place));
    places.dedup();
    if places.len() > 1 {
        let list = places.reduce(|text, place| if text == () { place } else { `${text}, ${place}` });
        advice += ` The calls are at ${list}.`;
    }
    report(it.calls[0] + #{
        rule: "aggregate-messages",
        saving_ns: it.saving_ns,
        evidence: evidence,
        advice: advice,
        proven: it.is_proven,
    });
}
