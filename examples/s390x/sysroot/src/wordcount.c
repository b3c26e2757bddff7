/* The bundled example: makes up a text, counts its words, ranks them and formats a table. */

#include "system.h"

enum { WORDS = 420, TABLE_SIZE = 256, LONGEST = 12 };

struct entry {
    char word[LONGEST];
    unsigned count;
};

static char text[WORDS * LONGEST], report[TABLE_SIZE * 32];
static struct entry table[TABLE_SIZE], *ranking[TABLE_SIZE];
static unsigned long long seed = 1;

INLINE unsigned next_random(void) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    return seed >> 40;
}

APART char *copy_string(char *to, const char *from) {
    while (*from)
        *to++ = *from++;
    return to;
}

APART char *invent_word(char *to) {
    static const char syllables[][4] = {"ka", "lo", "min", "ru", "sel", "ta", "vo", "zen", "e"};
    for (int n = 0; n < 2; n++)
        to = copy_string(to, syllables[next_random() % 9]);
    return to;
}

APART void generate_text(void) {
    char *end = text;
    for (int n = 0; n < WORDS; n++) {
        end = invent_word(end);
        *end++ = ' ';
    }
}

INLINE int is_letter(char c) { return c >= 'a' && c <= 'z'; }

APART const char *next_word(const char *from, char *word) {
    while (is_letter(*from))
        *word++ = *from++;
    *word = 0;
    return from + 1;
}

INLINE unsigned mix_byte(unsigned hash, char byte) { return (hash ^ byte) * 16777619; }

INLINE unsigned hash_word(const char *word) {
    unsigned hash = 2166136261;
    while (*word)
        hash = mix_byte(hash, *word++);
    return hash;
}

APART int compare_strings(const char *a, const char *b) {
    while (*a && *a == *b)
        a++, b++;
    return *a - *b;
}

APART struct entry *find_entry(const char *word) {
    unsigned slot = hash_word(word) % TABLE_SIZE;
    while (table[slot].count && compare_strings(table[slot].word, word))
        slot = (slot + 1) % TABLE_SIZE;
    return &table[slot];
}

INLINE void count_word(const char *word) {
    struct entry *entry = find_entry(word);
    if (entry->count++ == 0)
        copy_string(entry->word, word);
}

APART void count_words(void) {
    char word[LONGEST];
    for (const char *rest = text; *rest;) {
        rest = next_word(rest, word);
        count_word(word);
    }
}

INLINE int ranks_before(const struct entry *a, const struct entry *b) {
    return a->count != b->count ? a->count > b->count : compare_strings(a->word, b->word) < 0;
}

INLINE void swap_entries(struct entry **a, struct entry **b) {
    struct entry *first = *a;
    *a = *b;
    *b = first;
}

APART int partition(struct entry **entries, int count) {
    int smaller = 0;
    for (int n = 0; n < count - 1; n++)
        if (ranks_before(entries[n], entries[count - 1]))
            swap_entries(&entries[n], &entries[smaller++]);
    swap_entries(&entries[smaller], &entries[count - 1]);
    return smaller;
}

APART void quicksort(struct entry **entries, int count) {
    if (count < 2)
        return;
    int pivot = partition(entries, count);
    quicksort(entries, pivot);
    quicksort(entries + pivot + 1, count - pivot - 1);
}

APART int rank_words(void) {
    int count = 0;
    for (int slot = 0; slot < TABLE_SIZE; slot++)
        if (table[slot].count)
            ranking[count++] = &table[slot];
    quicksort(ranking, count);
    return count;
}

APART char *format_number(char *to, unsigned number) {
    if (number >= 10)
        to = format_number(to, number / 10);
    *to = '0' + number % 10;
    return to + 1;
}

INLINE char *format_row(char *to, const struct entry *entry) {
    to = format_number(to, entry->count);
    *to++ = '\t';
    to = copy_string(to, entry->word);
    *to++ = '\n';
    return to;
}

APART char *format_report(int rows) {
    char *end = report;
    for (int row = 0; row < rows; row++)
        end = format_row(end, ranking[row]);
    return end;
}

APART int main(void) {
    generate_text();
    count_words();
    return format_report(rank_words()) == report;
}

ENTRY void _start(void) {
    main();
    leave();
}
