/* Samples itself as the kernel would, so that tests need no perf: at each stop it prints its
 * mappings, its registers in perf's order, and its stack. Its arguments are libraries to go through. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

#ifndef ROOM
#define ROOM 64
#endif
#define KEPT __attribute__((noinline))
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")

static unsigned char *stack_top;

static void print_sample(int number, siginfo_t *info, void *context)
{
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        printf("map %s", line);
    fclose(maps);

    printf("registers");
#ifdef __x86_64__
    static const int order[] = {
        REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RSI, REG_RDI, REG_RBP, REG_RSP,
        REG_RIP, REG_EFL, -1,      -1,      -1,      -1,      -1,      -1,
        REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    };
    for (int slot = 0; slot < 24; slot++)
        printf(" %llx", order[slot] < 0 ? 0 : saved->gregs[order[slot]]);
    unsigned char *byte = (unsigned char *)saved->gregs[REG_RSP];
#else
    for (int slot = 0; slot < 31; slot++)
        printf(" %llx", saved->regs[slot]);
    printf(" %llx %llx", saved->sp, saved->pc);
    unsigned char *byte = (unsigned char *)saved->sp;
#endif
    printf("\nstack ");
    while (byte < stack_top)
        printf("%02x", *byte++);
    printf("\n");
}

static KEPT int probe_leaf(void)
{
    int result = raise(SIGUSR1);
    USE(result);
    return result;
}

static inline __attribute__((always_inline)) int probe_inlined(int (*next)(void))
{
    return next() + 1;
}

KEPT int probe_outer(void)
{
    char room[ROOM];
    USE(room);
    int (*volatile next)(void) = probe_leaf;
    return probe_inlined(next);
}

int main(int argc, char **argv)
{
    struct sigaction action = {.sa_sigaction = print_sample, .sa_flags = SA_SIGINFO};
    sigaction(SIGUSR1, &action, NULL);
    stack_top = (unsigned char *)argv;
    if (argc == 1)
        USE(probe_outer());
#ifndef STATIC
    for (int index = 1; index < argc; index += 2) {
        void *library = dlopen(argv[index], RTLD_NOW);
        int (*through)(int (*)(void)) = dlsym(library, argv[index + 1]);
        through(probe_outer);
        dlclose(library);
    }
#endif
    return 0;
}
