// Each rank gives its neighbour the edge values of many fields, one field at a time. -DADVISED sends them together.
#include <mpi.h>
#include <stdio.h>

#ifndef STEPS
#define STEPS 2000
#endif
enum { FIELDS = 64, CELLS = 200 };
static double cells[FIELDS][CELLS], edges[FIELDS], ghosts[FIELDS];

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    double began = MPI_Wtime();

    for (int step = 0; step < STEPS; step++) {
        for (int field = 0; field < FIELDS; field++) {
            double upwind = ghosts[field] + rank + field;
            for (int i = 0; i < CELLS; i++) upwind = cells[field][i] = (cells[field][i] + upwind) / 2;
            edges[field] = upwind;
        }
#ifdef ADVISED
        MPI_Sendrecv(edges, FIELDS, MPI_DOUBLE, right, 0, ghosts, FIELDS, MPI_DOUBLE, left, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
#else
        for (int field = 0; field < FIELDS; field++)
            MPI_Sendrecv(&edges[field], 1, MPI_DOUBLE, right, 0, &ghosts[field], 1, MPI_DOUBLE, left, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
#endif
    }

    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("{\"result\": %.17g, \"seconds\": %.4f}\n", cells[1][0], MPI_Wtime() - began);
    return MPI_Finalize();
}
