/* Routes parcels over a road map, with a cache of routes: ordinary code, not written for the tracker. */
#include "harness.h"

enum { TOWNS = 7, ROADS = 3, SLOTS = 8, ROUTES = 3, PARCELS = 6, VANS = 3, EVENTS = 8 };

struct list { struct list *previous, *next; };
struct place { int east, north; };
struct road { struct town *to; int length; short toll, lanes; };
struct town { int id, settled; long distance; struct town *via; struct place place; struct road roads[ROADS]; };
struct waiting { long distance; struct town *town; };
struct heap { int count; struct waiting items[TOWNS * ROADS + 1]; };
struct route { short from, to; int hops; long length; struct route *chain; struct list recent; };
struct cache { struct route *slots[SLOTS]; struct list recent; struct route *spare; int spares; long hits, misses; };
struct size { float width, height, depth; };
struct parcel { unsigned char from, to, state; struct size size; double weight; struct van *van; struct parcel *next; };
struct van { int id, stops; double load, volume; struct parcel *first; struct place place; long driven; };
struct event { int kind, van; long when; };
struct log { unsigned head; struct event events[EVENTS]; };
struct tariff { long base, per_unit; };
struct invoice { long lines, total; struct tariff used; long by_van[VANS]; };
struct dice { unsigned long state; };
struct depot { struct town *towns; struct cache cache; struct van vans[VANS]; struct parcel *parcels; long clock; };

static struct log log;
static struct tariff tariffs[3] = { { 5, 1 }, { 9, 2 }, { 20, 4 } };
static __thread struct dice dice = { 88172645463325252ul };
struct depot *current;

static unsigned roll(unsigned sides)
{
	dice.state ^= dice.state << 13;
	dice.state ^= dice.state >> 7;
	dice.state ^= dice.state << 17;
	return dice.state % sides;
}

static void record(int kind, const struct van *van)
{
	struct event *event = &log.events[log.head++ % EVENTS];
	event->kind = kind;
	event->van = van->id;
	event->when = current->clock++;
}

static void unlink_item(struct list *item)
{
	item->previous->next = item->next;
	item->next->previous = item->previous;
}

static void link_first(struct list *head, struct list *item)
{
	item->next = head->next;
	item->previous = head;
	head->next->previous = item;
	head->next = item;
}

static void push(struct heap *heap, struct town *town)
{
	int n = heap->count++;
	for (; n > 0 && heap->items[(n - 1) / 2].distance > town->distance; n = (n - 1) / 2)
		heap->items[n] = heap->items[(n - 1) / 2];
	heap->items[n] = (struct waiting){ town->distance, town };
}

static struct town *pop(struct heap *heap)
{
	struct town *nearest = heap->items[0].town;
	int n = 0, count = --heap->count;
	for (int child; (child = 2 * n + 1) < count; n = child) {
		if (child + 1 < count && heap->items[child + 1].distance < heap->items[child].distance)
			child++;
		if (heap->items[count].distance <= heap->items[child].distance)
			break;
		heap->items[n] = heap->items[child];
	}
	heap->items[n] = heap->items[count];
	return nearest;
}

static void search(struct town *towns, struct route *route)
{
	struct heap heap;
	NOTE(&heap, struct heap, 1);
	heap.count = 0;
	for (int i = 0; i < TOWNS; i++) {
		towns[i].distance = i == route->from ? 0 : 1 << 30;
		towns[i].settled = 0;
		towns[i].via = 0;
	}
	push(&heap, &towns[route->from]);
	while (heap.count && !towns[route->to].settled) {
		struct town *town = pop(&heap);
		if (town->settled++)
			continue;
		for (struct road *road = town->roads; road < town->roads + ROADS; road++) {
			long distance = town->distance + road->length / road->lanes + road->toll;
			if (distance < road->to->distance) {
				road->to->distance = distance;
				road->to->via = town;
				push(&heap, road->to);
			}
		}
	}
	route->length = towns[route->to].distance;
	route->hops = 0;
	for (struct town *town = &towns[route->to]; town->via; town = town->via)
		route->hops++;
	FORGET(heap);
}

static struct route *evict(struct cache *cache)
{
	struct route *old = (struct route *)((char *)cache->recent.previous - offsetof(struct route, recent));
	struct route **link = &cache->slots[(old->from * 3 + old->to) % SLOTS];
	while (*link != old)
		link = &(*link)->chain;
	*link = old->chain;
	unlink_item(&old->recent);
	return old;
}

