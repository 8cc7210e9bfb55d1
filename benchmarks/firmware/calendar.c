/* Sorting events on the heap, and printing their dates. */
#include <stdlib.h>
#include <time.h>

static int earlier(const void *left, const void *right) {
    time_t a = *(const time_t *)left, b = *(const time_t *)right;
    return (a > b) - (a < b);
}

int main(void) {
    time_t *events = calloc(6, sizeof *events);
    for (int i = 0; i < 6; i++) events[i] = 1700000000 + rand() % 90000000;
    qsort(events, 6, sizeof *events, earlier);
    for (int i = 0; i < 6; i++) {
        char text[40];
        strftime(text, sizeof text, "%a %d %b %Y %H:%M", gmtime(events + i));
        printf("%d %s\n", i, text);
    }
    free(events);
}
