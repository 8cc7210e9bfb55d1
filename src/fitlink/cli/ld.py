"""The command `ld.fitlink`. Start-up is most of a small link, so it imports little."""

import gc
import sys

from fitlink.cli.process import print_diagnostics, run_command
from fitlink.diagnostics import LinkError
from fitlink.driver import run_link
from fitlink.files import encode_path
from fitlink.model.options import Options
from fitlink.model.options.arguments import parse_arguments
from fitlink.model.outcome import Outcome
from fitlink.native.host.system import exit_now
from fitlink.native.threads import parallel_time
from fitlink.passes.inputs.search_paths import Finder
from fitlink.passes.output.destinations import remove_results
from fitlink.version import BANNER, LINKER_LINE


def main(arguments: list[str]) -> None:
    gc.disable()
    options = Options()
    options.map_inputs = True
    options.default_output = b"a.out"
    outcome = Outcome(options)
    finder = Finder(options)
    status = run_command(
        lambda: _run(arguments, finder, outcome), lambda: _abandon(finder, outcome)
    )
    exit_now(status)


def _run(arguments: list[str], finder: Finder, outcome: Outcome) -> int:
    options = finder.options
    try:
        # A build that asks a compiler for its linker's version passes its own flags too.
        words = ["--version"] if "--version" in arguments else arguments
        parse_arguments([encode_path(word) for word in words], options)
        if _answer_queries(options):
            return 0
        if options.plan is None:
            run_link(finder, outcome)
        else:
            from fitlink.cli.progress import progress_bar

            with progress_bar() as outcome.progress:
                run_link(finder, outcome)
    except LinkError as refusal:
        outcome.diagnostics += refusal.diagnostics
    _print(outcome)
    return int(any(diagnostic.severity == "error" for diagnostic in outcome.diagnostics))


def _abandon(finder: Finder, outcome: Outcome) -> None:
    """End a link whose input was cut short, and name that input if it can be found."""
    remove_results(outcome)
    finder.check_unchanged()


def _answer_queries(options: Options) -> bool:
    """Print what was asked about the linker itself, and return whether that was all."""
    if options.help or options.verbose:
        from fitlink.cli.about import default_script, help_text

        print(help_text() if options.help else f"{LINKER_LINE}\n{default_script(options)}")
    elif options.version:
        print(f"{LINKER_LINE}\n{BANNER}")
    elif options.banner:
        print(LINKER_LINE)
    if options.question:
        from fitlink.cli.about import answer

        print(answer(options))
    is_asked = options.banner or options.verbose or options.question
    has_nothing_to_link = bool(is_asked) and not options.inputs
    return options.help or options.version or has_nothing_to_link


def _print(outcome: Outcome) -> None:
    for line in outcome.listing:
        print(line)
    for line in outcome.remarks:
        print(f"fitlink: {line}", file=sys.stderr)
    color = outcome.options.color
    is_colored = color == "always" or (color == "auto" and sys.stderr.isatty())
    print_diagnostics(outcome.diagnostics, is_colored=is_colored)
    if outcome.options.time_passes:
        sums = {"total": sum(outcome.times.values()), "parallel": parallel_time()}
        for step, seconds in (outcome.times | sums).items():
            print(f"{step:<10}{seconds * 1000:9.2f} ms", file=sys.stderr)
