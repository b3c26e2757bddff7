/* Accesses that look like those of another field. */
struct cell { long tag, value; };
struct machine { long top; struct cell constants[8], stack[32]; };
struct object { long count, kind; };
struct string { long count, kind, length, hash; } a_string;
struct header { int length, flags; };

long top_of_stack(struct machine *machine) { return machine->stack[machine->top - 1].value; }

long constant(struct machine *machine, long index) { return machine->constants[index].value; }

long shared_start(struct object *object) { return ((struct string *)object)->hash; }

long payload(struct header *header, long index)
{
    long *words = (long *)(header + 1);
    return words[index];
}

long neighbour(struct header *headers) { return headers[1].flags; }
