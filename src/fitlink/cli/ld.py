"""The command `ld.fitlink`. Start-up is most of a small link, so it imports little."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`.
import gc
import posix
import sys

from fitlink.cli.printing import print_diagnostics
from fitlink.diagnostics import LinkError, error
from fitlink.files import encode_path, failure, remove_drafts
from fitlink.model.arguments import parse_arguments
from fitlink.model.options import Options
from fitlink.model.outcome import Outcome
from fitlink.version import BANNER

# `configure` makes links by the hundred, and some containers have no process to reap children.
WORTH_A_CHILD = 256 << 10

_outcomes: list[Outcome] = []


def main(arguments: list[str] | None = None) -> None:
    gc.disable()
    try:
        status = run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        status = 128 + _signal.SIGPIPE
    except OSError as cause:  # Every other file reports its own failures.
        print_diagnostics(failure("write", "the standard output", cause).diagnostics)
        status = 1
    if _outcomes[-1].options.fork and _outcomes[-1].input_size >= WORTH_A_CHILD:
        from fitlink.native.leaving import leave_memory_to_child

        leave_memory_to_child()
    posix._exit(status)  # The kernel frees memory faster than the interpreter would.


def run(arguments: list[str]) -> int:
    options = Options()
    options.map_inputs = True
    options.default_output = b"a.out"
    outcome = Outcome(options)
    _outcomes.append(outcome)
    for number in (_signal.SIGTERM, _signal.SIGHUP):
        _signal.signal(number, _interrupt)
    try:
        parse_arguments([encode_path(argument) for argument in arguments], options)
        if _answer_queries(options):
            return 0
        from fitlink.driver import run_link
        from fitlink.native.faults import on_bus_error

        on_bus_error(lambda: _input_vanished(outcome))
        if options.plan is None:
            run_link(options, outcome)
        else:
            from fitlink.cli.progress import progress_bar

            with progress_bar() as options.progress:
                run_link(options, outcome)
    except LinkError as refusal:
        outcome.diagnostics += refusal.diagnostics
    except KeyboardInterrupt as interruption:
        remove_drafts(options.output or b"")
        return 128 + int(interruption.args[0] if interruption.args else _signal.SIGINT)
    _print(outcome)
    return int(any(diagnostic.severity == "error" for diagnostic in outcome.diagnostics))


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt(number)


def _input_vanished(outcome: Outcome) -> None:
    from fitlink.passes.find import Finder

    try:
        remove_drafts(outcome.options.output or b"")
        if isinstance(inputs := outcome.state, Finder):
            inputs.remove_output()
            inputs.check_unchanged()
        raise error(
            "cannot-read", "an input could not be read: it was cut short, or its disk failed"
        )
    except LinkError as refusal:
        print_diagnostics(refusal.diagnostics)
    finally:
        posix._exit(1)


def _answer_queries(options: Options) -> bool:
    """Print what was asked about the linker itself, and return whether that was all."""
    if options.help or options.verbose:
        from fitlink.cli.about import default_script, help_text

        print(help_text() if options.help else f"{BANNER}\n{default_script(options)}")
    elif options.version or options.banner:
        print(BANNER)
    return (
        options.help
        or options.version
        or ((options.banner or options.verbose) and not options.inputs)
    )


def _print(outcome: Outcome) -> None:
    for line in outcome.listing:
        print(line)
    for line in outcome.remarks:
        print(f"fitlink: {line}", file=sys.stderr)
    print_diagnostics(outcome.diagnostics)
    if outcome.options.time_passes:
        for step, seconds in [*outcome.times.items(), ("total", sum(outcome.times.values()))]:
            print(f"{step:<10}{seconds * 1000:9.2f} ms", file=sys.stderr)
