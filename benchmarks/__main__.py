"""Time each feature beside its peer, in one run: `python -m benchmarks [NAME ...]`. Keep the machine idle."""

import argparse
from collections.abc import Iterator
from importlib import import_module
from itertools import chain

from benchmarks.timing import Result, print_table

BENCHMARKS = ("kernels", "readers", "diagnosis", "monitoring", "twodpca", "epochs", "to99", "hour", "sweep", "waits")
OPTIONAL_BENCHMARKS = ("batches",)


def run_benchmark(name: str, options: argparse.Namespace) -> Iterator[Result]:
    # Each benchmark imports only the peers that it needs.
    if name in ("kernels", "readers", "diagnosis", "monitoring"):
        yield from import_module(f"benchmarks.{name}").run()
    elif name == "twodpca":
        source = f"data.manifest={options.manifest}" if options.manifest else f"data.root={options.cwru or 'null'}"
        for draw_count in (2, 20):
            yield from import_module("benchmarks.twodpca").run(source, draw_count)
    elif name == "batches":
        yield from import_module("benchmarks.batches").run(options.released)
    elif name == "epochs":
        yield from import_module("benchmarks.training").epochs()
    elif name == "to99":
        yield import_module("benchmarks.training").to_99_percent(options.cwru or "null", options.weights)
    elif name == "hour":
        yield from import_module("benchmarks.commands").time_long_recordings()
    elif name == "sweep":
        yield import_module("benchmarks.commands").time_sweep()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"by default {BENCHMARKS}; on request {OPTIONAL_BENCHMARKS}"
    )
    parser.add_argument("--released", help="for `batches`: a checkout of release 0.2.0")
    parser.add_argument("--cwru", help="a directory of CWRU files; by default they are downloaded")
    parser.add_argument("--manifest", help="a table of CWRU files, for the benchmarks that need all loads")
    parser.add_argument("--weights", default="imagenet", help="SqueezeNet's weights; by default they are downloaded")
    options = parser.parse_args()
    if unknown_names := set(options.names) - {*BENCHMARKS, *OPTIONAL_BENCHMARKS}:
        parser.error(f"there is no benchmark {min(unknown_names)}")
    if "batches" in options.names and not options.released:
        parser.error("`batches` needs --released")
    names = options.names or BENCHMARKS
    if set(names) != {"waits"}:
        print_table(result for name in names for result in run_benchmark(name, options))
    if "waits" in names:
        print("\n| step | time | peak memory |\n| --- | ---: | ---: |")
        commands, monitoring, readers = (
            import_module(f"benchmarks.{name}") for name in ("commands", "monitoring", "readers")
        )
        for step, cost in chain(commands.measure_commands(), monitoring.memory(), readers.memory()):
            print(f"| {step} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
