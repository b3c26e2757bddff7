/* Times libxunwind, libdw and libunwind on the samples in a file that the benchmark has written.
   For each line of input, it prints the seconds per sample and the frames of each. */

#include "unwinders.h"
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <xunwind.h>

enum { PID = 1 };
static const double ROUND_SECONDS = 0.02;

static struct process process;
static xunwind_unwinder *unwinder;
static volatile uint64_t last_address;

uint64_t dwarf_register(const struct sample *sample, int number) {
    static const int places[DWARF_REGISTER_COUNT] = {
        0, 3, 2, 1, 4, 5, 6, SAMPLE_SP, 12, 13, 14, 15, 16, 17, 18, 19, SAMPLE_IP};
    return sample->registers[places[number]];
}

bool read_stack(const struct sample *sample, uint64_t address, uint64_t *word) {
    uint64_t offset = address - sample->registers[SAMPLE_SP];
    if (offset >= sample->stack_size || sample->stack_size - offset < sizeof *word)
        return false;
    memcpy(word, sample->stack + offset, sizeof *word);
    return true;
}

static const void *map_file(const char *path) {
    int file = open(path, O_RDONLY);
    void *bytes = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
    if (bytes == MAP_FAILED)
        err(1, "%s", path);
    close(file);
    return bytes;
}

static uint64_t bias_of(const struct module *module) {
    const Elf64_Ehdr *header = (const void *)module->file;
    const Elf64_Phdr *segment = (const void *)(module->file + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++, segment++)
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            return module->start - module->offset - (segment->p_vaddr - segment->p_offset);
    errx(1, "%s has no code", module->path);
}

/* Bytes follow their size, and are padded to whole words. */
static const void *take_bytes(const uint64_t **words, size_t *size) {
    const void *bytes = *words + 1;
    *size = **words;
    *words += 1 + (*size + 7) / 8;
    return bytes;
}

static void read_process(const uint64_t *words) {
    size_t size;
    process.mask = *words++;
    process.module_count = *words++;
    process.sample_count = *words++;
    process.modules = calloc(process.module_count, sizeof *process.modules);
    process.samples = calloc(process.sample_count, sizeof *process.samples);
    if (!process.modules || !process.samples)
        err(1, "calloc");
    for (size_t i = 0; i < process.module_count; i++) {
        struct module *module = &process.modules[i];
        module->start = *words++;
        module->end = *words++;
        module->offset = *words++;
        module->path = take_bytes(&words, &size);
        module->file = map_file(module->path);
        module->bias = bias_of(module);
    }
    for (size_t i = 0; i < process.sample_count; i++) {
        struct sample *sample = &process.samples[i];
        sample->registers = take_bytes(&words, &size);
        sample->stack = take_bytes(&words, &sample->stack_size);
    }
}

static void start_xunwind(void) {
    xunwind_options options = {.type_size = sizeof options, .flags = XUNWIND_BUILT_IN_PLUGINS};
    unwinder = xunwind_unwinder_new("x86_64", false, &options);
    for (size_t i = 0; i < process.module_count; i++) {
        const struct module *module = &process.modules[i];
        xunwind_mapping mapping = {.type_size = sizeof mapping, .path = module->path,
                                   .start = module->start, .end = module->end, .offset = module->offset};
        if (!unwinder || !xunwind_unwinder_map(unwinder, PID, &mapping))
            errx(1, "%s", xunwind_error_message());
    }
}

static xunwind_perf_sample perf_sample(const struct sample *sample) {
    return (xunwind_perf_sample){.type_size = sizeof(xunwind_perf_sample), .pid = PID,
                                 .flags = XUNWIND_SAMPLE_64_BIT, .mask = process.mask,
                                 .registers = sample->registers, .stack = sample->stack,
                                 .stack_size = sample->stack_size};
}

static size_t unwind_to_addresses(const struct sample *sample) {
    xunwind_perf_sample given = perf_sample(sample);
    const xunwind_addresses *stack = xunwind_unwind_addresses(unwinder, &given);
    for (size_t i = 0; i < stack->count; i++)
        last_address = stack->addresses[i];
    return stack->count;
}

static size_t unwind_to_names(const struct sample *sample) {
    xunwind_perf_sample given = perf_sample(sample);
    return xunwind_unwind(unwinder, &given)->frame_count;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static size_t unwind_all(size_t (*unwind)(const struct sample *)) {
    size_t frames = 0;
    for (size_t i = 0; i < process.sample_count; i++)
        frames += unwind(&process.samples[i]);
    return frames;
}

/* The first pass warms the caches, and is not timed. */
static void print_time(size_t (*unwind)(const struct sample *)) {
    size_t frames = unwind_all(unwind), calls = 0;
    double start = now();
    do {
        unwind_all(unwind);
        calls += process.sample_count;
    } while (now() - start < ROUND_SECONDS);
    printf("%g %zu ", (now() - start) / calls, frames);
}

int main(int count, char **arguments) {
    if (count != 2)
        errx(2, "usage: unwinders SAMPLES");
    read_process(map_file(arguments[1]));
    start_xunwind();
    start_libdw(&process);
    start_libunwind(&process);
    setlinebuf(stdout);
    puts("ready");
    while (getchar() != EOF) {
        print_time(unwind_to_addresses);
        print_time(unwind_to_names);
        print_time(unwind_by_libdw);
        print_time(unwind_by_libunwind);
        puts("");
    }
}
