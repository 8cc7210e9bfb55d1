"""A C++ firmware that uses the standard containers, built with gcc for a Cortex-M3."""

import shlex

from linking import compile_, write
from support import run

COMPILER = "arm-none-eabi-g++"
CORE = ["-mcpu=cortex-m3", "--specs=nano.specs"]
EXPECTED = "3 sensors, 2 motors, 4 jobs, total 111\n"
SCRIPT = """
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 512K  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 128K }
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) KEEP(*(.init)) KEEP(*(.fini)) *(.rodata*) } > FLASH
  .ARM.extab : { *(.ARM.extab*) } > FLASH
  .ARM.exidx : { __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; } > FLASH
  .eh_frame : { KEEP(*(.eh_frame)) } > FLASH
  .init_array : { __init_array_start = .; KEEP(*(.init_array*)) __init_array_end = .; } > FLASH
  .fini_array : { __fini_array_start = .; KEEP(*(.fini_array*)) __fini_array_end = .; } > FLASH
  .data : ALIGN(4) { data_start = .; *(.data*) data_end = .; } > RAM AT> FLASH
  .bss : ALIGN(4) { __bss_start__ = .; *(.bss* COMMON) __bss_end__ = .; } > RAM
  data_image = LOADADDR(.data); end = ALIGN(8); __end__ = end; stack_top = 0x20020000;
}
"""
SOURCE = r"""
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

extern "C" char data_start[], data_end[], data_image[], stack_top[];
extern "C" void _start();
extern "C" void reset() { std::memcpy(data_start, data_image, data_end - data_start); _start(); }
__attribute__((section(".vectors"), used))
static void *const vectors[] = {stack_top, (void *)reset};

struct Device { virtual ~Device() = default; virtual int read() const = 0; };
struct Sensor : Device { int heat; Sensor(int v) : heat(v) {} int read() const { return heat; } };
struct Motor : Device { int speed; Motor(int v) : speed(v) {} int read() const { return speed; } };
enum class Channel : int { a, b };

template <class Kind> struct Registry {
    std::vector<std::unique_ptr<Kind>> owned;
    std::map<std::string, Kind *> by_name;
    std::unordered_map<int, Kind *> by_id;
    std::deque<Kind *> ready;
    void add(const char *name, int value) {
        owned.push_back(std::make_unique<Kind>(value));
        by_id[value] = by_name[name] = owned.back().get();
        ready.push_back(owned.back().get());
    }
    int drain() {
        int sum = 0;
        for (; !ready.empty(); ready.pop_front()) sum += by_id.at(ready.front()->read())->read();
        return sum;
    }
};
Registry<Sensor> sensors;
Registry<Motor> motors;

int main() {
    sensors.add("heat", 20), sensors.add("light", 30), sensors.add("tilt", 4);
    motors.add("left", 22), motors.add("right", 23);
    std::vector<int> readings = {9, 2, 5};
    std::map<int, unsigned> counts;
    std::map<Channel, int> limits = {{Channel::a, 3}, {Channel::b, 6}};
    std::list<std::function<int()>> jobs = {
        [] { return sensors.drain(); },
        [] { return motors.drain(); },
        [&] { std::sort(readings.begin(), readings.end()); return readings[1] + ++counts[7]; },
        [&] { return limits[Channel::b]; },
    };
    int total = 0;
    for (auto &job : jobs) total += job();
    std::printf("%u sensors, %u motors, %u jobs, total %d\n", sensors.by_name.size(),
                motors.by_name.size(), jobs.size(), total);
}
"""


def build():
    """Compile it in this folder, and return the arguments that gcc gives its linker."""
    flags = [*CORE, "-Os", "-fno-exceptions", "-fno-rtti", "-ffunction-sections", "-fdata-sections"]
    words = [compile_("containers.cc", SOURCE, *flags, compiler=COMPILER), *CORE]
    words += ["--specs=rdimon.specs", "-T", write("containers.ld", SCRIPT), "-Wl,--gc-sections"]
    lines = run(COMPILER, "-###", "-fno-use-linker-plugin", *words).stderr.splitlines()
    return next(shlex.split(line)[1:] for line in lines if "collect2" in line)
