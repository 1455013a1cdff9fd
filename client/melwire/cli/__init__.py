"""The `melwire` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import logging
import os
import sys
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from melwire.cli import files, listen, transcribe
from melwire.errors import MelwireError

# The server and the lab register their commands here, so that the client imports neither.
COMMAND_ENTRY_POINTS = "melwire.commands"


def _print_version(requested: bool) -> None:
    if requested:
        print(f"melwire {version('melwire')}", flush=True)
        raise typer.Exit


def _parse_global_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Speech to text over a few kilobits a second."""


def create_app() -> typer.Typer:
    app = typer.Typer(
        callback=_parse_global_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.command("transcribe")(transcribe.transcribe_files)
    app.command("listen")(listen.listen_to_source)
    app.command("features")(files.write_features)
    app.command("encode")(files.encode_file)
    for entry_point in entry_points(group=COMMAND_ENTRY_POINTS):
        command = entry_point.load()
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=entry_point.name)
        else:
            app.command(entry_point.name)(command)
    return app


def _discard_unwritable_output() -> None:
    """Otherwise the interpreter's final flush reports the same error again, and sets the exit status to 120."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin on the cores that the model needs
    logging.basicConfig(format="melwire: %(message)s")
    try:
        create_app()(prog_name="melwire")
    except MelwireError as error:
        sys.exit(f"melwire: {error}")
    except OSError as error:
        _discard_unwritable_output()
        sys.exit(f"melwire: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
