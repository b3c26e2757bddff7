/* Calls each part of the C library and checks the answers. It runs in the folder `examples`. */

#include <assert.h>
#include <endian.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <xunwind.h>

static const xunwind_options s390x = {
    .type_size = sizeof s390x, .symfs = "s390x/sysroot", .flags = XUNWIND_SOURCE_LINES};

static bool is(const char *text, const char *expected) {
    return text && !strcmp(text, expected);
}

static const xunwind_frame *frame_named(const xunwind_stack *stack, const char *name) {
    for (size_t i = 0; i < stack->frame_count; i++)
        if (is(stack->frames[i].location->function.name, name))
            return &stack->frames[i];
    return NULL;
}

static void expect(bool holds) {
    if (!holds)
        fprintf(stderr, "the last error: %s\n", xunwind_error_message());
    assert(holds);
}

static void expect_error(const void *result, xunwind_error code, const char *words) {
    expect(!result && xunwind_error_code() == code && strstr(xunwind_error_message(), words));
}

static void errors_have_a_code_and_a_message(void) {
    expect(xunwind_error_code() == XUNWIND_OK);
    expect_error(xunwind_recording_open("absent.data", NULL), XUNWIND_ERROR_NOT_FOUND, "absent.data");
    expect_error(xunwind_core_threads(NULL, NULL), XUNWIND_ERROR_INVALID_INPUT, "path is NULL");
    expect_error(xunwind_core_threads("s390x/perf.data", NULL), XUNWIND_ERROR_INVALID_DATA, "perf.data");
    expect_error(xunwind_process_threads(getpid(), NULL), XUNWIND_ERROR_INVALID_INPUT, "itself");
    expect_error(xunwind_unwind(NULL, NULL), XUNWIND_ERROR_INVALID_INPUT, "is NULL");
    xunwind_options options = {.type_size = sizeof options, .flags = XUNWIND_BUILT_IN_PLUGINS};
    expect_error(xunwind_unwinder_new("csky", false, &options), XUNWIND_ERROR_PLUGIN_MISSING,
                 "Cargo feature `csky`");
    xunwind_threads_free(NULL);
    xunwind_unwinder_free(NULL);
}

static void structures_may_grow(void) {
    struct { xunwind_options known; size_t newer; } options = {{0}, 0};
    expect_error(xunwind_symbolizer_new(&options.known), XUNWIND_ERROR_INVALID_INPUT, "type_size");
    options.known.type_size = sizeof options;
    xunwind_symbolizer *symbolizer = xunwind_symbolizer_new(&options.known);
    expect(symbolizer);
    xunwind_symbolizer_free(symbolizer);
    options.newer = 1;
    expect_error(xunwind_symbolizer_new(&options.known), XUNWIND_ERROR_INVALID_INPUT, "this version");
}

static void a_recording_has_named_stacks(void) {
    xunwind_recording *recording = xunwind_recording_open("s390x/perf.data", &s390x);
    const xunwind_sample *sample;
    size_t in_main = 0;
    while (xunwind_recording_next(recording, &sample) && sample) {
        const xunwind_frame *frame = frame_named(&sample->stack, "main");
        expect(is(sample->stack.stop.name, "root") && is(sample->comm, "wordcount"));
        in_main += frame && frame->location->function.line > 0;
    }
    expect(in_main > 10 && *xunwind_recording_finish(recording) == NULL);
    xunwind_recording_free(recording);
}

