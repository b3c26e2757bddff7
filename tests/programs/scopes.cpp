// A library for probe.c, with inlined functions to which GCC gives no linkage name.
#define INLINED __attribute__((always_inline))

namespace {
struct Runner {
    INLINED static int run(int (*next)()) { return next() + 1; }
};
} // namespace

extern "C" int probe_scopes(int (*next)())
{
    auto first = [](int value) INLINED { return value * value; };
    auto second = [next]() INLINED { return Runner::run(next) + 1; };
    return first(second());
}
