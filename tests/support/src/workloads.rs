//! Real programs and their inputs, which are in `bench/workloads/`.

/// Lets MPI programs run as root, in a container, and without touching the network.
pub const LOCAL_MPI: &[(&str, &str)] = &[
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_ess_singleton_isolated", "1"),
    ("UCX_TLS", "self,sm"),
];

/// How much work to do.
#[derive(Clone, Copy)]
pub enum Size {
    /// Little enough for callgrind.
    Small,
    /// A few seconds.
    Full,
}

/// A deterministic job for an installed program.
pub struct Workload {
    /// What the benchmark calls it.
    pub name: &'static str,
    /// The program's path; a bare name is one of GCC's own programs.
    pub(crate) program: &'static str,
    /// The `--lib` pattern, where the code is in a library.
    pub(crate) libraries: Option<&'static str>,
    /// Whether it is an interpreter or the like, rather than a numerical code.
    pub call_dense: bool,
    pub(crate) environment: &'static [(&'static str, &'static str)],
    /// A shell command that finishes the inputs. Here and in the arguments, `{size}` stands for one of the sizes.
    pub(crate) preparation: Option<&'static str>,
    pub(crate) arguments: &'static [&'static str],
    /// In the order of [`Size`]. One that is a whole argument may be several words.
    pub(crate) sizes: [&'static str; 2],
    /// The file that holds the results, if they are not on standard output.
    pub(crate) results_file: Option<&'static str>,
    /// Part of the names of functions that format its timings, and so run more or less often.
    pub(crate) formats_timings: Option<&'static str>,
    /// Picks the lines that hold results, as opposed to timings.
    pub(crate) is_result: fn(&str) -> bool,
}

impl Workload {
    /// The workload with this name. Panics if there is none.
    pub fn named(name: &str) -> &'static Self {
        WORKLOADS.iter().find(|workload| workload.name == name).unwrap_or_else(|| panic!("no workload {name}"))
    }

    /// Python with no imports, whose work then does not depend on which modules a build has.
    pub const BARE_PYTHON: Self = Self {
        environment: &[("PYTHONHASHSEED", "0"), ("PYTHONDONTWRITEBYTECODE", "1")],
        arguments: &["-S", "-c", "print(sorted({str(n * n)[::-1]: [n] * 3 for n in range({size})}.items())[::100])"],
        ..Self::new("python3.11", "/usr/bin/python3.11", ["2000", "2000000"])
    };

    const fn new(name: &'static str, program: &'static str, sizes: [&'static str; 2]) -> Self {
        Self {
            name,
            program,
            libraries: None,
            call_dense: true,
            environment: &[],
            preparation: None,
            arguments: &[],
            sizes,
            results_file: None,
            formats_timings: None,
            is_result: |_| true,
        }
    }

    const fn lammps(name: &'static str, steps: [&'static str; 2], arguments: &'static [&'static str]) -> Self {
        Self {
            libraries: Some("liblammps*"),
            call_dense: false,
            environment: LOCAL_MPI,
            arguments,
            formats_timings: Some("fmt::"),
            // The rows of the thermodynamic table: a step and five quantities.
            is_result: |line| line.split_whitespace().map(|word| word.parse::<f64>().is_ok()).eq([true; 6]),
            ..Self::new(name, "/usr/bin/lmp", steps)
        }
    }
}

/// A broad load for the interpreter: those of its own tests that only compute.
const PYTHON_COMPUTING_TESTS: &str = "test test_difflib test_fractions test_dataclasses test_pprint test_configparser \
                                      test_ipaddress test_heapq test_deque test_set test_enum test_typing test_descr \
                                      test_dict test_long test_ordered_dict";

/// Every workload.
pub const WORKLOADS: &[Workload] = &[
    Workload::lammps("lmp-melt", ["2", "2000"], &["-in", "melt.lmp", "-var", "steps", "{size}"]),
    Workload::lammps("lmp-peptide", ["2", "300"], &["-in", "peptide.lmp", "-var", "steps", "{size}"]),
    Workload::lammps("lmp-tersoff", ["2", "900"], &["-in", "tersoff.lmp", "-var", "steps", "{size}"]),
    Workload {
        call_dense: false,
        environment: LOCAL_MPI,
        preparation: Some("sed -i '6s/^[0-9]*/{size}/' hpccinf.txt"),
        results_file: Some("hpccoutf.txt"),
        is_result: |line| ["Success=", "norm", "_Errors=", "PTRANS_residual="].iter().any(|key| line.contains(key)),
        ..Workload::new("hpcc", "/usr/bin/hpcc", ["100", "1900"])
    },
    Workload {
        libraries: Some("libgromacs*"),
        call_dense: false,
        preparation: Some(
            "gmx genconf -f /usr/share/gromacs/top/spc216.gro -nbox 2 2 2 -o water.gro && \
             gmx grompp -f water.mdp -c water.gro -p water.top -o water.tpr",
        ),
        arguments: &["mdrun", "-s", "water.tpr", "-nt", "1", "-pin", "off", "-reprod", "-nsteps", "{size}"],
        results_file: Some("confout.gro"),
        ..Workload::new("gromacs", "/usr/bin/gmx", ["2", "800"])
    },
    Workload {
        libraries: Some("libsqlite3*"),
        arguments: &["-bail", ":memory:", ".parameter set @orders {size}", ".read orders.sql"],
        ..Workload::new("sqlite3", "/usr/bin/sqlite3", ["500", "500000"])
    },
    Workload {
        environment: &[("PYTHONHASHSEED", "0"), ("PYTHONDONTWRITEBYTECODE", "1")],
        arguments: &["-m", "{size}"],
        is_result: |line| !line.contains("load avg") && !line.starts_with("Total duration"),
        ..Workload::new(
            "python3.11",
            "/usr/bin/python3.11",
            ["ast /usr/lib/python3.11/colorsys.py", PYTHON_COMPUTING_TESTS],
        )
    },
    // Formats the documentation of Perl's own modules.
    Workload {
        environment: &[("PERL_HASH_SEED", "0")],
        arguments: &["-MPod::Text", "-e", "Pod::Text->filter($_) for (glob '/usr/share/perl/5.*.*/{size}.pm') x 2"],
        ..Workload::new("perl", "/usr/bin/perl", ["strict", "{*,*/*,*/*/*}"])
    },
    Workload {
        arguments: &[
            "-quiet",
            "-imultiarch",
            "x86_64-linux-gnu",
            "-D_GNU_SOURCE",
            "-O2",
            "-frandom-seed=1",
            "{size}.cpp",
            "-o",
            "-",
        ],
        ..Workload::new("cc1plus", "cc1plus", ["sieve", "word_index"])
    },
];