APART const struct route *route_between(struct depot *depot, int from, int to)
{
	struct cache *cache = &depot->cache;
	struct route *route = cache->slots[(from * 3 + to) % SLOTS];
	while (route && (route->from != from || route->to != to))
		route = route->chain;
	if (route) {
		cache->hits++;
		unlink_item(&route->recent);
	} else {
		cache->misses++;
		route = cache->spares ? &cache->spare[--cache->spares] : evict(cache);
		route->from = from;
		route->to = to;
		route->chain = cache->slots[(from * 3 + to) % SLOTS];
		cache->slots[(from * 3 + to) % SLOTS] = route;
		search(depot->towns, route);
	}
	link_first(&cache->recent, &route->recent);
	return route;
}

static double volume(const struct size *size) { return size->width * size->height * size->depth; }

APART void load_vans(struct depot *depot)
{
	for (int i = 0; i < PARCELS; i++) {
		struct parcel *parcel = depot->parcels + i;
		struct van *lightest = depot->vans;
		for (int v = 1; v < VANS; v++)
			if (depot->vans[v].load < lightest->load)
				lightest = &depot->vans[v];
		parcel->next = lightest->first;
		parcel->van = lightest;
		parcel->state = 1;
		lightest->first = parcel;
		lightest->load += parcel->weight;
		lightest->volume += volume(&parcel->size);
		record(1, lightest);
	}
}

APART void drive(struct van *van)
{
	for (struct parcel *parcel = van->first; parcel; parcel = parcel->next) {
		van->driven += route_between(current, parcel->from, parcel->to)->length;
		van->stops += route_between(current, parcel->from, parcel->to)->hops;
		van->place = current->towns[parcel->to].place;
		van->load -= parcel->weight;
		parcel->state = 2;
		record(2, parcel->van);
	}
}

APART void add_line(struct invoice *invoice, const struct parcel *parcel)
{
	long price = invoice->used.base + invoice->used.per_unit * parcel->van->driven;
	invoice->lines++;
	invoice->total += price;
	invoice->by_van[parcel->van->id] += price;
}

APART long bill(const struct depot *depot)
{
	struct invoice invoice;
	NOTE(&invoice, struct invoice, 1);
	invoice.lines = invoice.total = 0;
	for (int v = 0; v < VANS; v++)
		invoice.by_van[v] = depot->vans[v].stops;
	for (const struct parcel *parcel = depot->parcels + PARCELS; parcel-- != depot->parcels;) {
		invoice.used = tariffs[parcel->weight > 20 ? 2 : parcel->weight > 5];
		add_line(&invoice, parcel);
	}
	long total = invoice.total / invoice.lines + invoice.by_van[opaque(1)];
	for (unsigned n = 1; n < EVENTS; n++)
		total += log.events[n].when - log.events[n - 1].when + log.events[n].kind;
	FORGET(invoice);
	return total;
}

static struct depot *open_depot(void)
{
	struct depot *depot = NEW(struct depot, 1);
	depot->towns = NEW(struct town, TOWNS);
	depot->parcels = NEW(struct parcel, PARCELS);
	depot->cache.spare = NEW(struct route, ROUTES);
	depot->cache.spares = ROUTES;
	depot->cache.recent.next = depot->cache.recent.previous = &depot->cache.recent;
	for (int i = 0; i < TOWNS; i++) {
		struct town *town = &depot->towns[i];
		town->id = i;
		town->place = (struct place){ roll(100), roll(100) };
		for (int r = 0; r < ROADS; r++)
			town->roads[r] = (struct road){ &depot->towns[(i + 1 + r * r) % TOWNS], 10 + roll(50), roll(4), 1 + roll(3) };
	}
	for (int i = 0; i < PARCELS; i++) {
		depot->parcels[i].from = roll(TOWNS);
		depot->parcels[i].to = roll(TOWNS);
		depot->parcels[i].weight = roll(30);
		depot->parcels[i].size = (struct size){ 1 + roll(3), 2, 1 };
	}
	for (int v = 0; v < VANS; v++)
		depot->vans[v].id = v;
	return depot;
}

long workload(void)
{
	PART(struct town, place, struct place), PART(struct town, roads, struct road);
	PART(struct heap, items, struct waiting), PART(struct route, recent, struct list);
	PART(struct cache, slots, void *), PART(struct cache, recent, struct list);
	PART(struct parcel, size, struct size), PART(struct van, place, struct place);
	PART(struct log, events, struct event);
	PART(struct invoice, used, struct tariff), PART(struct invoice, by_van, long);
	PART(struct depot, cache, struct cache), PART(struct depot, vans, struct van);
	NOTE(&log, struct log, 1), NOTE(tariffs, struct tariff, 3), NOTE(&dice, struct dice, 1);

	current = open_depot();
	load_vans(current);
	for (int v = 0; v < VANS; v++)
		drive(&current->vans[v]);
	return bill(current);
}
