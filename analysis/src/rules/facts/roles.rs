//! What part each function plays in a diagnosis.

use instr_profile::{Category, Function, Profile};

use crate::verb::Verb;

/// What a function's time means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The program's own, which its authors can change.
    Own,
    /// Someone else's. Its time is its caller's work.
    Library,
    /// The same, but it sleeps or reads a clock, so a busy machine does not stretch the work.
    Pacing,
    /// MPI or OpenSHMEM starts.
    Start,
    Communication(Exchange),
    /// It opens an OpenMP region, and waits at the region's end.
    Opener,
    /// Any other call to the OpenMP runtime.
    OpenMp,
}

/// What a call of MPI or OpenSHMEM may wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exchange {
    /// All the ranks of a group.
    Collective,
    /// A message, or the completion of a request.
    Receive,
    /// A message, which a later call is to receive.
    Probe,
    /// A receiver.
    Send,
    /// The end of the other ranks.
    Finish,
    /// Anything, such as a file system.
    Other,
}

const PACING: &str = "sleep usleep nanosleep clock_nanosleep clock_gettime gettimeofday clock time timespec_get \
    omp_get_wtime omp_get_wtime_ _gfortran_system_clock_4 _gfortran_system_clock_8 _gfortran_cpu_time_4 \
    _gfortran_cpu_time_8 _gfortran_sleep_i4_sub _ZNSt6chrono3_V212steady_clock3nowEv \
    _ZNSt6chrono3_V212system_clock3nowEv";
const LOCAL_CALLS: &str = "comm_rank comm_size cart_coords cart_rank cart_shift get_count get_address get_processor \
    type_ pack unpack op_ group_ info_ reduce_local my_pe n_pes";
const SYSTEM_LIBRARIES: &str = "ld- libc. libm. libmvec. libpthread. libstdc++ libc++ libgcc libgfortran libgomp \
    libomp libiomp libmpi libopen- libblas liblapack libopenblas libmkl libfftw";

/// The role of each function, by its id.
pub fn roles(profile: &Profile) -> Vec<Role> {
    // Where a program has debug information and the C library is linked into it, only the library has none.
    let main = profile.functions.iter().find(|function| function.name == "main" && function.file.is_some());
    let has_libc = |main: &&Function| {
        profile.functions.iter().any(|it| it.name == "__libc_start_main" && it.module == main.module)
    };
    let static_program = main.filter(has_libc).map(|main| &main.module);
    let role = |function: &Function| {
        if let Some(verb) = Verb::of(function) {
            return communication(&verb);
        }
        let symbol = function.symbol.as_deref().unwrap_or_default();
        let is_foreign = function.address.is_none()
            || starts_with_any(&function.module, SYSTEM_LIBRARIES)
            || function.file.as_ref().map_or(static_program == Some(&function.module), |file| {
                starts_with_any(file, "/usr/include/ /usr/lib/ /rustc/")
            });
        match function.category() {
            _ if is_foreign && PACING.split_whitespace().any(|name| name == symbol.trim_start_matches("__")) => {
                Role::Pacing
            }
            Category::OpenMp if function.opens_region() => Role::Opener,
            Category::OpenMp if !symbol.starts_with("omp_get_") => Role::OpenMp,
            _ if is_foreign => Role::Library,
            _ => Role::Own,
        }
    };
    profile.functions.iter().map(role).collect()
}

fn communication(verb: &Verb) -> Role {
    let has_any = |words| verb.contains_any(words);
    Role::Communication(match () {
        _ if verb.starts_with_any("wtime wtick") => return Role::Pacing,
        _ if verb.starts_with_any(LOCAL_CALLS) || has_any("initialized finalized") => return Role::Library,
        _ if verb.starts_library() => return Role::Start,
        _ if verb.ends_library() => Exchange::Finish,
        _ if verb.starts_with_any("file_") => Exchange::Other,
        _ if has_any("barrier bcast broadcast reduce gather scatter alltoall scan win_fence sync to_all collect") => {
            Exchange::Collective
        }
        _ if has_any("probe") => Exchange::Probe,
        _ if has_any("recv wait test request_get_status") => Exchange::Receive,
        _ if has_any("send") => Exchange::Send,
        _ => Exchange::Other,
    })
}

pub fn starts_with_any(text: &str, prefixes: &str) -> bool {
    prefixes.split_whitespace().any(|prefix| text.starts_with(prefix))
}
