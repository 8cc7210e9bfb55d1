"""Random objects with a random script for them, for comparing fitlink with GNU ld.

An example is a function of its seed. It stays clear of the differences that docs/scripts.md lists,
and is built so that GNU ld accepts most of them.
"""

import random
from dataclasses import dataclass, field

FILES = ("a.o", "b.o", "c.o", "m.o", "n.o")  # The last two are members of libx.a.
# The families of input sections: the assembler's flags and type for each.
FAMILIES = {
    ".text": '"ax",%progbits',
    ".fast": '"ax",%progbits',
    ".rodata": '"a",%progbits',
    ".table": '"a",%progbits',
    ".more": '"a",%progbits',
    ".data": '"aw",%progbits',
    ".shared": '"aw",%progbits',
    ".swap": '"aw",%progbits',
    ".bss": '"aw",%nobits',
    ".zeros": '"aw",%nobits',
    ".meta": '"",%progbits',
}
READ_ONLY = (".text", ".fast", ".rodata", ".table", ".more")
# Sections that GNU ld always makes. Though empty, they are orphans and can realign load addresses.
GNU_TABLES = ".rel.* .rela.* .glue_7* .vfp11_veneer .v4_bx .iplt .igot.plt .plt* .got*"
RESERVING = (". ", "BYTE", "SHORT", "LONG", "QUAD", "SQUAD")
SCRIPTS_FOR_OBJECTS = 5  # Assembling takes longer than linking.
SUFFIXES = ("", ".a", ".b", ".zz", ".5", ".20", ".100")
OPERATORS = "+ - * & | << >> == != < <= > >= && || / %".split()  # noqa: SIM905
# Close together, because a segment that spans two of them is as large as the gap.
REGIONS = {"ROM": 0x1_0000, "RAM": 0x5_0000, "AUX": 0x3_0000}


@dataclass
class Example:
    machine: str
    sources: dict[str, str] = field(default_factory=dict)
    scripts: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)


def generate(seed):
    return Generator(seed).example


