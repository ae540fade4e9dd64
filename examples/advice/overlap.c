// Heat in a rod, one piece for each rank. A source that moves from piece to piece makes the ranks take turns at
// being late. -DADVISED updates the interior, which needs no neighbour, while the edges are on their way.
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { STEPS = 200, CELLS = 100000 };
static double before[CELLS + 2], after[CELLS + 2];

static void add_source(int step) {
    for (int i = 1; i <= CELLS; i++) before[i] += 1e-3 * sin(i + step);
}

static void update(int first, int last) {
    for (int i = first; i <= last; i++) after[i] = (before[i - 1] + before[i + 1]) / 2 - 1e-3 * sin(i + before[i]);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    double began = MPI_Wtime();

    for (int step = 0; step < STEPS; step++) {
        if (step % ranks == rank) add_source(step);
#ifdef ADVISED
        MPI_Request requests[4];
        MPI_Irecv(&before[CELLS + 1], 1, MPI_DOUBLE, right, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(&before[0], 1, MPI_DOUBLE, left, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(&before[1], 1, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(&before[CELLS], 1, MPI_DOUBLE, right, 1, MPI_COMM_WORLD, &requests[3]);
        update(2, CELLS - 1);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
#else
        MPI_Sendrecv(&before[1], 1, MPI_DOUBLE, left, 0, &before[CELLS + 1], 1, MPI_DOUBLE, right, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        MPI_Sendrecv(&before[CELLS], 1, MPI_DOUBLE, right, 1, &before[0], 1, MPI_DOUBLE, left, 1, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        update(2, CELLS - 1);
#endif
        update(1, 1);
        update(CELLS, CELLS);
        for (int i = 1; i <= CELLS; i++) before[i] = after[i];
    }

    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("{\"result\": %.17g, \"seconds\": %.4f}\n", before[1], MPI_Wtime() - began);
    return MPI_Finalize();
}
