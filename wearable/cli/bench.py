"""`wearable bench`. The benchmarks and their options are listed in `wearable_bench.registry`."""

import argparse
from importlib import import_module


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Imported by name, because the device package must have no static dependency on the tool packages.
    registry = import_module("wearable_bench.registry")
    registry.add_benchmark_parsers(parser.add_subparsers(required=True, metavar="NAME"))
