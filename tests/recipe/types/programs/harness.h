/* How a traced program tells the recipe where its objects lie, so that the key owes nothing to
 * debug information. The recipe reads the arguments of these functions as they are called. */
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
/* `count` values of a type lie at `address`, until another note covers it. */
void note(const void *address, const char *type, size_t size, size_t count);
/* `count` values of `inner`, which may be empty, lie at `offset` in every `outer`. */
void part(const char *outer, size_t offset, const char *inner, size_t size, size_t count);
/* Zeroed memory, of which the compiler knows nothing. */
void *allocate(size_t size);
/* A number that the compiler cannot know. */
long opaque(long number);
long workload(void);
#ifdef __cplusplus
}
#endif

#define NOTE(address, type, count) note(address, #type, sizeof(type), count)
#define FORGET(variable) note(&(variable), "", sizeof(variable), 1)
#define MEMBER(outer, member) (((outer *)0)->member)
#define PART(outer, member, inner) \
	part(#outer, offsetof(outer, member), #inner, sizeof(inner), sizeof MEMBER(outer, member) / sizeof(inner))
#define NEW(type, count) \
	({ type *new_ = (type *)allocate(sizeof(type) * (count)); NOTE(new_, type, count); new_; })

/* A function that is compiled as if its callers were in another file. */
#ifdef __clang__
#define APART __attribute__((noinline, used))
#else
#define APART __attribute__((noipa))
#endif

/* Defined beside `main`, and so in another binary if the workload is a library. */
struct host { long calls, errors; };
extern struct host host;
extern __thread struct host host_thread;
