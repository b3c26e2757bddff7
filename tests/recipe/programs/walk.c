/* One function for each kind of frame that a compiler makes. Every instruction is sampled. */

#include "system.h"
#include <stdarg.h>

int library_leaf(int x);
int library_apply(int (*function)(int), int x);
extern int library_data;

/* The recipe reads this to learn where the library was loaded. */
int *library_anchor = &library_data;

volatile int sink;

APART int tiny_leaf(int x) { return x + 1; }

APART int leaf_with_frame(int x) {
    volatile int cells[6];
    cells[x & 3] = x;
    return cells[x & 3];
}

APART int plain_frame(int x) { return tiny_leaf(x) + 3; }

APART int many_saves(int x) {
    int a = sink, b = sink, c = sink, d = sink, e = sink, f = sink, g = sink, h = sink, i = sink;
    x = plain_frame(x);
    return (((((x ^ a) + b) ^ c) + d) ^ e) + ((((x + f) ^ g) + h) ^ i);
}

APART int float_saves(int x) {
    static volatile double factor = 1.5;
    double before = factor;
    x = leaf_with_frame(x);
    factor = before + before;
    return x;
}

APART int touch(volatile char *bytes) { return tiny_leaf(bytes[0] = 1) + 1; }

APART int with_alloca(int x) {
    volatile char *bytes = __builtin_alloca((x & 15) + 24);
    return touch(bytes) + many_saves(x) + bytes[0];
}

APART int with_array_in_loop(int x) {
    for (int round = 1; round <= (sink & 1) + 1; round++) {
        volatile char bytes[round * 40];
        x += touch(bytes);
    }
    return plain_frame(x) + 1;
}

APART int over_aligned(int x) {
    volatile char bytes[40] __attribute__((aligned(128)));
    return touch(bytes) + x;
}

APART int over_aligned_with_alloca(int x) {
    volatile char bytes[40] __attribute__((aligned(64)));
    return touch(bytes) + touch(__builtin_alloca((x & 7) + 8));
}

/* These two are too big for the immediate operands of one machine or another. */
APART int big_frame(int x) {
    volatile char bytes[5000];
    return touch(bytes) + x;
}

APART int huge_frame(int x) {
    volatile char bytes[33000];
    return touch(bytes) + x;
}

APART int recursive(int depth) {
    if (depth > 0)
        sink = recursive(depth - 1);
    return sink + depth;
}

APART int tail_caller(int x) { return plain_frame(x + 2); }

APART int tail_caller_with_frame(int x) { return tail_caller(tiny_leaf(x) + x); }

int (*volatile chosen)(int) = leaf_with_frame;

APART int indirect_caller(int x) { return chosen(x) + 1; }

APART int indirect_tail_caller(int x) { return chosen(tiny_leaf(x)); }

APART int variadic(int count, ...) {
    va_list arguments;
    int total = 0;
    va_start(arguments, count);
    while (count--)
        total += va_arg(arguments, int);
    va_end(arguments);
    return tiny_leaf(total) + 1;
}

APART int many_arguments(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j) {
    return tiny_leaf(a + b + c + d + e + f + g + h + i) + j;
}

struct triple {
    int a, b, c;
};

APART struct triple returns_struct(int x) { return (struct triple){x, tiny_leaf(x), x}; }

APART int with_switch(int choice, int x) {
    switch (choice) {
    case 0: return x + 7;
    case 1: return tiny_leaf(x) ^ 5;
    case 2: return tiny_leaf(x + 3);
    case 3: sink = x; return 4;
    case 4: return plain_frame(x) - x;
    case 5: return x << 3;
    case 6: return leaf_with_frame(x) | 9;
    case 7: sink = -x; return 1;
    default: return 0;
    }
}

APART int shrink_wrapped(int x) {
    if (__builtin_expect(x == 0, 1))
        return 0;
    return tiny_leaf(x) + tiny_leaf(x + 1) + x;
}

APART __attribute__((cold)) int rarely_called(int x) { return tiny_leaf(x) + 2; }

APART int with_cold_part(int x) {
    int y = tiny_leaf(x);
    if (y > 0)
        y += rarely_called(y) + rarely_called(x);
    return y + x;
}

INLINE int inlined_inner(int x) { return tiny_leaf(x) ^ sink; }

