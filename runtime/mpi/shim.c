/* MPI behind types that are the same for every implementation. The engine builds this with mpicc, and only under
 * mpirun. Each function gives MPI's error code, and none but the first and the last two waits. */
#include <mpi.h>
#include <stdint.h>
#include <string.h>

_Static_assert(sizeof(MPI_Request) <= sizeof(uint64_t), "the engine holds a request in 64 bits");
_Static_assert(MPI_MAX_ERROR_STRING <= 1024, "the engine has this much room for a message");
_Static_assert(MPI_SUCCESS == 0, "the engine takes 0 for success");

#define TRY(call) \
    do { \
        int error = (call); \
        if (error) return error; \
    } while (0)

typedef struct {
    int rank, size;
    int local_rank, local_size; /* among the ranks on this machine */
    int has_threads;
} kc_place;

int kc_mpi_join(kc_place *place) {
    int level;
    MPI_Comm machine;
    TRY(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level));
    place->has_threads = level == MPI_THREAD_MULTIPLE;
    TRY(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    TRY(MPI_Comm_rank(MPI_COMM_WORLD, &place->rank));
    TRY(MPI_Comm_size(MPI_COMM_WORLD, &place->size));
    TRY(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine));
    TRY(MPI_Comm_rank(machine, &place->local_rank));
    TRY(MPI_Comm_size(machine, &place->local_size));
    return MPI_Comm_free(&machine);
}

static int keep(int error, const MPI_Request *request, uint64_t *handle) {
    memcpy(handle, request, sizeof *request);
    return error;
}

int kc_mpi_send(const void *bytes, int count, int to, int tag, uint64_t *handle) {
    MPI_Request request = MPI_REQUEST_NULL;
    return keep(MPI_Isend(bytes, count, MPI_BYTE, to, tag, MPI_COMM_WORLD, &request), &request, handle);
}

int kc_mpi_receive(void *bytes, int count, int from, int tag, uint64_t *handle) {
    MPI_Request request = MPI_REQUEST_NULL;
    return keep(MPI_Irecv(bytes, count, MPI_BYTE, from, tag, MPI_COMM_WORLD, &request), &request, handle);
}

/* Each rank's part is in its place in `all` already. */
int kc_mpi_all_gather(void *all, const int *counts, const int *offsets, uint64_t *handle) {
    MPI_Request request = MPI_REQUEST_NULL;
    int error = MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, all, counts, offsets, MPI_BYTE, MPI_COMM_WORLD, &request);
    return keep(error, &request, handle);
}

int kc_mpi_test(uint64_t *handle, int *is_done) {
    MPI_Request request;
    memcpy(&request, handle, sizeof request);
    return keep(MPI_Test(&request, is_done, MPI_STATUS_IGNORE), &request, handle);
}

/* The size of the next message, or -1 if none has come. */
int kc_mpi_probe(int from, int tag, int *count) {
    MPI_Status status;
    int has_come;
    *count = -1;
    TRY(MPI_Iprobe(from, tag, MPI_COMM_WORLD, &has_come, &status));
    return has_come ? MPI_Get_count(&status, MPI_BYTE, count) : MPI_SUCCESS;
}

int kc_mpi_error_text(int error, char *text) {
    int length;
    return MPI_Error_string(error, text, &length);
}

int kc_mpi_leave(void) { return MPI_Finalize(); }

int kc_mpi_abort(int code) { return MPI_Abort(MPI_COMM_WORLD, code); }
