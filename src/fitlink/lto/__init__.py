"""Link-time optimisation, through the GNU plugin interface of gcc and of LLVM's gold plugin.

A link that meets bytecode stops, and this pass takes over:

1. `symbol_load` loads everything again, with a stand-in for each bytecode file that has only its
   symbols. The ordinary resolver thus chooses the archive members and the definitions.
2. `resolutions` tells the plugin what was chosen and who uses it, and the plugin compiles.
3. `final_load` loads the same choice with the compiled objects in place of the bytecode, and
   searches the archives for the calls that the compiler made up.

Such a call may need bytecode that has just been optimised away: `puts` needs the firmware's own
`_write`. The steps then repeat with that symbol kept.
"""

from fitlink.lto.final_load import Compiled, FinalLoad
from fitlink.lto.plugins import Plugins
from fitlink.lto.resolutions import Resolutions
from fitlink.lto.symbol_load import SymbolLoad
from fitlink.lto.units import choose_units
from fitlink.lto.used_symbols import mark_exports, named_symbols, overridden_symbols
from fitlink.model.outcome import Outcome
from fitlink.passes.inputs.load import load_inputs
from fitlink.passes.inputs.loaded import Inputs
from fitlink.passes.inputs.search_paths import Finder


def optimise(finder: Finder, outcome: Outcome) -> Inputs:
    """Return the inputs, with machine code in place of all bytecode."""
    remarks = len(outcome.remarks)
    kept: dict[bytes, bool] = {}
    while True:
        del outcome.remarks[remarks:]
        compiled = _compile(finder, outcome, kept)
        final = FinalLoad(compiled)
        inputs = _load_compiled(finder, outcome, final)
        # Each round keeps more of a finite set of names, so this ends.
        missed = final.missed(inputs.graph)
        if missed.keys() <= kept.keys():
            break
        kept |= missed
    return inputs


def _load_compiled(finder: Finder, outcome: Outcome, load: FinalLoad) -> Inputs:
    """Every later load, and each load from that one, has the same compiled objects."""
    inputs, compiled = load_inputs(finder, outcome, load), load.choice
    inputs.reload = lambda other: _load_compiled(finder, other, FinalLoad(compiled))
    return inputs


def _compile(finder: Finder, outcome: Outcome, kept: dict[bytes, bool]) -> Compiled:
    with Plugins(finder.options, outcome) as plugins:
        load = SymbolLoad(plugins, kept)
        inputs = load_inputs(finder, outcome, load)
        outcome.finished("load")
        mark_exports(inputs)
        named, overridden = [*named_symbols(inputs), *kept], overridden_symbols(inputs.script)
        units = choose_units(load, inputs, overridden)
        resolutions = Resolutions(inputs, units, named, overridden, load.preserved)
        if not inputs.options.allow_multiple_definitions:
            outcome.add(resolutions.duplicates[: inputs.options.error_limit or None])
            outcome.stop_on_errors()
        compiled = Compiled(load, inputs, resolutions)
        for unit, answers in zip(units, resolutions.answers, strict=True):
            compiled.replace(unit, plugins.compile(unit, answers))
        outcome.finished("lto")
    return compiled
