//! The MPI library that the program has loaded: its constants, and the local questions that recording asks it.

use super::super::ask;
use crate::image::gates::loader::Symbols;

/// The value of any of MPI's opaque objects.
pub type Handle = usize;

/// Room for any library's `MPI_Status`.
pub type Status = [u64; 4];

/// What `mpi.h` would have said.
#[derive(Clone, Copy)]
pub struct Abi {
    pub handle_bytes: usize,
    pub world: Handle,
    pub no_communicator: Handle,
    byte: Handle,
    pub proc_null: i32,
    pub root: i32,
    pub status_ignore: usize,
    pub in_place: usize,
    pub status_bytes: usize,
    /// The offset of the source in a status. The tag and the error follow it.
    source_offset: usize,
    pub error_in_status: i32,
    /// MPICH leaves the status of `MPI_Isendrecv` unfilled, under its own ABI and under the standard one.
    pub has_exchange_status: bool,
    thread_multiple: i32,
    /// What `MPI_Topo_test` says of a Cartesian topology and of a graph.
    topologies: [i32; 2],
}

/// The ABI of MPI 5.0.
const STANDARD: Abi = Abi {
    handle_bytes: 8,
    world: 0x101,
    no_communicator: 0x100,
    byte: 0x247,
    proc_null: -3,
    root: -4,
    status_ignore: 0,
    in_place: 1,
    status_bytes: 32,
    source_offset: 0,
    error_in_status: 19,
    has_exchange_status: false,
    thread_multiple: 4096,
    topologies: [211, 212],
};

/// Its predefined handles are the addresses of variables.
const OPEN_MPI: Abi = Abi {
    proc_null: -2,
    status_bytes: 24,
    error_in_status: 18,
    has_exchange_status: true,
    thread_multiple: 3,
    topologies: [1, 2],
    ..STANDARD
};

/// Shared by Intel MPI, Cray MPICH and MVAPICH.
const MPICH: Abi = Abi {
    handle_bytes: 4,
    world: 0x4400_0000,
    no_communicator: 0x0400_0000,
    byte: 0x4c00_010d,
    proc_null: -1,
    root: -3,
    status_ignore: 1,
    in_place: usize::MAX,
    status_bytes: 20,
    source_offset: 8,
    error_in_status: 17,
    has_exchange_status: false,
    thread_multiple: 3,
    topologies: [2, 1],
};

