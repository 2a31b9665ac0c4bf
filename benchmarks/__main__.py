"""The command line: one subcommand for each module in `benchmarks.races`."""

import argparse
import os
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

from benchmarks import races
from benchmarks.session import Session
from benchmarks.workloads import DEFAULT_CACHE


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    add = common.add_argument
    add("--only", nargs="+", metavar="CASE", help="such as photo, photo-16 or '*-256'")
    add("--ours", action="store_true", help="time no peer, and save nothing")
    add("--rows", type=int, help="a trial on at most this many rows, which saves nothing")
    add("--resume", action="store_true", help="skip the cases that have a saved result")
    add("--seconds", type=float, help="start no case after this long")
    add("--data", type=Path, help="the folder of files that no package provides")
    add("--cache", type=Path, default=DEFAULT_CACHE, help="for workloads and saved results")
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    commands = parser.add_subparsers(required=True, metavar="RACE")
    for found in pkgutil.iter_modules(races.__path__):
        race = import_module(f"{races.__name__}.{found.name}")
        summary = str(race.__doc__).splitlines()[0]
        command = commands.add_parser(found.name, parents=[common], help=summary)
        command.set_defaults(race=race)
        if hasattr(race, "add_arguments"):
            race.add_arguments(command)
    return parser


def main() -> int:
    options = _parser().parse_args()
    race = vars(options).pop("race")
    needed = getattr(race, "ENVIRONMENT", {})
    if not needed.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | needed)
    if "OPENBLAS_CORETYPE" in os.environ.keys() - needed.keys() and not options.ours:
        raise SystemExit("OPENBLAS_CORETYPE is set, which can slow the peers. Unset it.")
    session = Session(options)
    race.run(session)
    if not session.matched and options.only:
        raise SystemExit(f"No case matches {' '.join(options.only)}.")
    return int(session.failed)


if __name__ == "__main__":
    sys.exit(main())
