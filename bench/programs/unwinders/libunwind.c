/* Unwinds a sample with libunwind's remote interface, as perf does, with its cache turned on. */

#include "unwinders.h"
#include <elf.h>
#include <err.h>
#include <libunwind.h>
#include <string.h>

/* libunwind exports this for its own ptrace and core readers, but declares it in no header. */
extern int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t *,
                                              unw_proc_info_t *, int, void *);

/* Room for every address in the samples. */
enum { CACHE_SIZE = 8192 };

static const struct process *process;
static unw_addr_space_t space;

static const Elf64_Phdr *segments_of(const struct module *module, int *count) {
    const Elf64_Ehdr *header = (const void *)module->file;
    *count = header->e_phnum;
    return (const void *)(module->file + header->e_phoff);
}

static int find_proc_info(unw_addr_space_t unused, unw_word_t ip, unw_proc_info_t *info,
                          int need_unwind_info, void *sample) {
    for (size_t i = 0; i < process->module_count; i++) {
        const struct module *module = &process->modules[i];
        if (ip < module->start || ip >= module->end)
            continue;
        int count;
        for (const Elf64_Phdr *segment = segments_of(module, &count); count--; segment++) {
            if (segment->p_type != PT_GNU_EH_FRAME)
                continue;
            /* Linkers write a header of three 32-bit words, of which the last counts the entries. */
            const uint32_t *header = (const void *)(module->file + segment->p_offset);
            unw_word_t address = module->bias + segment->p_vaddr;
            unw_dyn_info_t table = {
                .start_ip = module->start, .end_ip = module->end, .format = UNW_INFO_FORMAT_REMOTE_TABLE,
                .u.rti = {.segbase = address, .table_data = address + 12, .table_len = header[2]}};
            return UNW_OBJ(dwarf_search_unwind_table)(space, ip, &table, info, need_unwind_info, sample);
        }
    }
    return -UNW_ENOINFO;
}

static int access_mem(unw_addr_space_t unused, unw_word_t address, unw_word_t *word, int write,
                      void *sample) {
    if (read_stack(sample, address, word))
        return 0;
    for (size_t i = 0; i < process->module_count; i++) {
        const struct module *module = &process->modules[i];
        int count;
        for (const Elf64_Phdr *segment = segments_of(module, &count); count--; segment++) {
            uint64_t offset = address - module->bias - segment->p_vaddr;
            if (segment->p_type == PT_LOAD && offset < segment->p_filesz) {
                memcpy(word, module->file + segment->p_offset + offset, sizeof *word);
                return 0;
            }
        }
    }
    return -UNW_EINVAL;
}

static int access_reg(unw_addr_space_t unused, unw_regnum_t number, unw_word_t *word, int write,
                      void *sample) {
    if (number < 0 || number >= DWARF_REGISTER_COUNT)
        return -UNW_EBADREG;
    *word = dwarf_register(sample, number);
    return 0;
}

static void put_unwind_info(unw_addr_space_t unused, unw_proc_info_t *info, void *sample) {}

static int get_dyn_info_list_addr(unw_addr_space_t unused, unw_word_t *address, void *sample) {
    return -UNW_ENOINFO;
}

void start_libunwind(const struct process *sampled) {
    unw_accessors_t accessors = {
        .find_proc_info = find_proc_info, .put_unwind_info = put_unwind_info, .access_mem = access_mem,
        .get_dyn_info_list_addr = get_dyn_info_list_addr, .access_reg = access_reg};
    process = sampled;
    space = unw_create_addr_space(&accessors, 0);
    if (!space || unw_set_caching_policy(space, UNW_CACHE_GLOBAL) || unw_set_cache_size(space, CACHE_SIZE, 0))
        errx(1, "cannot start libunwind");
}

size_t unwind_by_libunwind(const struct sample *sample) {
    unw_cursor_t cursor;
    size_t count = 0;
    if (unw_init_remote(&cursor, space, (void *)sample))
        return 0;
    do {
        unw_word_t address;
        count += unw_get_reg(&cursor, UNW_REG_IP, &address) == 0;
    } while (unw_step(&cursor) > 0);
    return count;
}
