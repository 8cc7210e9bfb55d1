// Spells a number out in French, from ICU's built-in data.
#include <unicode/rbnf.h>

#include <iostream>

int main() {
    UErrorCode status = U_ZERO_ERROR;
    icu::RuleBasedNumberFormat format(icu::URBNF_SPELLOUT, "fr", status);
    icu::UnicodeString text;
    std::string bytes;
    std::cout << format.format(42, text).toUTF8String(bytes) << '\n';
}
