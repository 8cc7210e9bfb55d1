"""Random projects: chains of shared libraries and a program, made of objects and archives.

A few names are defined and used all over a project, so that they meet in every order. Each object
that gets loaded marks the variables that it uses as the program starts. As the program ends, it
prints what it sees: which object's function it calls, and who has marked each variable.
"""

import random
from dataclasses import dataclass, field

FUNCTIONS = ["f0", "f1", "f2", "f3", "f4"]
VARIABLES = ["v0", "v1", "v2", "v3"]
NAMES = FUNCTIONS + VARIABLES
FIRST_MARK = 8  # A variable's low bits hold the number of the object that initialised it.

# It runs the constructors, and then the destructors through the function that the loader passes.
START = """
.globl _start
_start: mov %rdx, %r12
  lea __init_array_start(%rip), %rbx
1: lea __init_array_end(%rip), %rax
  cmp %rax, %rbx
  je 2f
  call *(%rbx)
  add $8, %rbx
  jmp 1b
2: call *%r12
  mov $60, %eax
  xor %edi, %edi
  syscall
"""

C_REPORT = """
static void report(long object, long name, long value) {
  long record[3] = {object, name, value}, call = 1;
  __asm__ volatile("syscall" : "+a"(call) : "D"(1), "S"(record), "d"(24) : "rcx", "r11", "memory");
}
"""


@dataclass
class Symbol:
    name: str
    kind: str  # "use", "initialised", "zero" or "common". A function is "initialised".
    weak: bool = False
    visibility: str = ""
    version: str = ""  # Such as "@V1" or "@@V2".
    words: int = 1

    @property
    def label(self):
        """What its own file calls it."""
        return f"{self.name}_versioned" if self.version else self.name


@dataclass
class Object:
    number: int
    symbols: list[Symbol]
    code: str  # "pic", "pie" or "fixed"
    bytecode: bool

    @property
    def name(self):
        return f"o{self.number}.o"

    def assembly(self):
        lines, marks, reports = [], [], []
        for symbol in self.symbols:
            lines += self._declaration(symbol)
            fetch = [self._address(symbol), "test %rax, %rax", "jz 1f"]
            if symbol.name in VARIABLES:
                marks += [*fetch, f"btsq ${FIRST_MARK + self.number}, (%rax)", "1:"]
            value = "mov (%rax), %rax" if symbol.name in VARIABLES else "call *%rax"
            reports += [*fetch, value, "1:", *self._report(NAMES.index(symbol.name))]
        lines += [".text", "mark:", *marks, "ret", "report:", *reports]
        lines += ["xor %eax, %eax", *self._report(-1), "ret"]
        for table, function in (("init", "mark"), ("fini", "report")):
            lines += [f'.section .{table}_array,"aw"', ".balign 8", f".quad {function}"]
        return "\n".join(lines) + "\n"

    def _declaration(self, symbol):
        label, size = symbol.label, 8 * symbol.words
        lines = [f".{symbol.visibility} {label}"] if symbol.visibility else []
        if symbol.kind == "common":
            return [*lines, f".comm {label}, {size}, 8"]
        lines.append(f".weak {label}" if symbol.weak else f".globl {label}")
        if symbol.version:
            ending = "" if symbol.kind == "use" else ", remove"
            lines.append(f".symver {label}, {symbol.name}{symbol.version}{ending}")
        if symbol.kind == "use":
            return lines
        if symbol.name in FUNCTIONS:
            body = [".text", f".type {label}, @function", f"{label}: mov ${self.number}, %eax; ret"]
        elif symbol.kind == "zero":
            body = [".bss", f".type {label}, @object", f"{label}: .zero {size}"]
        else:
            fill = f".fill {symbol.words}, 8, {self.number}"
            body = [".data", f".type {label}, @object", f"{label}: {fill}"]
        return [*lines, body[0], ".balign 8", *body[1:], f".size {label}, . - {label}"]

    def _address(self, symbol):
        """As gcc would take it."""
        if symbol.version and symbol.kind != "use":
            return f"mov ${self.number}, %eax; jmp 1f"
        if self.code == "fixed":
            return f"mov ${symbol.label}, %eax"
        is_direct = symbol.kind != "use" or (symbol.name in VARIABLES and not symbol.weak)
        if self.code == "pie" and is_direct:
            return f"lea {symbol.label}(%rip), %rax"
        return f"mov {symbol.label}@GOTPCREL(%rip), %rax"

    def _report(self, name):
        record = ["push %rax", f"push ${name}", f"push ${self.number}", "mov %rsp, %rsi"]
        return [*record, "mov $1, %eax; mov $1, %edi; mov $24, %edx; syscall; add $24, %rsp"]

    def c(self):
        lines, marks, reports = [C_REPORT], "", f"report({self.number}, -1, 0);"
        for symbol in self.symbols:
            name, is_use = symbol.name, symbol.kind == "use"
            attributes = ["weak"] * symbol.weak + ["common"] * (symbol.kind == "common")
            attributes += [f'visibility("{symbol.visibility}")'] * bool(symbol.visibility)
            head = f"{'extern' * is_use} __attribute__(({', '.join(attributes)})) long {name}"
            if name in FUNCTIONS:
                lines.append(f"{head}(void)" + (";" if is_use else f"{{ return {self.number}; }}"))
            else:
                value = f" = {{{self.number}}}" if symbol.kind == "initialised" else ""
                lines.append(f"{head}[{'' if is_use else symbol.words}]{value};")
                marks += f"if ({name}) *{name} |= 1L << {FIRST_MARK + self.number};"
            seen = f"{name}()" if name in FUNCTIONS else f"*{name}"
            reports += f"report({self.number}, {NAMES.index(name)}, {name} ? {seen} : 0);"
        lines.append(f"__attribute__((constructor)) static void mark(void) {{ {marks} }}")
        lines.append(f"__attribute__((destructor)) static void tell(void) {{ {reports} }}")
        return "\n".join(lines) + "\n"


