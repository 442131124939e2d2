"""Parses the command line, and turns a report into output and an exit code."""

import argparse
import io
import json
import logging
import sys
from collections.abc import Sequence

from jupyter_core.paths import jupyter_config_path
from traitlets import TraitError
from traitlets.config import Application

from .. import __version__
from ..core.text import plain
from ..settings.options import KernelRecovery
from . import stored
from .report import Report, Trouble

_EXIT_CODES = "Exit codes: 0, all is well; 1, a problem was found; 2, the command could not run."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "jupyter kernel-recovery",
        description="Check and inspect kernel recovery.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("--json", action="store_true", help="print JSON")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, words: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=words, description=words, epilog=_EXIT_CODES)
        command.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print JSON"
        )
        for folder in ("state", "snapshot") if name != "drill" else ():
            command.add_argument(f"--{folder}-dir", help=f"in place of the configured {folder}_dir")
        return command

    add("doctor", "check that deaths can be noticed, explained and recovered from")
    incidents = add("incidents", "list incidents, or show one")
    incidents.add_argument("id", nargs="?", help="an incident's id, or the start of it")
    snapshots = add("snapshots", "list or remove snapshots")
    snapshots.add_argument("action", nargs="?", choices=["list", "remove"], default="list")
    snapshots.add_argument(
        "ids", nargs="*", metavar="id", help="a snapshot's id, or the start of it"
    )
    snapshots.add_argument("--all", action="store_true", help="remove all that no kernel is using")
    faults = add("drill", "inject faults into a scratch kernel on one of your running servers")
    faults.add_argument("--port", type=int, help="which server, if you have several")
    faults.add_argument("--kernel", default="python3", help="a Python kernelspec (%(default)s)")
    faults.add_argument("--memory", action="store_true", help="also fill memory up to its limit")
    return parser


def _settings(options: argparse.Namespace) -> KernelRecovery:
    """Read the config files as a server would."""
    app = Application()
    for name in ("jupyter_config", "jupyter_server_config", "jupyter_lab_config"):
        app.load_config_file(name, path=jupyter_config_path())
    given = {name: vars(options)[name] for name in ("state_dir", "snapshot_dir")}
    try:
        return KernelRecovery(config=app.config, **{k: v for k, v in given.items() if v})
    except TraitError as error:
        raise Trouble(str(error)) from None


def _run(options: argparse.Namespace) -> Report:
    # These two import jupyter_server, which takes seconds.
    if options.command == "drill":
        from . import drill

        return drill.run(options.port, options.kernel, memory=options.memory)
    settings = _settings(options)
    if options.command == "doctor":
        from . import doctor

        return doctor.run(settings)
    if options.command == "incidents":
        return stored.incidents(settings, options.id)
    if options.action == "remove":
        return stored.remove_snapshots(settings, options.ids, everything=options.all)
    if options.ids or options.all:
        raise Trouble("Ids and --all go with `snapshots remove`.")
    return stored.snapshots(settings)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, what is redirected gets a code page that lacks most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    try:
        report = _run(options)
    except (Trouble, OSError) as trouble:
        if options.json:
            print(json.dumps({"error": str(trouble)}))
        print(plain(str(trouble)), file=sys.stderr)
        return 2
    print(json.dumps(report.data, indent=2) if options.json else plain("\n".join(report.lines)))
    return 0 if report.ok else 1