macro_rules! questions {
    ($($question:ident = $symbol:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Question { $($question,)* }
        const SYMBOLS: &[&str] = &[$($symbol,)*];
    };
}

questions! {
    Initialized = "PMPI_Initialized",
    Finalized = "PMPI_Finalized",
    ThreadLevel = "PMPI_Query_thread",
    Rank = "PMPI_Comm_rank",
    Size = "PMPI_Comm_size",
    RemoteSize = "PMPI_Comm_remote_size",
    IsInter = "PMPI_Comm_test_inter",
    Group = "PMPI_Comm_group",
    RemoteGroup = "PMPI_Comm_remote_group",
    WindowGroup = "PMPI_Win_get_group",
    Translate = "PMPI_Group_translate_ranks",
    FreeGroup = "PMPI_Group_free",
    TypeSize = "PMPI_Type_size_x",
    Extent = "PMPI_Type_get_extent_x",
    TrueExtent = "PMPI_Type_get_true_extent_x",
    Elements = "PMPI_Get_elements_x",
    Unpack = "PMPI_Unpack",
    Cancelled = "PMPI_Test_cancelled",
    Topology = "PMPI_Topo_test",
    Dimensions = "PMPI_Cartdim_get",
    Shift = "PMPI_Cart_shift",
    GraphNeighbours = "PMPI_Graph_neighbors_count",
    DistributedNeighbours = "PMPI_Dist_graph_neighbors_count",
}

/// Its methods take only handles that the library has just accepted from the program, or has given out.
pub struct Library {
    pub abi: Abi,
    /// Open MPI's `MPI_STATUS_IGNORE` and `MPI_STATUSES_IGNORE` in Fortran, which its bindings do not all pass on.
    pub fortran_status_ignore: [Option<usize>; 2],
    functions: [usize; SYMBOLS.len()],
}

impl Library {
    /// Symbols are looked up as the loader does, because a program has its own copies of Open MPI's variables.
    pub fn recognise(objects: impl Iterator<Item = Symbols> + Clone) -> Option<Self> {
        let find = |name: &str| objects.clone().find_map(|object| object.find(name));
        let abi = if objects.clone().any(|library| library.object.file_name().starts_with(b"libmpi_abi.")) {
            STANDARD
        } else if let Some(world) = find("ompi_mpi_comm_world") {
            Abi { world, no_communicator: find("ompi_mpi_comm_null")?, byte: find("ompi_mpi_byte")?, ..OPEN_MPI }
        } else {
            // `MPI_DUP_FN` stands for this function, which makes it part of that ABI.
            find("MPIR_Dup_fn").map(|_| MPICH)?
        };
        let mut functions = [0; SYMBOLS.len()];
        for (function, symbol) in functions.iter_mut().zip(SYMBOLS) {
            *function = find(symbol)?;
        }
        let fortran_status_ignore = ["mpi_fortran_status_ignore_", "mpi_fortran_statuses_ignore_"].map(find);
        Some(Self { abi, fortran_status_ignore, functions })
    }

    fn call<const N: usize>(&self, question: Question, arguments: [usize; N]) {
        // SAFETY: Each caller passes what the standard says that the function takes.
        unsafe { ask(self.functions[question as usize], arguments) };
    }

    /// Asks a question whose one answer is an integer or a handle. Those of 32 bits come back without their sign.
    pub fn about(&self, question: Question, subject: usize) -> usize {
        let mut answer = 0;
        self.call(question, [subject, &raw mut answer as usize]);
        answer
    }

    fn about_itself(&self, question: Question) -> i32 {
        let mut answer = 0;
        self.call(question, [&raw mut answer as usize]);
        answer
    }

    /// Whether `MPI_COMM_WORLD` may be used. A session communicates before `MPI_Init` and after `MPI_Finalize` too.
    pub fn has_world(&self) -> bool {
        self.about_itself(Question::Initialized) != 0 && self.about_itself(Question::Finalized) == 0
    }

    /// A program with only sessions cannot be asked.
    pub fn has_one_caller_at_a_time(&self) -> bool {
        self.has_world() && self.about_itself(Question::ThreadLevel) < self.abi.thread_multiple
    }

    /// An argument's upper half is undefined where a handle is an `int`.
    pub fn handle(&self, argument: usize) -> Handle {
        if self.abi.handle_bytes == 4 { argument as u32 as usize } else { argument }
    }

    /// # Safety
    /// `array` must hold more than `index` handles.
    pub unsafe fn handle_at(&self, array: usize, index: usize) -> Handle {
        // SAFETY: Passed on to the caller.
        unsafe {
            if self.abi.handle_bytes == 4 {
                *(array as *const u32).add(index) as usize
            } else {
                *(array as *const usize).add(index)
            }
        }
    }

    /// Some libraries accept a null type with a count of 0, but would not give its size.
    pub fn bytes(&self, count: u64, datatype: Handle) -> u64 {
        if count == 0 { 0 } else { count * self.about(Question::TypeSize, datatype) as u64 }
    }

    /// The lower bound and the extent of a type, or its true ones.
    pub fn bounds(&self, question: Question, datatype: Handle) -> [isize; 2] {
        let (mut lower, mut extent) = (0, 0);
        self.call(question, [datatype, &raw mut lower as usize, &raw mut extent as usize]);
        [lower, extent]
    }

    /// # Safety
    /// The message must hold that many elements, and there must be room for them at `address`.
    pub unsafe fn unpack(&self, message: &[u8], address: usize, count: usize, datatype: Handle) {
        type Unpack = extern "C" fn(*const u8, i32, &mut i32, usize, i32, Handle, Handle);
        // SAFETY: That is what the standard says that it takes.
        let unpack: Unpack = unsafe { core::mem::transmute(self.functions[Question::Unpack as usize]) };
        unpack(message.as_ptr(), message.len() as i32, &mut 0, address, count as i32, datatype, self.abi.world);
    }

    /// The group whose ranks a communicator's messages name. It is to be freed.
    pub fn peers(&self, communicator: Handle) -> Handle {
        let is_inter = self.about(Question::IsInter, communicator) != 0;
        self.about(if is_inter { Question::RemoteGroup } else { Question::Group }, communicator)
    }

    pub fn free_group(&self, mut group: Handle) {
        self.call(Question::FreeGroup, [&raw mut group as usize]);
    }

    /// `None` for a process that is not in `MPI_COMM_WORLD`.
    pub fn world_rank(&self, group: Handle, rank: i32) -> Option<u32> {
        let (world, mut translated) = (self.about(Question::Group, self.abi.world), -1i32);
        self.call(Question::Translate, [group, 1, &raw const rank as usize, world, &raw mut translated as usize]);
        self.free_group(world);
        translated.try_into().ok()
    }

    /// The parts of its buffer that a neighbourhood collective sends: none beyond the edge of a grid.
    pub fn neighbours(&self, communicator: Handle) -> impl Iterator<Item = usize> {
        let (topology, mut degree, mut unused) = (self.about(Question::Topology, communicator) as i32, 0, 0usize);
        let (out, unused) = (&raw mut degree as usize, &raw mut unused as usize);
        let [is_grid, is_graph] = self.abi.topologies.map(|known| known == topology);
        if is_grid {
            degree = 2 * self.about(Question::Dimensions, communicator);
        } else if is_graph {
            self.call(Question::GraphNeighbours, [communicator, self.about(Question::Rank, communicator), out]);
        } else {
            self.call(Question::DistributedNeighbours, [communicator, unused, out, unused]);
        }
        (0..degree).filter(move |part| !is_grid || self.shift(communicator, part / 2)[part % 2] != self.abi.proc_null)
    }

    /// The ranks before and after this one, in a dimension of a grid.
    fn shift(&self, communicator: Handle, dimension: usize) -> [i32; 2] {
        let (mut before, mut after) = (0, 0);
        self.call(Question::Shift, [communicator, dimension, 1, &raw mut before as usize, &raw mut after as usize]);
        [before, after]
    }

    /// # Safety
    /// The library must have filled in a status there, in a call that returned `MPI_ERR_IN_STATUS`.
    pub unsafe fn has_failed(&self, status: usize) -> bool {
        // SAFETY: Passed on to the caller.
        let [_, _, error] = unsafe { *((status + self.abi.source_offset) as *const [i32; 3]) };
        error != 0
    }

    /// The source, the tag and the bytes of a message that has been received.
    ///
    /// # Safety
    /// The library must have filled in a status there.
    pub unsafe fn received(&self, status: usize) -> (i32, i32, u64) {
        let mut bytes = 0;
        self.call(Question::Elements, [status, self.abi.byte, &raw mut bytes as usize]);
        // SAFETY: Passed on to the caller.
        let [source, tag] = unsafe { *((status + self.abi.source_offset) as *const [i32; 2]) };
        (source, tag, bytes)
    }
}
