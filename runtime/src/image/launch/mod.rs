//! What a process learns once, at its start: its settings, and the run that it belongs to.

pub mod create;
pub mod filter;
pub mod folder;
mod lineage;
mod run;
mod settings;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

pub use self::run::hash;
pub use self::settings::Settings;
use super::conditions::{self, Meters};
use super::counters;
use super::gates::loader;
use super::procfs::{self, Auxiliary, Environment, Maps, Status};
use super::sys::{self, Errno, ErrorStream};
use crate::layout::run::file_name;

/// It is never freed, so that any module's copy of the runtime may read it.
pub struct Launch {
    /// The run's folder as an absolute path, or the sentence that says why there is none.
    pub folder: Result<&'static [u8], &'static str>,
    pub program: &'static [u8],
    pub host: &'static [u8],
    pub rank: Option<u32>,
    pub stack_start: usize,
    pub error_stream: ErrorStream,
    /// The address of the program's dynamic section, or 0.
    pub program_dynamic: usize,
    pub throttle: bool,
    pub events: counters::Settings,
    pub settings: Settings,
    pub meters: Meters,
    /// The name and contents of `INSTR_FILTER`.
    pub filter: Option<(&'static str, sys::Result<&'static [u8]>)>,
}

const RANK_VARIABLES: [&str; 6] =
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "FLUX_TASK_RANK", "SLURM_PROCID"];

impl Launch {
    pub fn read() -> Self {
        let auxiliary = Auxiliary::read();
        let environment = Environment::read(&auxiliary);
        let status = Status::of("self");
        let headers = loader::Headers::new(&auxiliary);
        let executable = match headers.program_of_loader() {
            Some(dynamic) => Maps::own().name_at(dynamic).unwrap_or_default().to_vec(),
            None => sys::read_link(&procfs::own("exe")).unwrap_or_default(),
        };
        let program = executable.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let host = file_name(&sys::host_name());
        let rank = RANK_VARIABLES.iter().find_map(|name| procfs::number(environment.get(name)?, 10)?.try_into().ok());
        let folder = match status {
            Ok(status) => run::folder(&environment, status, program, &host, rank),
            Err(error) => Err(format!("cannot record: /proc/self/stat: {error}; mount /proc")),
        };
        folder.iter().for_each(|folder| conditions::store_labels(&environment, folder));
        Self {
            folder: folder.map(|path| &*path.leak()).map_err(|message| &*message.leak()),
            program: program.to_vec().leak(),
            host: host.leak(),
            rank,
            stack_start: status.unwrap_or_default().stack_start,
            error_stream: ErrorStream::present(),
            program_dynamic: headers.program_dynamic(),
            throttle: !environment.get("INSTR_THROTTLE").is_some_and(settings::is_off),
            settings: Settings::read(&environment),
            meters: Meters::start(&environment),
            events: environment.get("INSTR_EVENTS").map(counters::Settings::resolve).unwrap_or_default(),
            filter: (environment.get("INSTR_FILTER"))
                .map(|path| (&*printable(path).leak(), sys::read_file(path).map(|contents| &*contents.leak()))),
        }
    }
}

pub fn join(parts: &[&[u8]]) -> Vec<u8> {
    parts.join(&b'/')
}

fn printable(path: &[u8]) -> String {
    String::from_utf8_lossy(path).replace(char::is_control, "?")
}

/// The line for a file or folder that cannot be written.
pub fn cannot_record(path: &[u8], error: Errno) -> String {
    let way_out = match error {
        Errno::NO_MEMORY => "raise `ulimit -v`",
        Errno::TOO_MANY_FILES => "raise `ulimit -n`",
        Errno::TOO_LARGE => "raise that limit",
        _ => "set INSTR_OUT to a writable folder with room",
    };
    format!("cannot record in {}: {error}; {way_out}", printable(path))
}
