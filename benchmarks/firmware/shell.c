/* A command line, with a table of commands and integer formats. */
#include <stdlib.h>
#include <string.h>

static unsigned registers[8];
static void set(char **words) { registers[atoi(words[1]) & 7] = strtoul(words[2], NULL, 0); }
static void get(char **words) { printf("r%s = %08x\n", words[1], registers[atoi(words[1]) & 7]); }
static void echo(char **words) { while (*++words) printf("%s%c", *words, words[1] ? ' ' : '\n'); }
static const struct { const char *name; void (*run)(char **); } commands[] = {
    {"set", set}, {"get", get}, {"echo", echo}};

static void execute(const char *text) {
    char line[64], *words[8] = {0};
    int count = 0;
    snprintf(line, sizeof line, "%s", text);
    for (char *word = strtok(line, " "); word && count < 7; word = strtok(NULL, " ")) words[count++] = word;
    for (unsigned i = 0; i < 3; i++)
        if (!strcmp(commands[i].name, words[0])) return commands[i].run(words);
    printf("%s: not found\n", words[0]);
}

int main(void) {
    static const char *const lines[] = {"set 3 0xbeef", "get 3", "echo one two", "reboot"};
    for (int i = 0; i < 4; i++) execute(lines[i]);
}
