/* One function under the kinds of name that a C library gives it. It needs a version script with
 * the versions OLD and NEW. */
int __probe_impl(int (*next)(void))
{
    return next() + 1;
}

#define ALIAS(name, ...) int name(int (*)(void)) __attribute__((alias("__probe_impl"), __VA_ARGS__))
ALIAS(probe_hide, visibility("hidden"), weak);
ALIAS(probe_write64, weak);
ALIAS(__GI___probe_impl, visibility("hidden"));
ALIAS(__probe_old, used);
ALIAS(__probe_new, weak);
__asm__(".symver __probe_old, probe_old@OLD");
__asm__(".symver __probe_new, probe_write@@NEW");
