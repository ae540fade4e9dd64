//! What is known of library functions by their names. A pattern may end with `*`.

use instr_runtime::layout::module::Traits;

const FRAMELESS: &str = "__libc_start_main __libc_start_main_impl __libc_start_call_main start_thread clone3 __clone3";
const SWITCHES_STACK: &str =
    "swapcontext setcontext longjmp _longjmp siglongjmp __longjmp_chk jump_fcontext ontop_fcontext";
const ENDS_PROCESS: &str = "_exit _Exit quick_exit execl execle execlp execv execve execveat execvp execvpe fexecve";
const THROWS: &str = "__cxa_throw __cxa_rethrow _Unwind_Resume _Unwind_RaiseException _ZSt17rethrow_exception* \
    _ZSt19__throw_* _ZSt20__throw_* _ZSt24__throw_* longjmp _longjmp siglongjmp __longjmp_chk pthread_exit thrd_exit";
const STARTS_THREAD: &str = "pthread_create thrd_create _ZNSt6thread15_M_start_thread*";

const DROPS_RIGHTS: &str = "setuid seteuid setreuid setresuid setfsuid setgid setegid setregid setresgid setfsgid \
    chroot pivot_root unshare setns capset cap_set_proc capng_apply capng_change_id";

/// Locks, which are free until another thread holds them.
const LOCKS: &str = "pthread_mutex_lock pthread_mutex_timedlock pthread_mutex_clocklock pthread_rwlock_rdlock \
    pthread_rwlock_wrlock pthread_spin_lock mtx_lock flockfile omp_set_lock* omp_set_nest_lock* GOMP_critical_start \
    GOMP_critical_name_start __kmpc_critical*";

const COMMUNICATION: &str = "MPI_* PMPI_* mpi_* pmpi_* shmem_* pshmem_*";

/// Waiting for other threads and processes, for time to pass, or for input and output.
const WAITS: &str = "pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait pthread_barrier_wait pthread_join \
    cnd_wait cnd_timedwait thrd_join thrd_sleep sem_wait sem_timedwait sem_clockwait semop semtimedop msgrcv msgsnd \
    mq_receive mq_send _ZNSt18condition_variable4wait* _ZNSt6thread4join* GOMP_barrier* GOMP_parallel* GOMP_loop_end \
    GOMP_sections_end GOMP_taskwait* GOMP_taskgroup_end GOMP_ordered_start __kmpc_barrier __kmpc_fork_call \
    __kmpc_omp_taskwait sleep usleep nanosleep clock_nanosleep pause sched_yield sigwait* sigtimedwait sigsuspend \
    wait waitpid waitid wait3 wait4 system popen pclose fork vfork posix_spawn* syscall ioctl fcntl* flock lockf* \
    poll ppoll select pselect epoll_wait epoll_pwait* accept accept4 connect recv recvfrom recvmsg recvmmsg send \
    sendto sendmsg sendmmsg sendfile* splice getaddrinfo open open64 openat* close read readv pread* write writev \
    pwrite* fsync fdatasync msync sync fopen* fclose __read_chk __pread* __recv* __poll_chk _gfortran_st_* \
    _gfortran_flush* _gfortran_sleep*";

/// Input and output through a buffer.
const BUFFERS: &str = "fflush* fread* fwrite* fgets* fputs* puts getline getdelim __getdelim printf fprintf vprintf \
    vfprintf __printf_chk __fprintf_chk __vfprintf_chk __fread* __fgets* __isoc99_scanf __isoc99_fscanf \
    __isoc23_scanf __isoc23_fscanf _ZNSo5flush* _ZNSo5write* _ZNSi4read* _ZSt7getline*";

/// These only compute, on little stack. Like the next, they can be called where the program jumps to them.
const SIMPLE: &str = "memchr memrchr memcmp memcpy memmove memset bcmp __mem* strcat strchr strrchr strcmp strcpy \
    strdup strlen strnlen strncmp strncpy strcasecmp strncasecmp strspn strcspn strtol strtoul malloc calloc realloc \
    free posix_memalign aligned_alloc _Znw* _Zna* _Zdl* _Zda* sin cos tan asin acos atan atan2 sinh cosh tanh exp exp2 \
    log log2 log10 pow sqrt cbrt hypot fmod floor ceil round erf erfc sinf cosf expf logf powf sincos rand random \
    drand48 tolower toupper __errno_location __ctype_* pthread_self pthread_getspecific pthread_mutex_unlock \
    clock_gettime gettimeofday";

