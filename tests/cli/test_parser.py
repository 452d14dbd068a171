import argparse
import inspect
import pkgutil
import subprocess
import sys

import pytest

from wearable.cli.parser import COMMANDS, build_parser


def iterate_leaf_parsers(parser):
    parser.load_arguments()
    subparser_actions = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not subparser_actions:
        yield parser
    for action in subparser_actions:
        for subparser in action.choices.values():
            yield from iterate_leaf_parsers(subparser)


@pytest.mark.parametrize("parser", list(iterate_leaf_parsers(build_parser())), ids=lambda parser: parser.prog)
def test_handler_resolves_and_accepts_the_parsed_arguments(parser):
    handler = parser.get_default("handler")
    if isinstance(handler, str):
        handler = pkgutil.resolve_name(handler)
    names = {action.dest for action in parser._actions} | set(parser._defaults)
    inspect.signature(handler).bind(**dict.fromkeys(names - {"help", "handler"}))
    assert parser.description in " ".join(parser.format_help().split())


def list_imported_modules(*arguments):
    program = "import atexit, sys; from wearable.cli import main; atexit.register(lambda: print(*sys.modules)); main()"
    process = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True)
    return set(process.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["service", "--stopped"]], ids=" ".join)
def test_help_and_stopping_the_motors_import_no_large_library(arguments):
    modules = list_imported_modules(*arguments)
    assert "wearable.cli.parser" in modules
    assert not modules & {"numpy", "cv2", "torch", "onnxruntime"}


def test_missing_extra_is_named(run_cli, monkeypatch):
    def fail_to_import(name):
        raise ModuleNotFoundError(name="torch")

    monkeypatch.setattr(pkgutil, "resolve_name", fail_to_import)
    run_cli("train").assert_usage_error("needs torch", f"wearable[{COMMANDS['train'].extra}]")


@pytest.mark.parametrize("arguments", [[], ["walk"], ["data"], ["run", "--colour"]], ids=str)
def test_wrong_command_line_gets_one_line(run_cli, arguments):
    run_cli(*arguments).assert_usage_error("--help")
