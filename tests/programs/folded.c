/* Two functions with the same code, which a linker may fold. */
#ifdef __clang__
#define KEPT __attribute__((noinline, visibility("hidden")))
#else
#define KEPT __attribute__((noipa, visibility("hidden")))
#endif
#define TWIN(name)                                                                                 \
    static inline __attribute__((always_inline)) int name##_core(int (*next)(void))                \
    {                                                                                              \
        return next() + 1;                                                                         \
    }                                                                                              \
    KEPT int name(int (*next)(void))                                                               \
    {                                                                                              \
        return name##_core(next);                                                                  \
    }

TWIN(probe_apple)
TWIN(probe_pear)

int probe_first(int (*next)(void))
{
    return probe_apple(next) + 2;
}

int probe_second(int (*next)(void))
{
    return probe_pear(next) + 3;
}
