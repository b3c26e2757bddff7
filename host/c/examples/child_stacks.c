#include <stdio.h>
#include <unistd.h>
#include <xunwind.h>

int main(void) {
    int child = fork();
    if (child == 0) return sleep(2);
    sleep(1); /* Give it the time to fall asleep. */
    xunwind_threads *all = xunwind_process_threads(child, NULL);
    if (!all) return fprintf(stderr, "%s\n", xunwind_error_message()), 1;
    for (const xunwind_sample *t = all->threads; t < all->threads + all->thread_count; t++)
        for (const xunwind_frame *f = t->stack.frames; f < t->stack.frames + t->stack.frame_count; f++)
            printf("%u %s\n", t->tid, f->location->function.name ? f->location->function.name : "?");
    xunwind_threads_free(all);
}
