/* Unwinds a sample with libdw, through the callbacks that perf uses. */

#include "unwinders.h"
#include <elfutils/libdwfl.h>
#include <err.h>

enum { PID = 1 };

static Dwfl *dwfl;
static const struct sample *current;

static pid_t next_thread(Dwfl *unused, void *argument, void **thread) {
    if (*thread)
        return 0;
    *thread = &current;
    return PID;
}

static bool read_memory(Dwfl *unused, Dwarf_Addr address, Dwarf_Word *word, void *argument) {
    return read_stack(current, address, word);
}

static bool set_registers(Dwfl_Thread *thread, void *argument) {
    Dwarf_Word registers[DWARF_REGISTER_COUNT];
    for (int number = 0; number < DWARF_REGISTER_COUNT; number++)
        registers[number] = dwarf_register(current, number);
    return dwfl_thread_state_registers(thread, 0, DWARF_REGISTER_COUNT, registers);
}

void start_libdw(const struct process *process) {
    static const Dwfl_Callbacks files = {.find_debuginfo = dwfl_standard_find_debuginfo};
    static const Dwfl_Thread_Callbacks threads = {
        .next_thread = next_thread, .memory_read = read_memory, .set_initial_registers = set_registers};
    dwfl = dwfl_begin(&files);
    for (size_t i = 0; i < process->module_count; i++) {
        const struct module *module = &process->modules[i];
        if (!dwfl_report_elf(dwfl, module->path, module->path, -1, module->bias, true))
            errx(1, "%s: %s", module->path, dwfl_errmsg(-1));
    }
    if (dwfl_report_end(dwfl, NULL, NULL) || !dwfl_attach_state(dwfl, NULL, PID, &threads, NULL))
        errx(1, "%s", dwfl_errmsg(-1));
}

static int count_frame(Dwfl_Frame *frame, void *count) {
    Dwarf_Addr address;
    if (!dwfl_frame_pc(frame, &address, NULL))
        return DWARF_CB_ABORT;
    ++*(size_t *)count;
    return DWARF_CB_OK;
}

size_t unwind_by_libdw(const struct sample *sample) {
    size_t count = 0;
    current = sample;
    dwfl_getthread_frames(dwfl, PID, count_frame, &count);
    return count;
}
