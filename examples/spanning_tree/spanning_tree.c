// The minimum spanning tree of a random graph whose edges are spread over OpenSHMEM's PEs.
//
// Each PE reduces its own edges to a forest with Kruskal's algorithm. Then, in rounds, half of the PEs that are
// left put their forests to the other half, who reduce them again. PE 0 ends with the tree.
#include <shmem.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#define PHASE __attribute__((noinline))

enum { VERTICES = 50000, EDGES = 1000000 };

typedef struct {
    uint32_t from, to, weight;
} Edge;

static uint32_t scramble(uint64_t number) {
    for (int round = 0; round < 3; round++) number = (number ^ number >> 29) * 6364136223846793005u + 1;
    return number >> 32;
}

// An edge depends only on its number, so the graph is the same for any number of PEs.
PHASE long generate(Edge *edges, int pe, int pes) {
    long count = 0;
    for (long number = pe; number < EDGES; number += pes)
        edges[count++] =
            (Edge){scramble(3 * number) % VERTICES, scramble(3 * number + 1) % VERTICES,
                   scramble(3 * number + 2) >> 12};
    return count;
}

static int by_weight(const void *one, const void *other) {
    return (int)((const Edge *)one)->weight - (int)((const Edge *)other)->weight;
}

static uint32_t find_root(uint32_t *parent, uint32_t vertex) {
    while (parent[vertex] != vertex) vertex = parent[vertex] = parent[parent[vertex]];
    return vertex;
}

// Moves the edges of the minimum spanning forest to the front, and returns their number.
PHASE long kruskal(Edge *edges, long count) {
    uint32_t *parent = malloc(VERTICES * sizeof *parent);
    for (uint32_t vertex = 0; vertex < VERTICES; vertex++) parent[vertex] = vertex;
    qsort(edges, count, sizeof *edges, by_weight);
    long kept = 0;
    for (long i = 0; i < count; i++) {
        uint32_t one = find_root(parent, edges[i].from), other = find_root(parent, edges[i].to);
        if (one != other) parent[one] = other, edges[kept++] = edges[i];
    }
    free(parent);
    return kept;
}

PHASE long merge_forests(Edge *edges, long count, int pe, int pes) {
    static long incoming_count;
    Edge *incoming = shmem_malloc(VERTICES * sizeof *incoming);
    for (int distance = 1; distance < pes; distance *= 2) {
        if (pe % (2 * distance) == distance) {
            shmem_putmem(incoming, edges, count * sizeof *edges, pe - distance);
            shmem_long_p(&incoming_count, count, pe - distance);
        }
        shmem_barrier_all();
        if (pe % (2 * distance) == 0 && pe + distance < pes) {
            for (long i = 0; i < incoming_count; i++) edges[count + i] = incoming[i];
            count = kruskal(edges, count + incoming_count);
        }
        shmem_barrier_all();
    }
    shmem_free(incoming);
    return count;
}

int main(void) {
    shmem_init();
    int pe = shmem_my_pe(), pes = shmem_n_pes();
    Edge *edges = malloc((EDGES / pes + 2 * VERTICES) * sizeof *edges);
    long count = merge_forests(edges, kruskal(edges, generate(edges, pe, pes)), pe, pes), weight = 0;
    for (long i = 0; i < count; i++) weight += edges[i].weight;
    if (pe == 0) printf("%ld edges, weight %ld\n", count, weight);
    free(edges);
    shmem_finalize();
}