INLINE int inlined_outer(int x) { return inlined_inner(x + 1) + sink; }

APART int with_inlined(int x) { return inlined_outer(x) + 1; }

#ifdef __hppa__
/* It calls millicode, and is a leaf all the same. */
APART int dividing_leaf(int x) { return 1000 / x; }
#endif

APART int library_tail_caller(int x) { return library_leaf(x + 1); }

/* The first call of each function goes through the PLT's header, if binding is lazy. */
APART int library_caller(int x) {
    return library_leaf(x) + library_apply(plain_frame, x) + library_tail_caller(x);
}

#ifdef SIGNALS
/* The recipe points a handler's return address at one of these. */
#define TRAMPOLINE(name, code)                                                                     \
    BEFORE_TRAMPOLINE "\n .globl " #name "_trampoline\n" #name "_trampoline: " code "\n .balign 16\n"
__asm__(".pushsection .text.trampolines, \"ax\"\n"
        TRAMPOLINE(own_plain, SIGRETURN) TRAMPOLINE(own_rt, RT_SIGRETURN)
        " .balign 4096, 0\n"
        TRAMPOLINE(vdso_plain, SIGRETURN) TRAMPOLINE(vdso_rt, RT_SIGRETURN)
        " .balign 4096, 0\n .popsection");
#ifdef __thumb__
__asm__(".thumb");
#endif

#if defined __mips__
enum { WITH_INFO = 8, SIGNAL_SET_SIZE = 16 };
#elif defined __alpha__
enum { WITH_INFO = 0x40, SIGNAL_SET_SIZE = 8 };
#elif defined __hppa__
enum { WITH_INFO = 0x10, SIGNAL_SET_SIZE = 8 };
#elif defined __sparc__
enum { WITH_INFO = 0x200, SIGNAL_SET_SIZE = 8 };
#else
enum { WITH_INFO = 4, SIGNAL_SET_SIZE = 8 };
#endif

APART void on_signal(int number) { sink = tiny_leaf(number); }

APART void handle(int number, int flags) {
    static struct {
#ifdef __mips__
        unsigned flags;
        void (*handler)(int);
#else
        void (*handler)(int);
        unsigned long flags;
#endif
        unsigned long rest[6];
    } action;
#ifdef __x86_64__
    flags |= 0x04000000; /* SA_RESTORER: this machine insists on one */
#endif
    action.handler = on_signal;
    action.flags = flags;
    system_call(RT_SIGACTION, number, (long)&action, SIGNAL_SET_SIZE);
}

/* The recipe sends signals 1 and 2 while this function is on the stack. */
APART int await_signals(int x) { return touch(__builtin_alloca((x & 7) + 8)) + 1; }
#endif

APART __attribute__((noreturn)) void finish(int x) {
    sink = tiny_leaf(x);
    leave();
}

/* Its call is its last instruction, so the return address lies outside it. */
APART __attribute__((noreturn)) void never_returns(int x) { finish(x + 1); }

APART void walk(void) {
    sink = with_alloca(3) + with_array_in_loop(1) + float_saves(2);
    sink = over_aligned(1) + over_aligned_with_alloca(2) + big_frame(3) + huge_frame(4);
    sink = recursive(3) + tail_caller_with_frame(1) + indirect_caller(2) + indirect_tail_caller(3);
    sink = variadic(2, 5, 6) + many_arguments(1, 2, 3, 4, 5, 6, 7, 8, 9, 10) + returns_struct(1).b;
    sink = with_switch(0, 1) + with_switch(2, 1) + with_switch(4, 1) + with_switch(9, 1);
    sink = shrink_wrapped(0) + shrink_wrapped(1) + with_cold_part(1) + with_inlined(2);
    sink = library_caller(1);
#ifdef __hppa__
    sink = dividing_leaf(7);
#endif
#ifdef SIGNALS
    handle(1, 0);
    handle(2, WITH_INFO);
    sink = await_signals(1);
#endif
    never_returns(0);
}

ENTRY void _start(void) {
#if defined __s390__ && !defined __s390x__
    __asm__ volatile(".short 0x010d"); /* sam31: qemu starts every program in 64-bit mode */
#endif
    walk();
    __builtin_unreachable();
}
