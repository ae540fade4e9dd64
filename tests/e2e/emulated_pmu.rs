//! Hardware counters on a whole emulated aarch64 machine, whose PMU counts instructions exactly.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use instr_testkit::{Arch, Report, Sandbox, repository};

tests![read_in_user_space, read_by_system_call, multiplexed_in_user_space, multiplexed_by_system_call];

const LOOPS: [(&str, u64); 3] = [("in_main", 200_000_000), ("in_thread", 100_000_000), ("in_child", 150_000_000)];
/// They take more than the six counters that the machine has.
const TOO_MANY: &str = "PAPI_TOT_INS,r8,r23,r24,r3c,stalled-cycles-frontend,stalled-cycles-backend,PAPI_RES_STL,\
                        cpu-migrations,armv8_pmuv3/inst_retired/";

/// Returns how many descriptors the runtime held, and the report.
fn boot(sandbox: &Sandbox, user_access: bool, events: &str) -> (u32, Report) {
    let compiler = Arch::Aarch64.tool("gcc");
    sandbox.compile_with(&compiler, "events/init.c", "init", &["-O2", "-static"]);
    sandbox.compile_with(&compiler, "events/loops.c", "app", &["-O2", "-static", "-pthread"]);
    sandbox.rewrite("app", "app.inst", &[]);
    sandbox.tool("sh").args(["-c", "printf 'init\napp.inst\n' | cpio --create --format=newc >root.cpio"]).succeeds();
    let kernel = sandbox.tool(repository().join("scripts/fetch-kernel")).succeeds().stdout;
    let settings = format!(
        "quiet panic=-1 sysctl.kernel.perf_user_access={} INSTR_THROTTLE=off INSTR_EVENTS={events}",
        u8::from(user_access)
    );
    let machine =
        "-M virt -cpu neoverse-n1 -m 256 -icount shift=0,sleep=off -nic none -nographic -no-reboot -initrd root.cpio";
    let emulator = sandbox.tool("qemu-system-aarch64").args(machine.split(' ')).time_limit(Duration::from_secs(300));
    let console = emulator.args(["-kernel", kernel.trim_end(), "-append", &settings]).succeeds().stdout;
    assert!(console.contains("status 0") && !console.contains("instr: "), "{console}");
    unpack(sandbox, &console);
    let descriptors = console.lines().find_map(|line| line.strip_prefix("descriptors ")?.trim().parse().ok());
    (descriptors.expect("the program's line"), sandbox.report("."))
}

/// Writes the files that `fixtures/events/init.c` printed.
fn unpack(sandbox: &Sandbox, console: &str) {
    let mut file = None;
    for line in console.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["@", size, name] => {
                fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
                file.insert(File::create(sandbox.path(name)).unwrap()).set_len(size.parse().unwrap()).unwrap();
            }
            ["=", offset, digits] => {
                let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
                let bytes: Vec<u8> = (0..digits.len()).step_by(2).map(byte).collect();
                file.as_ref().unwrap().write_all_at(&bytes, offset.parse().unwrap()).unwrap();
            }
            _ => {}
        }
    }
}

#[track_caller]
fn assert_within(percent: u64, report: &Report, event: &str, (function, expected): (&str, u64), estimated: bool) {
    let amount = report.function(function).events[event].expect("a count");
    println!("{function}: {event} is {} for {expected}", amount.own);
    assert!(amount.own.abs_diff(expected) * 100 <= expected * percent, "{function}: {amount:?}, not {expected}");
    assert_eq!(amount.estimated, estimated, "{function}");
}

/// The emulated processor takes one cycle for each instruction.
fn verify_exact(sandbox: &Sandbox, user_access: bool) {
    let (descriptors, report) = boot(sandbox, user_access, "PAPI_TOT_INS,PAPI_TOT_CYC");
    assert_eq!(descriptors == 0, user_access, "only the system call needs a descriptor");
    for known in LOOPS.into_iter().chain([("short_loop", 4_000_000)]) {
        assert_within(1, &report, "PAPI_TOT_INS", known, false);
    }
    assert_within(1, &report, "PAPI_TOT_CYC", LOOPS[0], false);
}

fn verify_scaled(sandbox: &Sandbox, user_access: bool) {
    let (_, report) = boot(sandbox, user_access, TOO_MANY);
    for event in ["PAPI_TOT_INS", "r8", "armv8_pmuv3/inst_retired/"] {
        LOOPS.into_iter().for_each(|known| assert_within(5, &report, event, known, true));
    }
}

fn read_in_user_space(sandbox: &Sandbox) {
    verify_exact(sandbox, true);
}

fn read_by_system_call(sandbox: &Sandbox) {
    verify_exact(sandbox, false);
}

fn multiplexed_in_user_space(sandbox: &Sandbox) {
    verify_scaled(sandbox, true);
}

fn multiplexed_by_system_call(sandbox: &Sandbox) {
    verify_scaled(sandbox, false);
}
