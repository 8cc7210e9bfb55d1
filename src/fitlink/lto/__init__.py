"""Link-time optimisation, through the GNU plugin interface of gcc and of LLVM's gold plugin.

A link that meets bytecode stops, and this pass takes over:

1. `symbol_load` loads everything again, with a stand-in for each bytecode file that has only its
   symbols. The ordinary resolver thus chooses the archive members and the definitions.
2. `resolutions` tells the plugin what was chosen and who uses it, and the plugin compiles.
3. `replay` loads the same choice with the compiled objects in place of the bytecode, and searches
   the archives for the calls that the compiler made up.

Such a call may need bytecode that has just been optimised away: `puts` needs the firmware's own
`_write`. The steps then repeat with that symbol kept.
"""

from __future__ import annotations

from fitlink.lto.final_load import Choice, LtoFinalLoader
from fitlink.lto.plugins import Plugins
from fitlink.lto.resolutions import Resolutions
from fitlink.lto.symbol_load import LtoSymbolLoader
from fitlink.passes.inputs.load import Loader


def optimise(stopped: Loader) -> Loader:
    """Return the inputs, loaded, with machine code in place of all bytecode."""
    stopped.options.optimising = True
    outcome = stopped.outcome
    remarks = len(outcome.remarks)
    kept: dict[bytes, bool] = {}
    while True:
        del outcome.remarks[remarks:]
        with Plugins(stopped.options, outcome) as plugins:
            symbol_load = LtoSymbolLoader(stopped, plugins, kept)
            symbol_load.load()
            outcome.finished("load")
            choice = compile_bytecode(symbol_load, plugins)
            outcome.finished("lto")
        outcome.listing.clear()
        inputs = LtoFinalLoader(symbol_load, choice, stopped.options, outcome)
        inputs.load()
        # Each round keeps more of a finite set of names, so this ends.
        missed = inputs.missed()
        if missed.keys() <= kept.keys():
            return inputs
        kept |= missed


def compile_bytecode(symbol_load: LtoSymbolLoader, plugins: Plugins) -> Choice:
    units = symbol_load.units()
    resolutions = Resolutions(symbol_load, units)
    choice = Choice(symbol_load, resolutions)
    for unit, answers in zip(units, resolutions.answers, strict=True):
        choice.replace(unit, plugins.compile(unit, answers))
    return choice
