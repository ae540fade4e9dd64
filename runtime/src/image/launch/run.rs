//! Which run a process belongs to. The processes of one launch reach the same answer without communicating.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::{cannot_record, folder, lineage};
use crate::image::procfs::{Environment, Status};
use crate::image::sys;
use crate::layout::run::file_name;

/// Those of Open MPI, PMIx and Cray's PALS.
const LAUNCH_VARIABLES: [&str; 3] = ["OMPI_MCA_orte_precondition_transports", "PMIX_NAMESPACE", "PALS_APID"];

/// The run's folder, made if need be.
pub fn folder(
    environment: &Environment,
    status: Status,
    program: &[u8],
    host: &[u8],
    rank: Option<u32>,
) -> Result<Vec<u8>, String> {
    let out = environment.get("INSTR_OUT");
    let named = environment.get("INSTR_RUN").map(file_name);
    let inherited = ancestors(status).find_map(folder::of_process);
    // Ranks are many, and their launch has a name.
    let earlier = || rank.is_none().then(|| lineage::earlier_folder(environment, status, host)).flatten();
    let inherited = inherited.or_else(earlier);
    if let Some(inherited) = inherited
        && named.as_ref().is_none_or(|name| folder::is_run(&inherited, name))
        && out.is_none_or(|out| !out.starts_with(b"/") || folder::is_in(&inherited, out))
    {
        return Ok(inherited);
    }

    let out = out.unwrap_or(b".");
    // This survives `exec`, so a measured program that replaces itself with another stays in its run.
    let boot = sys::read_file(b"/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let own_name = format!("{}-{:06x}", sys::pid(), hash(&[host, &boot, &status.start_time.to_le_bytes()]) >> 40);
    let made = match (named, launch_id(environment, status).zip(rank)) {
        (Some(name), _) => folder::open(out, program, &name),
        (None, Some((launch, rank))) => folder_of_rank(out, program, &launch, rank, own_name.as_bytes()),
        (None, None) => folder::open(out, program, own_name.as_bytes()),
    };
    made.map_err(|error| cannot_record(out, error))
}

/// A launcher's id can recur: a script under `mpirun` may start the program twice, and Hydra's port gets reused.
/// So each rank takes the first folder in which no other process has been that rank.
fn folder_of_rank(out: &[u8], program: &[u8], launch: &str, rank: u32, process: &[u8]) -> sys::Result<Vec<u8>> {
    let mut name = String::from(launch);
    for repeat in 2u64.. {
        let folder = folder::open(out, program, name.as_bytes())?;
        if folder::claim_rank(&folder, rank, process)? {
            return Ok(folder);
        }
        name = format!("{launch}.{repeat}");
    }
    Err(sys::Errno::EXISTS)
}

/// What the launcher calls this launch.
fn launch_id(environment: &Environment, status: Status) -> Option<String> {
    let hashed = |id: &[u8]| format!("{:010x}", hash(&[id]) >> 24);
    let number = |name| crate::image::procfs::number(environment.get(name)?, 10);
    let from_launcher = LAUNCH_VARIABLES.iter().find_map(|name| environment.get(name));
    from_launcher
        .map(hashed)
        .or_else(|| {
            environment.get("PMI_RANK").and_then(|_| ancestors(status).find_map(hydra_port)).map(|id| hashed(&id))
        })
        .or_else(|| environment.get("FLUX_TASK_RANK").and(environment.get("FLUX_JOB_ID")).map(hashed))
        .or_else(|| {
            let step = format!("{}.{}", number("SLURM_JOB_ID")?, number("SLURM_STEP_ID")?);
            Some(number("SLURM_RESTART_COUNT").map_or(step.clone(), |restarts| format!("{step}r{restarts}")))
        })
}

/// Hydra sets no id for a launch, but its proxies are all told the same address to report to.
fn hydra_port(pid: u32) -> Option<Vec<u8>> {
    let command = sys::read_file(format!("/proc/{pid}/cmdline").as_bytes()).ok()?;
    command.split(|&byte| byte == 0).skip_while(|&argument| argument != b"--control-port").nth(1).map(Vec::from)
}

fn ancestors(status: Status) -> impl Iterator<Item = u32> {
    const GENERATIONS: usize = 32;
    let parent = |pid: &u32| Status::of(pid).ok().map(|status| status.parent);
    core::iter::successors(Some(status.parent), parent).take_while(|&pid| pid != 0).take(GENERATIONS)
}

/// FNV-1a.
pub fn hash(parts: &[&[u8]]) -> u64 {
    let bytes = parts.iter().copied().flatten().chain(&[0; 4]);
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
