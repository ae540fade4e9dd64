// The energy of charges on a helix, summed over all pairs. docs/tutorial.md finds out why two ranks gain so little.
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { CHARGES = 6000, STEPS = 40 };
static double x[CHARGES], y[CHARGES], z[CHARGES];

__attribute__((noinline)) void move(int step) {
    for (int i = 0; i < CHARGES; i++) x[i] = cos(i + 0.01 * step), y[i] = sin(i), z[i] = 0.1 * i;
}

__attribute__((noinline)) double own_energy(int rank, int ranks) {
    double energy = 0;
#ifdef DEAL_ROWS
    for (int i = rank; i < CHARGES; i += ranks)
#else
    for (int i = rank * CHARGES / ranks; i < (rank + 1) * CHARGES / ranks; i++)
#endif
        for (int j = 0; j < i; j++) {
            double dx = x[i] - x[j], dy = y[i] - y[j], dz = z[i] - z[j];
            energy += 1 / sqrt(dx * dx + dy * dy + dz * dz);
        }
    return energy;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double total = 0;
    for (int step = 0; step < STEPS; step++) {
        move(step);
        double own = own_energy(rank, ranks);
        MPI_Allreduce(&own, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0) printf("energy %.1f\n", total);
    return MPI_Finalize();
}
