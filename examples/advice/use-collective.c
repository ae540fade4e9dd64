// In each step rank 0 hands a table of coefficients to every other rank, and all agree on the next step's size.
// -DADVISED broadcasts the table.
#include <mpi.h>
#include <stdio.h>

enum { STEPS = 8000, COEFFICIENTS = 2048 };
static double table[COEFFICIENTS];

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double began = MPI_Wtime(), size = 1;

    for (int step = 0; step < STEPS; step++) {
        if (rank == 0) table[step % COEFFICIENTS] = size;
#ifdef ADVISED
        MPI_Bcast(table, COEFFICIENTS, MPI_DOUBLE, 0, MPI_COMM_WORLD);
#else
        if (rank == 0)
            for (int peer = 1; peer < ranks; peer++) MPI_Send(table, COEFFICIENTS, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(table, COEFFICIENTS, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
#endif
        double proposal = table[step % COEFFICIENTS] + rank;
        MPI_Allreduce(&proposal, &size, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }

    if (rank == 0) printf("{\"result\": %.17g, \"seconds\": %.4f}\n", size, MPI_Wtime() - began);
    return MPI_Finalize();
}