static void a_perf_sample_is_named_now_or_later(void) {
    xunwind_unwinder *unwinder = xunwind_unwinder_new("s390x", true, &s390x);
    xunwind_mapping mapping = {
        .type_size = sizeof mapping, .path = "/usr/bin/wordcount", .start = 0x1000000, .end = 0x1001000};
    expect(xunwind_unwinder_map(unwinder, 1, &mapping));
    /* r14, r15 and the program counter, and the two callers' frames with their saved r14 and r15. */
    const uint64_t sp = 0x3ffffffe000, registers[] = {0x10002ec, sp, 0x10001f8};
    const uint64_t stack[64] = {[34] = htobe64(0x1000192), htobe64(sp + 0xa0),
                                [54] = htobe64(0x10007e6), htobe64(sp + 0x140)};
    xunwind_perf_sample sample = {.type_size = sizeof sample, .pid = 1, .flags = XUNWIND_SAMPLE_64_BIT,
                                  .mask = 0x20000c000, .registers = registers, .stack = stack,
                                  .stack_size = sizeof stack};
    expect((xunwind_unwinder_register_mask(unwinder, true, true) & sample.mask) == sample.mask);
    const xunwind_stack *named = xunwind_unwind(unwinder, &sample);
    expect(named->frame_count == 4 && !named->stop.is_incomplete);
    expect(frame_named(named, "main") == &named->frames[2] && is(named->frames[2].origin, "cfi"));

    const xunwind_addresses *unnamed = xunwind_unwind_addresses(unwinder, &sample);
    const xunwind_raw_frame *raw = xunwind_unwinder_raw_frame(unwinder, 2);
    expect(unnamed->count == 4 && unnamed->addresses[2] == 0x1000192);
    expect_error(xunwind_unwinder_raw_frame(unwinder, 4), XUNWIND_ERROR_INVALID_INPUT, "index 4");
    xunwind_symbolizer *symbolizer = xunwind_symbolizer_new(&s390x);
    xunwind_location *location =
        xunwind_symbolize(symbolizer, raw->module, raw->build_id, raw->build_id_size, raw->file_offset);
    xunwind_symbolizer_free(symbolizer);
    expect(location && is(location->function.name, "main"));
    xunwind_location_free(location);
    expect(!xunwind_unwind_addresses(unwinder, NULL));
    expect_error(xunwind_unwinder_raw_frame(unwinder, 0), XUNWIND_ERROR_INVALID_INPUT, "index 0");

    expect(xunwind_unwinder_unmap(unwinder, 1, mapping.start, mapping.end));
    expect(is(xunwind_unwind(unwinder, &sample)->stop.name, "not-mapped"));
    expect(xunwind_unwinder_forget(unwinder, 1) && *xunwind_unwinder_take_warnings(unwinder) == NULL);
    xunwind_unwinder_free(unwinder);
}

static xunwind_context_reader *reader;
static char copy[1 << 16];
static volatile size_t copy_size;

static void on_signal(int number, siginfo_t *details, void *context) {
    (void)number, (void)details;
    copy_size = xunwind_context_copy(reader, context, copy, sizeof copy);
}

static void a_handler_s_copy_is_unwound(void) {
    reader = xunwind_context_reader_new(NULL);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    sigaction(SIGPROF, &action, NULL);
    raise(SIGPROF);
    xunwind_context_reader_free(reader);
    xunwind_unwinder *unwinder = xunwind_unwinder_for_process(getpid(), NULL);
    expect(xunwind_unwinder_refresh(unwinder));
    const xunwind_stack *stack = xunwind_unwind_copy(unwinder, copy, copy_size);
    expect(stack && is(stack->stop.name, "root") && frame_named(stack, __func__));
    expect(is(xunwind_unwind_copy_addresses(unwinder, copy, copy_size)->stop.name, "root"));
    expect_error(xunwind_unwind_copy(unwinder, copy, 9), XUNWIND_ERROR_INVALID_DATA, "copy");
    xunwind_unwinder_free(unwinder);
}

static void a_core_has_its_threads(const char *path) {
    xunwind_threads *all = xunwind_core_threads(path, NULL);
    expect(all && all->thread_count == 1 && all->signal == SIGABRT);
    expect(strstr(all->signal_message, "SIGABRT") && frame_named(&all->threads[0].stack, "main"));
    xunwind_threads_free(all);
}

/* The argument is the core of a program that has aborted. */
int main(int count, char **arguments) {
    expect(count == 2);
    errors_have_a_code_and_a_message();
    structures_may_grow();
    a_recording_has_named_stacks();
    a_perf_sample_is_named_now_or_later();
    a_handler_s_copy_is_unwound();
    a_core_has_its_threads(arguments[1]);
    puts("ok");
}
