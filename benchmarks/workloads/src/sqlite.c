/* Sums a recursive query in a database in memory. */
#include <sqlite3.h>
#include <stdio.h>

static int show(void *unused, int count, char **values, char **names) {
    return puts(values[0]) < 0;
}

int main(void) {
    sqlite3 *database;
    sqlite3_open(":memory:", &database);
    return sqlite3_exec(database,
                        "with n(i) as (select 1 union select i + 1 from n where i < 100)"
                        "select sum(i) from n",
                        show, NULL, NULL);
}
