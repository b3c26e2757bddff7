/* What the programs need from Linux, without a C library. */

/* For each machine: the numbers of two system calls, the instruction that makes one, its registers,
   and the code through which a signal handler returns, as the kernel or the C library has it. */
#if defined __x86_64__
#define EXIT 60
#define RT_SIGACTION 13
#define SYSCALL "syscall"
#define SYSCALL_REGISTERS "rax", "rdi", "rsi", "rdx", "r10", "r8"
#define SYSCALL_CLOBBERS , "rcx", "r11"
#define RT_SIGRETURN "movq $15, %rax; syscall"
#elif defined __i386__
#define EXIT 1
#define RT_SIGACTION 174
#define SYSCALL "int $0x80"
#define SYSCALL_REGISTERS "eax", "ebx", "ecx", "edx", "esi", "edi"
#define SIGRETURN "popl %eax; movl $119, %eax; int $0x80"
#define RT_SIGRETURN "movl $173, %eax; int $0x80"
#elif defined __arm__
#define EXIT 1
#define RT_SIGACTION 174
/* r7 may be the frame pointer, so the compiler cannot be asked to fill it. */
#define SYSCALL "mov r5, r7; mov r7, ip; svc 0; mov r7, r5"
#define SYSCALL_REGISTERS "ip", "r0", "r1", "r2", "r3", "r4"
#define SYSCALL_CLOBBERS , "r5"
#define SIGRETURN ".arm; mov r7, #119; svc 0"
#define RT_SIGRETURN ".arm; mov r7, #173; svc 0"
#elif defined __aarch64__
#define EXIT 93
#define RT_SIGACTION 134
#define SYSCALL "svc 0"
#define SYSCALL_REGISTERS "x8", "x0", "x1", "x2", "x3", "x4"
#define RT_SIGRETURN "mov x8, #139; svc 0"
#elif defined __sparc__
#define EXIT 1
#define RT_SIGACTION 102
#define SYSCALL_REGISTERS "g1", "o0", "o1", "o2", "o3", "o4"
#ifdef __arch64__
#define SYSCALL "ta 0x6d"
#else
#define SYSCALL "ta 0x10"
#define SIGRETURN "mov 216, %g1; ta 0x10"
#endif
#define RT_SIGRETURN "mov 101, %g1;" SYSCALL
#elif defined __s390__
#define EXIT 1
#define RT_SIGACTION 174
#define SYSCALL "svc 0"
#define SYSCALL_REGISTERS "r1", "r2", "r3", "r4", "r5", "r6"
#define SIGRETURN "svc 119"
#define RT_SIGRETURN "svc 173"
#elif defined __powerpc__
#define EXIT 1
#define RT_SIGACTION 173
#define SYSCALL "sc"
#define SYSCALL_REGISTERS "r0", "r3", "r4", "r5", "r6", "r7"
#define SYSCALL_CLOBBERS , "r8", "r9", "r10", "r11", "r12", "ctr", "cr0"
#define SIGRETURN "li 0, 119; sc"
#define RT_SIGRETURN "li 0, 172; sc"
#elif defined __riscv
#define EXIT 93
#define RT_SIGACTION 134
#define SYSCALL "ecall"
#define SYSCALL_REGISTERS "a7", "a0", "a1", "a2", "a3", "a4"
#define RT_SIGRETURN "li a7, 139; ecall"
#elif defined __loongarch__
#define EXIT 93
#define RT_SIGACTION 134
#define SYSCALL "syscall 0"
#define SYSCALL_REGISTERS "$a7", "$a0", "$a1", "$a2", "$a3", "$a4"
#define RT_SIGRETURN "ori $a7, $zero, 139; syscall 0"
#elif defined __m68k__
#define EXIT 1
#define SYSCALL "trap #0"
#define SYSCALL_REGISTERS "d0", "d1", "d2", "d3", "d4", "d5"
#elif defined __alpha__
#define EXIT 1
#define RT_SIGACTION 352
#define SYSCALL "callsys"
#define SYSCALL_REGISTERS "$0", "$16", "$17", "$18", "$19", "$21"
#define SIGRETURN "mov $30, $16; lda $0, 103; callsys"
#define RT_SIGRETURN "mov $30, $16; lda $0, 351; callsys"
#elif defined __hppa__
#define EXIT 1
#define RT_SIGACTION 174
/* A semicolon starts a comment here. */
#define SYSCALL "ble 0x100(%%sr2, %%r0) \n nop"
#define SYSCALL_REGISTERS "r20", "r26", "r25", "r24", "r23", "r22"
#define SYSCALL_CLOBBERS , "r1", "r21", "r28", "r29", "r31"
/* Where qemu puts the sigcontext. The first word of a trampoline's 64 bytes must say so. */
#define BEFORE_TRAMPOLINE ".balign 64\n .word -480\n .space 12"
#define RT_SIGRETURN "ldi 0, %r25 \n ldi 173, %r20 \n ble 0x100(%sr2, %r0) \n nop"
#elif defined __mips__
#define SYSCALL "syscall"
#define SYSCALL_REGISTERS "$2", "$4", "$5", "$6", "$7", "$8"
#if _MIPS_SIM == _ABIO32
#define EXIT 4001
#define RT_SIGACTION 4194
#define SIGRETURN "li $2, 4119; syscall"
#define RT_SIGRETURN "li $2, 4193; syscall"
#elif _MIPS_SIM == _ABIN32
#define EXIT 6058
#define RT_SIGACTION 6013
#define RT_SIGRETURN "li $2, 6211; syscall"
#else
#define EXIT 5058
#define RT_SIGACTION 5013
#define RT_SIGRETURN "li $2, 5211; syscall"
#endif
#endif

#ifndef SYSCALL_CLOBBERS
#define SYSCALL_CLOBBERS
#endif
#ifndef BEFORE_TRAMPOLINE
#define BEFORE_TRAMPOLINE ".space 16"
#endif
#ifndef SIGRETURN
#define SIGRETURN RT_SIGRETURN
#endif

#define INLINE static inline __attribute__((always_inline))

/* A function that keeps its own name and frame. */
#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

#ifdef __x86_64__
#define ENTRY __attribute__((noreturn, force_align_arg_pointer))
#else
#define ENTRY __attribute__((noreturn))
#endif

/* qemu steps over a system call and the next instruction at once: that one is a `nop`. */
#define SYSCALL_IN(number_in, a_in, b_in, c_in, d_in, e_in)                                        \
    register long rn __asm__(number_in) = number, ra __asm__(a_in) = a, rb __asm__(b_in) = b,      \
                  rc __asm__(c_in) = 0, rd __asm__(d_in) = size, re __asm__(e_in) = size;          \
    __asm__ volatile(SYSCALL "\n" NOP                                                              \
                     : "+r"(rn), "+r"(ra), "+r"(rb), "+r"(rc), "+r"(rd), "+r"(re)                  \
                     :                                                                             \
                     : "memory" SYSCALL_CLOBBERS)
#define WITH(macro, ...) macro(__VA_ARGS__)

#ifdef __s390__
#define NOP "nopr %%r0"
#else
#define NOP "nop"
#endif

/* `size` is that of a signal set, which sparc takes one argument later than the others. */
INLINE void system_call(long number, long a, long b, long size) {
    WITH(SYSCALL_IN, SYSCALL_REGISTERS);
}

INLINE __attribute__((noreturn)) void leave(void) {
    system_call(EXIT, 0, 0, 0);
    __builtin_unreachable();
}
