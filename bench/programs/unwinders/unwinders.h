/* The samples of one x86-64 process, and the unwinders that are timed on them. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The places of some registers in a sample that has all of perf's. */
enum { SAMPLE_SP = 7, SAMPLE_IP = 8, DWARF_REGISTER_COUNT = 17 };

struct module {
    uint64_t start, end, offset;
    const char *path;
    /* The whole file, and what is added to its addresses. */
    const unsigned char *file;
    uint64_t bias;
};

struct sample {
    const uint64_t *registers;
    const unsigned char *stack;
    size_t stack_size;
};

struct process {
    uint64_t mask;
    struct module *modules;
    size_t module_count;
    struct sample *samples;
    size_t sample_count;
};

uint64_t dwarf_register(const struct sample *sample, int number);
bool read_stack(const struct sample *sample, uint64_t address, uint64_t *word);

/* Each `unwind_by` function returns the number of frames. */
void start_libdw(const struct process *process);
size_t unwind_by_libdw(const struct sample *sample);
void start_libunwind(const struct process *process);
size_t unwind_by_libunwind(const struct sample *sample);
