/* Runs one line in an embedded Perl. */
#include <EXTERN.h>
#include <perl.h>

int main(int argc, char **argv, char **environment) {
    char *words[] = {"perl", "-le", "print join '-', reverse 'link' =~ /./g", NULL};
    PERL_SYS_INIT3(&argc, &argv, &environment);
    PerlInterpreter *my_perl = perl_alloc();
    perl_construct(my_perl);
    perl_parse(my_perl, NULL, 3, words, NULL);
    perl_run(my_perl);
    return perl_destruct(my_perl);
}
