//! The MPI calls that move data or change what a handle means, and what their arguments are.

use super::super::Action;
use crate::layout::trace::Operation;

/// What a call does with the arguments that it has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Sends if it has a destination. Receives if it has a source or a message: now, or by its request.
    Transfer,
    /// Makes a persistent request for the same.
    Prepare,
    /// Takes a message out of the queue, to be received later.
    Match,
    Start,
    /// Waits for or tests requests.
    Complete,
    /// Asks whether something has come, and leaves it there.
    Look,
    Cancel,
    FreeRequest,
    /// Makes a communicator. It has a [`Role::Communicator`] only if all members of that one make the call.
    MakeCommunicator,
    /// Frees a communicator or a window, whose handle may then be used for another.
    FreeGroup,
    Put,
    Get,
    Collective(Contribution),
    /// Makes a persistent request for a collective operation.
    PrepareCollective(Contribution),
}

/// Who contributes to a collective operation, and how many times its count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contribution {
    Nothing,
    Once,
    RootOnce,
    /// One part for each rank that it sends to.
    RootToEach,
    ToEach,
    /// One part for each rank of its own group, even on an intercommunicator.
    ForOwnGroup,
    ToNeighbours,
}

/// What an argument is, by its letter in [`CALLS`].
#[derive(Clone, Copy)]
pub enum Role {
    /// Of elements, or of requests.
    Count = b'n' as isize,
    /// An array with a count for each rank.
    Counts = b'v' as isize,
    Type = b't' as isize,
    Types = b'y' as isize,
    /// The send buffer, which may be `MPI_IN_PLACE`. The receive side's four then stand for the four above.
    Buffer = b'u' as isize,
    ReceiveCount = b'a' as isize,
    ReceiveCounts = b'x' as isize,
    ReceiveType = b'b' as isize,
    ReceiveTypes = b'z' as isize,
    Partitions = b'p' as isize,
    /// The destination, or the target of a one-sided call.
    Destination = b'd' as isize,
    Tag = b'g' as isize,
    Source = b'o' as isize,
    /// The tag that a receive asks for.
    SourceTag = b'h' as isize,
    Root = b'e' as isize,
    Communicator = b'c' as isize,
    /// Where the program keeps the communicator that is made or freed.
    CommunicatorVariable = b'j' as isize,
    Window = b'w' as isize,
    Message = b'm' as isize,
    Request = b'r' as isize,
    Status = b's' as isize,
    Flag = b'f' as isize,
    /// Of the request or requests that completed.
    Index = b'i' as isize,
    /// How many did.
    Completed = b'k' as isize,
}

/// Names, without `MPI_`, and a letter for each argument up to the last that matters.
/// A collective operation's row also stands for its nonblocking and persistent forms.
const CALLS: &[(&str, Kind, &str)] = {
    use Contribution::*;
    use Kind::*;
    &[
        ("Send Bsend Ssend Rsend", Transfer, "_ntdgc"),
        ("Isend Ibsend Issend Irsend", Transfer, "_ntdgcr"),
        ("Recv", Transfer, "_abohcs"),
        ("Irecv", Transfer, "_abohcr"),
        ("Sendrecv", Transfer, "_ntdg_abohcs"),
        ("Isendrecv", Transfer, "_ntdg_abohcr"),
        ("Sendrecv_replace", Transfer, "_ntdgohcs"),
        ("Isendrecv_replace", Transfer, "_ntdgohcr"),
        ("Mrecv", Transfer, "___ms"),
        ("Imrecv", Transfer, "___mr"),
        ("Mprobe", Match, "ohcm"),
        ("Improbe", Match, "ohcfm"),
        ("Send_init Bsend_init Ssend_init Rsend_init", Prepare, "_ntdgcr"),
        ("Recv_init", Prepare, "_abohcr"),
        ("Psend_init", Prepare, "_pntdgc_r"),
        ("Precv_init", Prepare, "____ohc_r"),
        ("Start", Start, "r"),
        ("Startall", Start, "nr"),
        ("Wait", Complete, "rs"),
        ("Test", Complete, "rfs"),
        ("Waitall", Complete, "nrs"),
        ("Testall", Complete, "nrfs"),
        ("Waitany", Complete, "nris"),
        ("Testany", Complete, "nrifs"),
        ("Waitsome Testsome", Complete, "nrkis"),
        ("Iprobe", Look, "___f"),
        ("Request_get_status Win_test", Look, "_f"),
        ("Cancel", Cancel, "r"),
        ("Request_free", FreeRequest, "r"),
        ("Comm_dup Comm_idup", MakeCommunicator, "cj"),
        ("Comm_dup_with_info Comm_idup_with_info Comm_create Cart_sub Intercomm_merge", MakeCommunicator, "c_j"),
        ("Comm_split", MakeCommunicator, "c__j"),
        ("Comm_split_type", MakeCommunicator, "c___j"),
        ("Cart_create Graph_create", MakeCommunicator, "c____j"),
        ("Dist_graph_create", MakeCommunicator, "c_______j"),
        ("Dist_graph_create_adjacent", MakeCommunicator, "c________j"),
        ("Comm_create_group", MakeCommunicator, "___j"),
        ("Comm_create_from_group", MakeCommunicator, "____j"),
        ("Intercomm_create", MakeCommunicator, "_____j"),
        ("Intercomm_create_from_groups", MakeCommunicator, "_______j"),
        ("Comm_free Comm_disconnect", FreeGroup, "j"),
        ("Win_free", FreeGroup, ""),
        ("Put Rput", Put, "_ntd___w"),
        ("Accumulate Raccumulate", Put, "_ntd____w"),
        ("Compare_and_swap", Put, "___td_w"),
        ("Get Rget", Get, "_ntd___w"),
        ("Get_accumulate Rget_accumulate", Get, "____ntd____w"),
        ("Fetch_and_op", Get, "__td__w"),
        ("Barrier", Collective(Nothing), "c"),
        ("Bcast", Collective(RootOnce), "_ntec"),
        ("Reduce", Collective(Once), "__nt_ec"),
        ("Allreduce Scan Exscan", Collective(Once), "__nt_c"),
        ("Gather", Collective(Once), "unt_abec"),
        ("Gatherv", Collective(Once), "unt_x_bec"),
        ("Allgather", Collective(Once), "unt_abc"),
        ("Allgatherv", Collective(Once), "unt_x_bc"),
        ("Scatter", Collective(RootToEach), "_nt_abec"),
        ("Scatterv", Collective(RootToEach), "_v_t_abec"),
        ("Alltoall", Collective(ToEach), "unt_abc"),
        ("Alltoallv", Collective(ToEach), "uv_t_x_bc"),
        ("Alltoallw", Collective(ToEach), "uv_y_x_zc"),
        ("Reduce_scatter", Collective(ForOwnGroup), "__vt_c"),
        ("Reduce_scatter_block", Collective(ForOwnGroup), "__nt_c"),
        ("Neighbor_allgather", Collective(Once), "_nt___c"),
        ("Neighbor_allgatherv", Collective(Once), "_nt____c"),
        ("Neighbor_alltoall", Collective(ToNeighbours), "_nt___c"),
        ("Neighbor_alltoallv", Collective(ToNeighbours), "_v_t____c"),
        ("Neighbor_alltoallw", Collective(ToNeighbours), "_v_y____c"),
    ]
};

