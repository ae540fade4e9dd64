use crate::{check, load};

/// A pasted declaration, the demangled name that it means, and an overload that it does not.
const CASES: [(&str, &str, &str); 10] = [
    ("bool G::has(const Point &) const", "G::has(geo::Point const&) const", "G::has(geo::Point const&)"),
    ("const P &G::top()", "G::top()", "G::top(int)"),
    ("G &G::G(const G &)", "G::G(G const&)", "G::G(G&&)"),
    ("void G::~G()", "G::~G()", "G::G()"),
    ("void solve(geo::Vector *)", "solve(geo::Vector*)", "solve(double*)"),
    ("void send(MPI_Comm, size_t &)", "send(ompi_communicator_t*, unsigned long&)", "send(int, unsigned long)"),
    ("void f(long unsigned int)", "f(unsigned long)", "f(long)"),
    (
        "std::ostream &operator<<(std::ostream &, const std::vector<int> &)",
        "operator<<(std::basic_ostream<char, std::char_traits<char> >&, std::vector<int, std::allocator<int> > const&)",
        "operator<<(std::ostream&, std::vector<long, std::allocator<long> > const&)",
    ),
    ("bool S<const P *>::less(const P *)", "S<P const*>::less(P const*)", "S<int>::less(P const*)"),
    ("M<A, B>::~M() [with I = long int; S = double]", "M<long, double>::~M()", "M<long, std::complex<double> >::~M()"),
];

#[test]
fn a_pasted_declaration_matches_its_function_and_no_overload_in_every_dialect() {
    for (pasted, meant, overload) in CASES {
        for start in ["exclude ", "SCOREP_REGION_NAMES_BEGIN EXCLUDE\n", "BEGIN_EXCLUDE_LIST\n"] {
            check(&load(&format!("{start}{pasted}")), &[&format!("_Z=>{overload}")], &[&format!("_Z=>{meant}")]);
        }
    }
}