class Generator:
    def __init__(self, seed):
        self.random = random.Random(f"objects {seed // SCRIPTS_FOR_OBJECTS}")
        self.example = Example(self.pick("arm", "arm", "x86-64"))
        self.count = 0
        self.collects = self.chance(0.25)
        self.discards = self.chance(0.3)
        self.labels = ["_start"]  # Symbols that objects define and that stay in the link.
        self.provided = [f"provided{i}" for i in range(3)]
        self.filled = ["_start"]  # The labels of sections that are not empty.
        self.objects()

        self.random.seed(seed)
        self.regions = list(REGIONS) if self.chance(0.65) else []
        self.segments = ["one", "two"] if self.chance(0.15) else []
        self.constants = []  # Script symbols with small absolute values.
        self.symbols = []  # All the script's symbols so far.
        self.placed = []  # The output sections so far.
        self.late = []  # Symbols that are used before the end of the script defines them.
        self.free_address = 0x7_0000
        # Without these to follow, orphans are placed by GNU ld's own invisible sections.
        self.heads = [".text", ".data", ".bss"] + [".rodata"] * self.chance(0.8)
        self.hides_tables = ".rodata" in self.heads and self.chance(0.8)
        self.script()

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def maybe(self, probability, text):
        return text if self.chance(probability) else ""

    def some(self, make, most):
        return [make() for _ in range(self.random.randint(0, most))]

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def alignment(self):
        return self.pick(1, 2, 4, 4, 8, 16, 64, 256)

    def address(self):
        """One that is far from all others."""
        self.free_address += 0x1_0000
        return hex(self.free_address + self.pick(0, 0, 0, 1, 6, 0x100, 0x1234))

    # Objects

    def objects(self):
        sections = [
            (file, family, family + suffix, self.name("label"))
            for file in FILES
            for family in self.random.sample(list(FAMILIES), self.random.randint(1, 5))
            if family != ".meta" or not self.collects
            for suffix in self.random.sample(SUFFIXES, self.random.randint(1, 2))
        ]
        self.random.shuffle(sections)
        targets = [label for _, family, _, label in sections if family != ".meta"]
        self.labels += [] if self.collects else targets
        lines = {file: [f".globl from_{file[0]}", f"from_{file[0]} = 7"] for file in FILES}
        lines["a.o"] += [".text", ".globl _start", "_start: .long from_m, from_n"]
        for file, family, name, label in sections:
            out = lines[file]
            out += [f".section {name},{FAMILIES[family]}", f".balign {self.alignment()}"]
            out += [f".globl {label}", f"{label}:"]
            size = self.pick(0, 1, 3, 4, 10, 32, 77) or int("x" in FAMILIES[family])
            self.filled += [label] * bool(size)
            if "nobits" in FAMILIES[family]:
                out.append(f".skip {size + 1}")
                continue
            if family != ".meta" and self.chance(0.4):
                out.append(f".long {self.pick(*targets, *self.provided)}")
            out.append(f".fill {size}, 1, {self.random.randint(1, 127)}")
        if self.chance(0.3):
            lines["b.o"].append(f".comm common, {self.pick(3, 40)}, {self.alignment()}")
        if self.discards:
            lines["c.o"] += ['.section .junk,"a"', "junk: .long 1", ".text", ".long in_libc"]
            lines["libc.o"] = [".globl in_libc", "in_libc: .long 2"]
        self.has_thread_data = self.chance(0.15)
        if self.has_thread_data:
            for name, kind in ((".tdata", "progbits"), (".tbss", "nobits")):
                lines["b.o"] += [f'.section {name},"awT",%{kind}', f".balign {self.alignment()}"]
                lines["b.o"].append(f"{self.name('local')}: .skip {self.pick(1, 8, 21)}")
        self.example.sources = {file: "\n".join(text) + "\n" for file, text in lines.items()}

    # Expressions

    def number(self):
        value = self.pick(0, 1, 2, 3, 4, 8, 12, 16, 100)
        return self.pick(f"{value}", f"{value}", hex(value), f"0{value:o}", f"0{value:x}h", "1K")

    def small(self):
        """A small amount, which the layout may depend on."""
        choices = [self.number(), self.number(), f"({self.number()} + {self.number()})"]
        choices += self.constants
        choices += [f"(SIZEOF({name}) & 15)" for name in self.placed[-1:]]
        return self.pick(*choices)

    def operand(self):
        choices = [".", ".", self.number(), self.number(), f"ALIGN({self.alignment()})"]
        choices += [self.pick(*self.labels), f"DEFINED({self.pick(*self.labels, 'absent')})"]
        choices.append(f"{self.pick('NEXT', 'BLOCK')}({self.alignment()})")
        choices.append(self.pick("CONSTANT(MAXPAGESIZE)", "CONSTANT(COMMONPAGESIZE)"))
        choices.append(f'SEGMENT_START("bank", {self.number()})')
        for names, forms in (
            (self.symbols, ("{}", "{}", "DEFINED({})")),
            (self.placed, ("ADDR({})", "LOADADDR({})", "SIZEOF({})")),
            (set(self.placed) & {".text"}, ("ALIGNOF({})",)),
            (self.regions, ("ORIGIN({})", "LENGTH({})")),
            (self.segments, ("SIZEOF_HEADERS",)),
        ):
            choices += [form.format(self.pick(*names)) for form in forms if names]
        return self.pick(*choices)

    def expression(self, depth=2):
        if not depth or self.chance(0.3):
            return self.operand()
        left, right = self.expression(depth - 1), self.expression(depth - 1)
        operator = self.pick(*OPERATORS, "+", "-", "+", "-")
        if operator in ("/", "%", "<<", ">>"):
            right = self.pick("1", "2", "7")
        binary = f"({left} {operator} {right})"
        return self.pick(
            *[binary] * 5,
            f"{left} {self.pick('+', '-', '*', '&', '|', '==', '<', '&&')} {right}",
            f"{self.pick('-', '~', '!')}({left})",
            f"{self.pick('ABSOLUTE', 'ABSOLUTE', 'LOG2CEIL')}({left})",
            f"{self.pick('MAX', 'MIN')}({left}, {right})",
            f"ALIGN({left}, {self.alignment()})",
            f"({self.operand()} ? {left} : {right})",
        )

    def assignment(self):
        kind = self.random.random()
        if kind < 0.1:
            self.late.append(self.name("late"))
            return f"{self.name('early')} = {self.late[-1]} + {self.number()};"
        if kind < 0.15:
            return f"{self.name('chosen')} = DEFINED(provided0) ? provided0 : {self.number()};"
        if kind < 0.22:
            wrapper = self.pick("PROVIDE", "PROVIDE_HIDDEN")
            name = self.pick(self.name("unused"), "from_b")
            return f"{wrapper}({name} = {self.expression()});"
        value = self.pick(".", self.expression(), self.expression())
        self.symbols.append(name := self.name("symbol"))
        return f"HIDDEN({name} = {value});" if self.chance(0.1) else f"{name} = {value};"

    def constant(self):
        self.constants.append(name := self.name("constant"))
        self.symbols.append(name)
        change = f"{name} {self.pick('+=', '*=', '<<=', '>>=', '&=', '|=', '/=')} 2;"
        return f"{name} = {self.number()} + 4; {self.maybe(0.3, change + f' {name} += 1;')}"

    def fill(self):
        return self.pick("0xff", "0x1234", "0x00a1b2c3d4e5", "0xabc", "77", "0x10 + 1", "(0x91)")

    # Rules

    def selector(self, family):
        glob = family + self.pick("*", "*", "*", "", ".*", ".?", ".[a-z]*", ".[0-9]*")
        return self.maybe(0.1, f"EXCLUDE_FILE({self.excluded()}) ") + glob

    def excluded(self):
        return self.pick("*a.o", "b.o c.o", "*libx.a:m.o", "*libx.a:", "*n.o", "*libx.a")

    def rule(self, family, keep=0.3):
        sort = self.pick(
            *["{}"] * 8,
            "SORT({})",
            "SORT_BY_NAME({})",
            "SORT_BY_ALIGNMENT({})",
            "SORT_BY_NAME(SORT_BY_ALIGNMENT({}))",
            "SORT_BY_ALIGNMENT(SORT_BY_NAME({}))",
            "SORT_NONE({})",
        )
        selectors = sort.format(self.selector(family))
        is_first = family not in self.ruled  # GNU ld sorts among sections that are taken, too.
        self.ruled.add(family)
        if self.chance(0.1):
            selectors = f"SORT_BY_INIT_PRIORITY({family}.[0-9]*)"
        elif (
            self.chance(0.3)
            and sort in ("{}", "SORT({})")
            and is_first
            and not self.sorts_by_option
        ):
            selectors = f"{family} {sort.format(family + '.*')}"
        files = self.pick(*["*"] * 12, "b.o", "*c.o", "[ab].o", "*libx.a:", "libx.a:n.o", ":*.o")
        if files == "*" and self.chance(0.1):
            files = f"EXCLUDE_FILE({self.excluded()}) *"
        elif files == "*" and selectors.count("SORT(") == 1 == len(selectors.split()):
            files = self.pick("*", "SORT(*)")
        text = f"{files}({selectors})"
        if self.chance(0.07):
            flags = self.pick("SHF_ALLOC", "!SHF_WRITE", "SHF_ALLOC & !SHF_EXECINSTR")
            return f"INPUT_SECTION_FLAGS({flags}) {text}"
        return f"KEEP({text})" if self.chance(keep) else text

    def command(self, families):
        kind = self.random.random()
        if kind < 0.35 and families:
            return self.rule(self.pick(*families))
        if kind < 0.6:
            return self.assignment()
        if kind < 0.75:
            return f". = ALIGN({self.alignment()});"
        if kind < 0.83:
            return self.pick(". += {};", ". = . + {};", ". = ABSOLUTE(.) + {};").format(
                self.small()
            )
        if kind < 0.92:
            return f"{self.pick('BYTE', 'SHORT', 'LONG', 'QUAD', 'SQUAD')}({self.expression(1)})"
        return self.pick(f"FILL({self.fill()})", 'ASSERT(. >= 0, "never");', "CONSTRUCTORS")

    def body(self, families):
        commands = self.some(lambda: self.command(families), 3)
        commands += [self.rule(family) for family in families]
        commands += [self.pick("*(.bss COMMON)", "*(COMMON) *(.bss)")] * (".bss" in families)
        commands += ["*(.meta*)"] * (".meta" in families)  # Or its orphans would move `.`.
        if ".text" in families and ".rodata" not in self.heads:
            commands.append("*(.text* .fast*)")
        return ["{", *commands, *self.some(lambda: self.command([]), 2), "}"]

    # Output sections

    def trailer(self, families, *, has_address=False, has_load_address=False):
        words = []
        if self.regions and not has_address:
            usual = "ROM" if set(families) & set(READ_ONLY) else "RAM"
            region = self.pick(usual, usual, usual, *self.regions)
            words.append(self.maybe(0.9 if len(families) < 2 else 1, f">{region}"))
        if self.regions and not has_load_address and (self.hides_tables or not has_address):
            words.append(self.maybe(0.3, f"AT>{self.pick('ROM', 'ROM', *self.regions)}"))
        if self.segments and self.chance(0.4):
            words.append(f":{self.segments[len(self.placed) > 2]}")
        words.append(self.maybe(0.2 if self.example.machine == "arm" else 1, f"={self.fill()}"))
        return " ".join(filter(None, words))

    def load_address(self):
        follows = [f"LOADADDR({name}) + SIZEOF({name}) + 0x8000" for name in self.placed[-1:]]
        return f"AT({self.pick(self.address(), *follows)})"

    def section(self, families):
        is_head = bool(families) and families[0] in self.heads
        name = families[0] if is_head or (families and self.chance(0.7)) else self.name(".out")
        address = self.maybe(0.12, self.pick(self.address(), self.address(), "ALIGN(32)"))
        constraint = self.maybe(0.1 * (not is_head), self.pick("ONLY_IF_RO", "ONLY_IF_RW"))
        constraint = "" if ".meta" in families or name == self.moved else constraint
        address = "" if constraint else address
        address = "" if self.regions and address.startswith("ALIGN") else address
        kind = self.maybe(
            0.2, self.pick("NOLOAD", "NOLOAD", "INFO", "COPY", "READONLY", "TYPE=SHT_PROGBITS")
        )
        if constraint:
            kind, name = "", f"{name}.if"
        elif is_head:
            kind = self.maybe(0.5 * (families == [".bss"]), "NOLOAD")
        elif kind == "READONLY" and ".rodata" not in self.heads:
            kind = ""
        elif kind:  # Orphans of its name would each be judged by the one before.
            name = self.name(".out")
        load = self.maybe(0.15 * self.hides_tables, self.load_address())
        alignment = self.maybe(0.3, self.pick(f"ALIGN({self.alignment()})", "ALIGN_WITH_INPUT"))
        inner = self.maybe(
            0.1 * (not constraint and ".meta" not in families), f"SUBALIGN({self.alignment()})"
        )
        head = [name, address, kind and f"({kind})", ":", load, alignment, inner, constraint]
        known = len(self.symbols)
        body = self.body(families)
        if ".meta" in families and kind not in ("INFO", "COPY"):  # GNU ld would half load it.
            body = [line for line in body if not line.startswith(RESERVING)]
            head[1] = head[2] = address = kind = ""
        if kind.startswith(("TYPE", "READONLY")) or name == self.moved:
            body.insert(1, "BYTE(1)")
        # Whether GNU ld keeps these when they are empty depends on its first, provisional layout.
        is_fragile = inner or ("(" in alignment and ". = ALIGN" in str(body))
        if address or (is_fragile and ".meta" not in families):
            body.insert(1, self.pick(". += 1;", "BYTE(1)"))
        trailer = self.trailer(families, has_address=bool(address), has_load_address=bool(load))
        if (
            not is_head or kind or "=" in trailer or "FILL" in str(body)
        ):  # GNU ld forgets a fill just before an orphan.
            body.insert(-1, f"*({name})")
        if constraint:  # It may not be there at all, though GNU ld would still run its commands.
            body = ["{", *(self.rule(family, keep=0) for family in families), "}"]
            del self.symbols[known:]
        else:
            self.placed.append(name)
        return [" ".join(filter(None, head)), *body, trailer]

    def overlay(self, families):
        address, load = self.maybe(0.5, self.address()), self.maybe(0.5, self.load_address())
        lines = [f"OVERLAY {address} : {self.maybe(0.2, 'NOCROSSREFS')} {load}", "{"]
        names = [self.name(".overlay") for _ in families]
        for name, family in zip(names, families, strict=True):
            fill = self.maybe(0.2, "=0x5a")
            lines.append(f"{name} {{ BYTE(1) {self.rule(family)} }} {fill}")
        trailer = self.trailer(families, has_address=bool(address), has_load_address=bool(load))
        self.placed += names
        stem = names[-1][1:]
        return [*lines, "}", trailer, f"{stem}_size = __load_stop_{stem} - __load_start_{stem};"]

    def between(self):
        moves = [f". = ALIGN({self.alignment()});", f". += {self.small()};"]
        return self.pick(*moves, f". = {self.address()};", "", "") or self.assignment()

    def sections(self):
        families = [each for each in FAMILIES if each in self.heads or self.chance(0.7)]
        if self.chance(0.2):
            self.random.shuffle(families)
        lines = [f". = {self.pick('0x1000', '0x2120')};"]
        if self.segments:
            lines.append(f".head : {{ LONG(1) }} {'>ROM' * bool(self.regions)} :one")
        while families:
            count = self.pick(0, 1, 1, 1, 2, 2, 2)
            if ".rodata" not in self.heads:
                count = min(count, 1)
            if set(families[1:2]) & set(self.heads) or ".meta" in families[:2]:
                count = min(count, 1)
            taken, families = families[:count], families[count:]
            is_overlay = len(taken) == 2 and self.chance(0.5) and not self.segments
            is_overlay = is_overlay and taken[0] not in self.heads
            is_overlay = is_overlay and self.hides_tables
            lines += self.overlay(taken) if is_overlay else self.section(taken)
            lines += self.some(self.between, 2)
            if families[:1] == [".data"] and self.chance(0.15):
                lines.append(". = DATA_SEGMENT_ALIGN(CONSTANT(MAXPAGESIZE), 0x400);")
            if (
                ".data" in taken
                and self.has_thread_data
                and (self.chance(0.7) or not self.hides_tables)
            ):
                trailer = self.trailer([".data"])
                lines += [f"{name} : {{ *({name}) }} {trailer}" for name in (".tdata", ".tbss")]
        if self.hides_tables:
            lines.append(f"/DISCARD/ : {{ *({GNU_TABLES}) }}")
        if not self.hides_tables:  # Or its tables may end the script, and orphans go by them.
            lines.append("/DISCARD/ : { *(.note.GNU-stack) }")
        if self.discards:
            lines.append(f"/DISCARD/ : {{ {self.pick('*(.junk)', '*c.o(.j*)')} libc.a ( * ) }}")
        return lines

    # The whole script

    def memory(self):
        attributes = {
            "ROM": ("(rx)", "(rx)", "(rx!w)", "(xi)"),
            "RAM": ("(rwx)", "(w!rx)", "(a)"),
            "AUX": ("(rwx)", "(a)"),
        }
        lines = ["MEMORY", "{"]
        for name, origin in REGIONS.items():
            start = self.pick(hex(origin), hex(origin + 0x104), f"{origin} + {self.constants[0]}")
            words = self.pick(("ORIGIN", "LENGTH"), ("org", "len"), ("o", "l"))
            lines.append(
                f"{name} {self.pick(*attributes[name])} : {words[0]} = {start}, {words[1]} = 96K"
            )
        if self.chance(0.3):
            self.regions.append("ALIAS")
            return [*lines, "}", f'REGION_ALIAS("ALIAS", {self.pick(*REGIONS)});']
        return [*lines, "}"]

    def options(self):
        options = [
            *["--gc-sections"] * self.collects,
            self.maybe(0.1, self.pick("-N", "-n")),
            self.maybe(0.15 * (not self.regions), f"-Ttext={self.address()}"),
            self.moved and f"--section-start={self.moved}={self.address()}",
            self.maybe(0.05, f"--orphan-handling={self.pick('place', 'warn')}"),
            "-zmax-page-size=4096",
            self.maybe(self.example.machine != "arm", "-znorelro"),
        ]
        if self.sorts_by_option:
            options.append(f"--sort-section={self.pick('name', 'alignment')}")
        if self.chance(0.1):
            options.append(f"--defsym=defined={self.number()}")
            self.symbols.append("defined")
        if self.chance(0.05):
            options.append("--just-symbols=rom.elf")
            self.labels.append("in_rom")
        return list(filter(None, options))

    def script(self):
        self.sorts_by_option = self.chance(0.07)
        self.moved = self.maybe(0.15 * (not self.regions), self.pick(".table", ".shared"))
        if self.has_thread_data or ".rodata" not in self.heads:  # Orphans might follow it.
            self.moved = ""
        scripts, options = self.example.scripts, self.options()
        top = ["ENTRY(_start)", self.constant(), *self.some(self.constant, 2)]
        top.append(self.maybe(0.2, f"EXTERN({self.pick(*self.filled)})"))
        top += self.memory() if self.regions else []
        if self.segments:
            top.append("PHDRS { one PT_LOAD; two PT_LOAD FLAGS(7); }")
        inserted = self.chance(0.12) and self.pick(*list(FAMILIES)[:-1])
        self.ruled = {inserted}  # The families that rules have drawn on.
        main = self.sections()
        end = [f"PROVIDE({name} = . + {self.number()});" for name in self.provided]
        end += [f"{name} = {self.pick('.', self.number())};" for name in self.late]
        end.append(self.maybe(0.1, f"NOCROSSREFS(.bss {self.pick(*self.placed)})"))
        names = ["main.ld"]
        if inserted and (targets := [name for name in self.placed[1:] if "overlay" not in name]):
            region = self.maybe(bool(self.regions), ">ROM")
            scripts["scripts/insert.ld"] = (
                f"SECTIONS {{\n.inserted : {{ *({inserted}.?) }} {region}\nafter = .;\n}}\n"
                f"INSERT {self.pick('AFTER', 'BEFORE')} {self.pick(*targets)};\n"
            )
            names.insert(0, "insert.ld")
        if self.chance(0.2):
            scripts["scripts/top.ld"] = "\n".join(top) + "\n"
            is_included = inserted or self.chance(0.5)
            top = ["INCLUDE top.ld"] * bool(is_included)
            names[:0] = [] if is_included else ["top.ld"]
        if self.chance(0.1):
            scripts["scripts/sections.ld"] = "\n".join(main) + "\n"
            main = ["INCLUDE sections.ld"]
        lines = [*top, "SECTIONS", "{", *main, *end[:-1], "}", end[-1]]
        scripts["scripts/main.ld"] = "\n".join(filter(None, lines)) + "\n"
        chosen = ["-Lscripts", *(f"-T{name}" for name in names)]
        if "insert.ld" in names:  # GNU ld's INSERT would take an earlier --defsym with it.
            chosen[-1:-1], options = options, []
        inputs = ["a.o", "b.o", "c.o", "libx.a", *["-lc"] * self.discards]
        self.example.arguments = options + self.pick(chosen + inputs, inputs + chosen)