/// A row of the table, ready for use.
#[derive(Clone, Copy)]
pub struct Signature {
    pub kind: Kind,
    pub operation: Option<Operation>,
    /// Counts of elements have 64 bits.
    pub large_counts: bool,
    /// It returns at once, and says whether it found anything.
    pub polls: bool,
    /// For each letter, the index of its argument plus one, or 0.
    places: [u8; 26],
}

impl Signature {
    pub fn place(&self, role: Role) -> Option<usize> {
        usize::from(self.places[role as usize - usize::from(b'a')]).checked_sub(1)
    }

    /// Whether one request stands for both a send and a receive.
    pub fn starts_exchange(&self) -> bool {
        [Role::Destination, Role::Source, Role::Request].iter().all(|&role| self.place(role).is_some())
    }

    /// `name` may be in lower case, as the Fortran bindings have it.
    fn of(name: &str, large_counts: bool) -> Option<Self> {
        let row = |name: &str| CALLS.iter().find(|row| row.0.split(' ').any(|known| known.eq_ignore_ascii_case(name)));
        let collective = |name| match row(name)? {
            &(_, Kind::Collective(contribution), letters) => Some((contribution, letters)),
            _ => None,
        };
        let nonblocking =
            || collective(name.strip_prefix(['I', 'i'])?).map(|(how, at)| (Kind::Collective(how), at, "r"));
        let persistent =
            || collective(name.strip_suffix("_init")?).map(|(how, at)| (Kind::PrepareCollective(how), at, "_r"));
        let (kind, letters, more) =
            row(name).map(|&(_, kind, letters)| (kind, letters, "")).or_else(nonblocking).or_else(persistent)?;
        let mut places = [0; 26];
        for (letter, place) in letters.bytes().chain(more.bytes()).zip(1..).filter(|&(letter, _)| letter != b'_') {
            places[usize::from(letter - b'a')] = place;
        }
        let blocking = name.strip_prefix(['I', 'i']).or(name.strip_suffix("_init")).unwrap_or(name);
        let operation = Operation::ALL.iter().copied().find(|it| it.name().eq_ignore_ascii_case(blocking));
        let is_test = name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("test"));
        Some(Self {
            kind,
            operation,
            polls: is_test || kind == Kind::Look,
            large_counts: large_counts || letters.contains('p'),
            places,
        })
    }
}

/// Every function of the C and Fortran bindings is timed. Of the `PMPI_` names, only those in the table need a gate.
pub fn action(name: &str) -> Option<Action> {
    let (prefix, rest) = name.split_once('_')?;
    // Libraries compare the addresses of predefined callbacks, and have aliases of their Fortran bindings.
    let is_callback = rest.contains("_fn");
    let is_c =
        rest.contains(|letter: char| letter.is_ascii_lowercase()) && !rest.ends_with("_f") && !rest.ends_with("_f08");
    let in_c = || {
        let large = rest.strip_suffix("_c");
        Signature::of(large.unwrap_or(rest), large.is_some()).map(Action::Mpi)
    };
    match prefix {
        _ if is_callback => None,
        "MPI" | "mpi" if is_local(rest) && (is_c || prefix == "mpi") => Some(Action::Local),
        "MPI" | "MPIX" if is_c => Some(in_c().unwrap_or(Action::Time)),
        "PMPI" | "PMPIX" if is_c => in_c(),
        "mpi" | "mpix" => {
            let stem = rest.split("_f08").next().unwrap_or(rest).trim_end_matches('_');
            Some(Signature::of(stem, false).map_or(Action::Time, |_| Action::Binding))
        }
        _ => None,
    }
}

fn is_local(name: &str) -> bool {
    let stem = name.split("_f08").next().unwrap_or(name).trim_end_matches('_');
    ["Wtime", "Wtick", "Comm_rank", "Comm_size"].iter().any(|local| local.eq_ignore_ascii_case(stem))
}