/// These take all their arguments in registers, and do not look at who called them.
const CALLABLE: &str = "strstr strtod qsort qsort_r bsearch pthread_mutex_* pthread_cond_* pthread_rwlock_* \
    pthread_barrier_wait pthread_join pthread_once sem_wait sem_post sem_timedwait sleep usleep nanosleep \
    clock_nanosleep pause sched_yield wait waitpid system poll select epoll_wait accept connect recv recvfrom recvmsg \
    send sendto sendmsg close read readv pread pread64 write writev pwrite pwrite64 fsync fdatasync munmap fopen \
    fclose fflush fread fwrite fgets fputs fputc putc puts putchar GOMP_barrier GOMP_loop_end* GOMP_parallel \
    GOMP_critical_* GOMP_sections_end* GOMP_taskwait __kmpc_barrier MPI_Barrier MPI_Wait* MPI_Send MPI_Ssend \
    MPI_Bcast MPI_Allreduce MPI_Finalize MPI_Init fftw_execute* fftwf_execute*";

fn matches(pattern: &str, symbol: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == symbol, |start| symbol.starts_with(start))
}

/// The lists, split once for the many names of a module.
pub struct Knowledge(Vec<(&'static str, Traits)>);

impl Knowledge {
    pub fn new() -> Self {
        let lists = [
            (FRAMELESS, Traits::FRAMELESS),
            (SWITCHES_STACK, Traits::SWITCHES_STACK),
            (ENDS_PROCESS, Traits::ENDS_PROCESS),
            (STARTS_THREAD, Traits::STARTS_THREAD),
            (THROWS, Traits::THROWS),
            (SIMPLE, Traits::SIMPLE),
            (LOCKS, Traits::LOCKS),
            (COMMUNICATION, Traits::WAITS),
            (WAITS, Traits::WAITS),
            (BUFFERS, Traits::BUFFERS | Traits::WAITS),
            (DROPS_RIGHTS, Traits::DROPS_RIGHTS | Traits::WAITS),
            ("seccomp_load", Traits::SECCOMP_LOAD | Traits::WAITS),
            ("prctl", Traits::PRCTL | Traits::WAITS),
            ("syscall", Traits::SYSCALL),
            ("_dl_allocate_tls", Traits::PREPARES_THREAD | Traits::WAITS),
            ("clone __clone", Traits::CLONE | Traits::WAITS),
            ("dlopen", Traits::DLOPEN | Traits::WAITS),
            ("dlmopen", Traits::DLMOPEN | Traits::WAITS),
            ("monstartup __monstartup", Traits::MONSTARTUP),
        ];
        Self(lists.iter().flat_map(|&(list, traits)| list.split(' ').map(move |pattern| (pattern, traits))).collect())
    }

    pub fn traits(&self, symbol: &str) -> Traits {
        let matching = self
            .0
            .iter()
            .filter(|(pattern, _)| pattern.as_bytes().first() == symbol.as_bytes().first() && matches(pattern, symbol));
        matching.fold(Traits::default(), |all, &(_, traits)| all | traits)
    }
}

/// Whether a jump to the import can become a call.
pub fn is_callable(symbol: &str) -> bool {
    SIMPLE.split(' ').chain(CALLABLE.split(' ')).any(|pattern| matches(pattern, symbol))
}

/// Whether a function that makes the system call `clone` is the C library's, which shares no thread's state unasked.
pub fn is_known_to_clone(soname: Option<&str>, symbol: &str) -> bool {
    let name = symbol.trim_start_matches('_').trim_start_matches("libc_");
    soname == Some("libc.so.6") || ["clone", "clone3", "fork", "Fork", "vfork"].contains(&name)
}