@dataclass
class Link:
    output: str
    options: list[str] = field(default_factory=list)
    objects: list[Object] = field(default_factory=list)
    archives: dict[str, list[Object]] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)  # With the options that go between them.
    version_script: str = ""
    libraries: list["Link"] = field(default_factory=list)  # All that were made before it.

    @property
    def symbols(self):
        return [symbol for each in self.all_objects for symbol in each.symbols]

    @property
    def has_bytecode(self):
        return any(each.bytecode for each in self.all_objects)

    @property
    def all_objects(self):
        return self.objects + [each for members in self.archives.values() for each in members]


class Project:
    """`links` are in the order that they must be made, and the last is the program."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = 0
        self.uses_lto = seed % 5 == 0
        self.links = []
        self.exports = {}  # For each library, about what it offers: names with their versions.
        for number in range(self.random.randint(1, 4)):
            self.links.append(self._library(number))
        self.links.append(self._program())

    def _chance(self, probability):
        return self.random.random() < probability

    def _some(self, items, probability):
        return [item for item in items if self._chance(probability)]

    def _library(self, number):
        link = Link(f"libl{number}.so", ["-shared", "-soname", f"libl{number}.so"])
        versions = [f"L{number}_1", f"L{number}_2"] if self._chance(0.4) else []
        self._fill(link, "pic", versions, self.uses_lto and self._chance(0.15))
        link.options += self._some(["-Bsymbolic-functions", "--no-allow-shlib-undefined"], 0.05)
        if versions:
            names = self.random.sample(NAMES, len(NAMES))
            hidden = self.random.choice(["", "", "local: *;", f"local: {names[8]};"])
            first, second = ("; ".join(part) for part in (names[:4], names[4:8]))
            link.version_script = (
                f"{versions[0]} {{ global: {first}; {hidden} }};\n"
                f"{versions[1]} {{ global: {second}; }} {versions[0]};\n"
            )
        self.exports[link.output] = [
            (symbol.name, symbol.version.replace("@@", "@"))
            for each in link.objects
            for symbol in each.symbols
            if symbol.kind != "use" and symbol.visibility != "hidden"
        ]
        return link

    def _program(self):
        code = self.random.choice(["pic", "pie", "pie", "fixed"])
        link = Link("program", ["-dynamic-linker", "/lib64/ld-linux-x86-64.so.2"])
        link.options += ["-pie"] * (code != "fixed")
        link.options += self._some(["--export-dynamic", "--gc-sections"], 0.15)
        self._fill(link, code, [], self.uses_lto)
        link.inputs.insert(0, "../start.o")
        link.inputs += ["--no-as-needed", "-l:libc.so.6"]  # The loader cannot do without it.
        return link

    def _fill(self, link, code, versions, lto):
        link.libraries = list(self.links)
        link.options += ["-rpath-link", "."] if self._chance(0.97) else []
        libraries = self._some(self.exports, 0.6) or list(self.exports)[-1:]
        self.random.shuffle(libraries)
        strong = set()
        versioned = self._some(FUNCTIONS, 0.35) if versions else []
        suffixes = {name: self._suffixes(versions) for name in versioned}

        def objects(most, is_member):
            return [
                self._object(code, suffixes, lto and self._chance(0.6), strong, is_member)
                for _ in range(self.random.randint(1, most))
            ]

        link.objects = objects(2, False)
        for _ in range(self.random.choice([0, 0, 1] if code == "pic" else [0, 1, 1, 2])):
            members = objects(2, True)
            link.archives[f"liba{self.count}.a"] = members
        _drop_three_way_clashes(link)
        offered = [export for library in libraries for export in self.exports[library]]
        # GNU ld binds name@VERSION to an object's plain name, which defeats the purpose.
        own = {each.name for each in link.symbols}
        offered = [(name, "" if name in own else version) for name, version in offered]
        offered += [(each.name, "") for each in link.symbols]
        for each in link.all_objects:
            self._add_uses(each, offered)

        later = [[f"../{name}"] for name in link.archives]
        later += [
            [self.random.choice(["--as-needed", "--no-as-needed"]), f"./{name}"]
            for name in libraries
        ]
        later += [[f"../{each.name}"] for each in link.objects[1:]]
        self.random.shuffle(later)
        words = [word for item in later for word in item]
        words = ["--start-group", *words, "--end-group"] if self._chance(0.2) else words
        link.inputs = [f"../{link.objects[0].name}", *words]

    def _suffixes(self, versions):
        """A name is defined at most once for each version, and has at most one default."""
        default = self.random.choice([*versions, ""])
        suffixes = ["@" * (1 + (version == default)) + version for version in versions]
        return self.random.sample(suffixes, len(suffixes))

    def _object(self, code, suffixes, bytecode, strong, is_member):
        self.count += 1
        symbols = []
        for name in self._some(NAMES, 0.2 if is_member else 0.28):
            if name in suffixes:
                if suffixes[name] and not bytecode:
                    symbols.append(Symbol(name, "initialised", version=suffixes[name].pop()))
                continue
            kinds = ["initialised", "initialised", "zero", "common", "common"]
            symbol = Symbol(name, self.random.choice(kinds) if name in VARIABLES else kinds[0])
            if symbol.kind != "common":
                symbol.weak = self._chance(0.95 if name in strong else 0.2)
                strong.update([] if symbol.weak else [name])
            symbol.words = self.random.choice([1, 1, 1, 2, 4])
            symbol.visibility = self.random.choice([""] * 20 + ["protected", "protected", "hidden"])
            symbols.append(symbol)
        return Object(self.count, symbols, code, bytecode)

    def _add_uses(self, holder, offered):
        """Mostly of what is there to be had, so that most links succeed."""
        wishes = self.random.sample(offered, min(len(offered), self.random.randint(0, 3)))
        uses = [
            Symbol(name, "use", self._chance(0.15), version="" if holder.bytecode else version)
            for name, version in wishes
        ]
        uses += [Symbol(name, "use", self._chance(0.75)) for name in self._some(NAMES, 0.08)]
        for use in uses:
            if all(use.name != each.name for each in holder.symbols):
                use.weak &= not use.version
                holder.symbols.append(use)


def _drop_three_way_clashes(link):
    """A common symbol, a weak definition and a library's initial value, all of one name.

    GNU ld gives no one answer to compare with: any may win, or it fails, or its output is damaged.
    """
    clashing = {each.name for each in link.symbols if each.kind == "common"} & {
        each.name
        for library in link.libraries
        for each in library.symbols
        if each.kind == "initialised" and not each.weak
    }
    for holder in link.all_objects:
        holder.symbols = [
            each for each in holder.symbols if not (each.weak and each.name in clashing)
        ]
