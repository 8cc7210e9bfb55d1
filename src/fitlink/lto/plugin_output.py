"""A link that ends in LLVM's plugin, which writes ThinLTO's indexes, or bitcode, or assembly.

Names are resolved as for a whole link. All the bitcode is then one unit, since a build system
expects an index for each file, even for one after --start-lib that the link does not need.
"""

from fitlink.diagnostics import error
from fitlink.lto.plugins import Plugins, Process, Unit
from fitlink.lto.resolutions import Resolutions
from fitlink.lto.symbol_load import SymbolLoad
from fitlink.lto.used_symbols import mark_exports, named_symbols, overridden_symbols
from fitlink.model.outcome import Outcome
from fitlink.passes.inputs.load import load_inputs
from fitlink.passes.inputs.search_paths import Finder
from fitlink.passes.output.destinations import check_destinations

LIST_OPTION = b"thinlto-index-only="


def write_plugin_output(finder: Finder, outcome: Outcome) -> None:
    with Plugins(finder.options, outcome) as plugins:
        load = SymbolLoad(plugins, {})
        inputs = load_inputs(finder, outcome, load)
        check_destinations(outcome)
        outcome.stop_on_errors()
        reader = next((each for each in plugins.readers.values() if each.is_llvm), None)
        if reader is None or not (load.claimed or load.optional):
            _write_empty_list(outcome)
            return
        unit = Unit(reader, alone=False)
        unit.members = [each for each in load.claimed.values() if each.reader is reader]
        mark_exports(inputs)
        named, overridden = list(named_symbols(inputs)), overridden_symbols(inputs.script)
        resolutions = Resolutions(inputs, [unit], named, overridden, load.preserved)
        if not inputs.options.allow_multiple_definitions:
            outcome.add(resolutions.duplicates[: inputs.options.error_limit or None])
            outcome.stop_on_errors()

        offers = [(each.file, load.offers[each.file]) for each in unit.members]
        chosen = {extent for _, extent in offers}
        unused = [
            (each.file, extent)
            for each, extent in load.optional.values()
            if each.reader is reader and extent not in chosen
        ]
        process = Process(reader.path, reader.arguments, plugins)
        process.replace([*inputs.options.wrapped, *overridden])
        for file, extent in offers + unused:
            process.claim(file, extent)
        answers = [*resolutions.answers[0], *[None] * len(unused)]
        process.compile_and_exit(answers)
        outcome.remarks += process.said()


def _write_empty_list(outcome: Outcome) -> None:
    """A link with no bitcode has no indexes, but the next step of the build reads their list."""
    options = outcome.options
    given = [word for words in (*options.plugins.values(), options.llvm_options) for word in words]
    if not any(word.startswith(LIST_OPTION[:-1]) for word in given):
        raise error("no-input", "no input holds LLVM bitcode, so the plugin has nothing to write")
    for word in given:
        if word.startswith(LIST_OPTION):
            outcome.outputs.write(word.removeprefix(LIST_OPTION), b"")
