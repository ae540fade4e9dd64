// Functions that lose time to page faults, cache misses, mispredicted branches or stalls.
// Counters do not say how much of a delay the processor hid, so these savings are estimates.

const FAULT_NS = 1000.0;
const PAGE_BYTES = 4096.0;
// A trip to memory, of which about four are under way at once.
const CACHE_MISS_NS = 25.0;
const BRANCH_MISS_NS = 5.0;
// What well-tuned code reaches.
const GOOD_MISPREDICTION_RATE = 0.02;
const GOOD_STALL_SHARE = 0.3;
const GOOD_IPC = 1.0;

const CYCLES = "PAPI_TOT_CYC cycles cpu-cycles";
const INSTRUCTIONS = "PAPI_TOT_INS instructions";

let faults = counters("page-faults", ["page-faults minor-faults"]);
let cache = counters("cache-misses", ["PAPI_L3_TCM LLC-load-misses cache-misses", INSTRUCTIONS]);
let branch = counters("branch-misses", ["PAPI_BR_MSP branch-misses", "PAPI_BR_INS branches branch-instructions"]);
let stalls = counters("stalls", ["PAPI_RES_STL stalled-cycles-backend", CYCLES]);
let ipc = counters("low-ipc", [INSTRUCTIONS, CYCLES]);

fn ratio(f, names) {
    f.events[names[0]] / max(f.events[names[1]], 1).to_float()
}

// Reports that `share` of the function's time could go, if that is enough.
fn blame(f, worth_ns, rule, share, evidence, advice) {
    let saving = f.wall_ns * min(share, 0.9);
    if saving >= worth_ns {
        report(#{ rule: rule, function: f.id, saving_ns: saving, evidence: evidence, advice: advice, proven: false });
    }
    saving >= worth_ns
}

let worth = run.worth_ns;
for f in run.functions {
    if f.wall_ns < worth {
        continue;
    }
    let explained = false;
    let running_ns = f.work_ns * (1.0 - run.contention);
    if faults != () && run.peak_rss_bytes > 0 {
        // Every page has to be touched once.
        let repeated = f.events[faults[0]] - run.peak_rss_bytes / PAGE_BYTES;
        explained |= blame(f, worth, "page-faults", repeated * FAULT_NS / running_ns,
            `${f.name} takes ${count(f.events[faults[0]])} page faults in ${duration(f.work_ns)}, though the run ` +
            `never holds more than ${bytes(run.peak_rss_bytes)}.`,
            "Memory is returned to the kernel and taken again. Keep the buffer between uses, or raise " +
            "MALLOC_MMAP_THRESHOLD_ and MALLOC_TRIM_THRESHOLD_.");
    }
    if cache != () && ratio(f, cache) > 0.005 {
        explained |= blame(f, worth, "cache-misses", min(f.events[cache[0]] * CACHE_MISS_NS / running_ns, 1.0) / 2,
            `${f.name} has ${decimal(1000 * ratio(f, cache))} of ${cache[0]} for every 1,000 instructions.`,
            "Walk the data in the order in which it is stored, and in blocks that fit the cache.");
    }
    if branch != () && ratio(f, branch) > 2.5 * GOOD_MISPREDICTION_RATE {
        let avoidable = f.events[branch[0]] - GOOD_MISPREDICTION_RATE * f.events[branch[1]];
        explained |= blame(f, worth, "branch-misses", avoidable * BRANCH_MISS_NS / running_ns,
            `${f.name} mispredicts ${percent(ratio(f, branch))} of its ${count(f.events[branch[1]])} branches.`,
            "Sort or group the data by the condition, or compute both sides and select without a branch.");
    }
    // These two are symptoms of those above, so they speak only where no cause was found.
    if !explained && stalls != () && ratio(f, stalls) > 2 * GOOD_STALL_SHARE {
        explained = blame(f, worth, "stalls", ratio(f, stalls) - GOOD_STALL_SHARE,
            `${f.name} is stalled in ${percent(ratio(f, stalls))} of its cycles.`,
            "Look for loads that miss, divisions, and long chains of dependent operations. " +
            "INSTR_EVENTS=cache tells more.");
    }
    if !explained && ipc != () && ratio(f, ipc) < GOOD_IPC / 2 {
        // Cycles are not counted in the kernel or asleep, and a cycle takes at most a nanosecond.
        let running = min(f.events[ipc[1]] / running_ns, 1.0);
        blame(f, worth, "low-ipc", running * (1.0 - ratio(f, ipc) / GOOD_IPC),
            `${f.name} completes ${decimal(ratio(f, ipc))} instructions in a cycle.`,
            "Find what it waits for with INSTR_EVENTS=cache and INSTR_EVENTS=branch.");
    }
}
