"""`melwire lab`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from melwire.cli import options
from melwire_lab.compare_cli import compare_front_ends
from melwire_lab.training import cli as training_cli

app = typer.Typer(
    help="Measure accuracy, and train tables and feature adapters.", no_args_is_help=True, rich_markup_mode=None
)


def measure_wer(
    manifest_path: Annotated[
        Path, Argument(metavar="MANIFEST", help="A manifest with the columns path and text.", readable=False)
    ],
    profile: options.ProfileName = "es201108",
    servers: options.Servers = None,
    tables: options.TablePaths = None,
    ca_file: options.CaFile = None,
    allow_plaintext: options.AllowPlaintext = False,
    json_path: Annotated[Path | None, Option("--json", metavar="OUT", help="Also write the results as JSON.")] = None,
) -> None:
    """Measure the word error rate of a manifest, through the real client and server."""
    from melwire.async_client import AsyncClient
    from melwire_lab.evaluation.manifest import read_manifest
    from melwire_lab.evaluation.wer import score_recordings

    recordings = read_manifest(manifest_path, required_columns=("text",))
    with options.resolve_servers(servers, tables) as (urls, api_key):
        client = AsyncClient(
            urls,
            profile=profile,
            tables=tables or (),
            api_key=api_key,
            ca_file=ca_file,
            allow_plaintext=allow_plaintext,
        )
        result = score_recordings(client, recordings)
    print(f"{profile}: {result}")
    if json_path:
        json_path.write_text(json.dumps({"profile": profile, **result.serialize_fields()}, indent=1))


app.command("compare")(compare_front_ends)
app.command("wer")(measure_wer)
app.command("train")(training_cli.train_profile)
app.command("probes")(training_cli.fit_probes)
app.command("prune")(training_cli.find_pruned_units)
