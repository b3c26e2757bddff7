/* A large section that the linker discards, beside a function that it keeps. gold leaves each
 * discarded function at its offset in that section, which may be an address of the kept one. */
static inline __attribute__((always_inline)) void probe_ghost(void)
{
    __asm__ volatile("nop; nop; nop; nop");
}

#define DISCARDED __attribute__((section(".text.dead"), visibility("hidden"), noipa, aligned(1)))
#define ONE(name) DISCARDED void name(void) { probe_ghost(); }
#define FOUR(name) ONE(name##a) ONE(name##b) ONE(name##c) ONE(name##d)
#define SIXTEEN(name) FOUR(name##a) FOUR(name##b) FOUR(name##c) FOUR(name##d)
#define MANY(name) SIXTEEN(name##a) SIXTEEN(name##b) SIXTEEN(name##c) SIXTEEN(name##d)
#define MORE(name) MANY(name##a) MANY(name##b) MANY(name##c) MANY(name##d)
MORE(dead_a)
MORE(dead_b)

static inline __attribute__((always_inline)) int probe_real(int (*next)(void))
{
    __asm__ volatile(".rept 32; nop; .endr");
    return next() + 1;
}

int probe_kept(int (*next)(void))
{
    return probe_real(next);
}
