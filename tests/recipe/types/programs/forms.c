/* One function for each form of access. `tests/tests/types.rs` names the fields that each touches. */
#include "harness.h"

struct point { long x, y; };
struct node { struct node *next; struct point at; int weights[4]; struct owner *owner; };
struct owner { int id; long score; };
struct tally { long hits, misses; };
struct table { long used; struct point rows[8]; };
struct flags { unsigned id; unsigned ready : 1, kind : 3, level : 20; };
struct variant { int kind; union { struct owner *owner; char letter; } as; };
struct packet { long length; short words[]; };
struct header { long kind; };
struct message { struct header header; long body; };
struct link { struct link *next; };
struct job { long cost; struct link link; };
typedef struct { char tag; long wide; char name[60]; int last; } padded;

static struct tally first, second;
struct tally exported;
struct table table;
static __thread struct tally own_thread;
__thread struct point shared_thread;

APART void lend(void *address) { __asm__ volatile("" : : "r"(address) : "memory"); }

APART long stack(long n)
{
	struct point local;
	NOTE(&local, struct point, 1);
	local.y = n;
	lend(&local);
	n = local.x;
	FORGET(local);
	return n;
}

APART long realigned_stack(long n)
{
	_Alignas(128) struct tally local;
	NOTE(&local, struct tally, 1);
	local.misses = n;
	lend(&local);
	FORGET(local);
	return n;
}

/* On arm64: `adrp`, then `add`, then calls, and only then the load. */
APART long held_address(long n)
{
	long sum = 0;
	while (n--)
		sum += opaque(n) + table.rows[2].y;
	return sum;
}

APART long direct_global(void) { return exported.misses; }
APART void anchored_globals(long n) { first.hits += n; second.misses += n; }
APART long indexed_global(long n) { return table.rows[n].x; }
APART long imported_global(void) { return host.errors; }

APART long local_static(void)
{
	static struct owner last;
	NOTE(&last, struct owner, 1);
	return last.score++;
}

APART void own_thread_local(long n) { own_thread.misses += n; }
APART long exported_thread_local(void) { return shared_thread.y; }
APART long imported_thread_local(void) { return host_thread.errors; }

APART long argument(struct owner *owner) { return owner->score; }
APART long chain(struct node *node) { return node->next->owner->score; }
APART long nested(struct node *node) { return node->at.y; }
APART long element(struct owner *owners, long n) { return owners[n].score; }
APART long member_array(struct node *node, long n) { return node->weights[n]; }
APART long flexible_array(struct packet *packet, long n) { return packet->words[n]; }

APART long post_increment(struct point *point, struct point *end)
{
	long highest = 0;
	while (point != end && highest >= 0)
		highest ^= point++->x;
	return highest;
}

APART struct owner *pre_increment(struct owner *owner, int id)
{
	while ((++owner)->id != id)
		;
	return owner;
}

APART long pair(struct point *point) { return point->x * point->y; }
APART void vector(struct tally *to, const struct tally *from) { *to = *from; }
APART struct owner *find(struct node *node) { return node->owner; }
APART long returned(struct node *node) { return find(node)->score; }
APART long returned_indirectly(struct owner *(**finder)(struct node *), struct node *node) { return (*finder)(node)->id; }
APART long union_member(struct variant *variant) { return variant->as.owner->score; }
APART long bitfield(struct flags *flags) { return flags->level; }
APART long typedef_name(padded *value) { return value->last; }
APART long downcast(struct header *header) { return ((struct message *)header)->body; }

APART long container(struct link *link)
{
	long sum = 0;
	for (; link; link = link->next) {
		struct job *job = (struct job *)((char *)link - offsetof(struct job, link));
		sum += opaque(job->cost);
	}
	return sum;
}

static inline __attribute__((always_inline)) long inlined_part(void *data)
{
	struct owner *owner = data;
	return opaque(owner->id) + owner->score;
}
APART long inlined(void *data) { return inlined_part(data); }

APART long switched(struct node *node, long n)
{
	switch (n) {
	case 0: return opaque(node->owner->id) + 1;
	case 1: return opaque(node->at.x) + 2;
	case 2: return opaque(node->at.y) + 3;
	case 3: return opaque(node->owner->score) + 4;
	case 4: return opaque(node->weights[1]) + 5;
	case 5: return opaque(node->weights[2]) + 6;
	}
	return 0;
}

/* More pointers live across a call than any target has preserved registers. */
APART long spilled(struct node *node)
{
#define EACH(f) f(a) f(b) f(c) f(d) f(e) f(g) f(h) f(i) f(j) f(k) f(l) f(m) f(n) f(o) f(p) f(q) f(r) f(s) f(t) f(u)
#define TAKE(name) struct owner *name = (node = node->next)->owner;
#define ADD(name) + name->score
	EACH(TAKE)
	lend(0);
	return 0 EACH(ADD);
}

long workload(void)
{
	PART(struct node, at, struct point);
	PART(struct node, weights, int);
	PART(struct table, rows, struct point);
	PART(struct message, header, struct header);
	PART(struct job, link, struct link);
	part("struct packet", offsetof(struct packet, words), "", sizeof(short), 4);
	NOTE(&first, struct tally, 1), NOTE(&second, struct tally, 1), NOTE(&exported, struct tally, 1);
	NOTE(&table, struct table, 1), NOTE(&host, struct host, 1), NOTE(&host_thread, struct host, 1);
	NOTE(&own_thread, struct tally, 1), NOTE(&shared_thread, struct point, 1);

	struct owner *owners = NEW(struct owner, 4);
	struct node *node = NEW(struct node, 1);
	struct point *points = NEW(struct point, 3);
	struct variant *variant = NEW(struct variant, 1);
	struct job *job = NEW(struct job, 1);
	struct packet *packet = allocate(16);
	struct owner *(*finder)(struct node *) = find;
	note(packet, "struct packet", 16, 1);
	node->next = node;
	node->owner = variant->as.owner = owners;
	owners[3].id = 7;

	anchored_globals(1), own_thread_local(1), vector(&first, &second);
	long sum = stack(1) + realigned_stack(1) + held_address(2) + direct_global() + indexed_global(3);
	sum += imported_global() + local_static() + exported_thread_local() + imported_thread_local();
	sum += argument(owners) + chain(node) + nested(node) + element(owners, 2) + member_array(node, 2);
	sum += flexible_array(packet, 2) + post_increment(points, points + 3) + pre_increment(owners, 7)->score;
	sum += pair(points) + returned(node) + returned_indirectly(&finder, node) + union_member(variant);
	sum += bitfield(NEW(struct flags, 1)) + typedef_name(NEW(padded, 1)) + container(&job->link);
	sum += downcast(&NEW(struct message, 1)->header) + inlined(owners) + spilled(node);
	for (long n = 0; n < 6; n++)
		sum += switched(node, n);
	return sum;
}
