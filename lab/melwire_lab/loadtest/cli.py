"""`melwire load`."""

import json
import math
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from melwire.cli import options
from melwire.errors import UsageError

MAX_DEFAULT_RAMP_SECONDS = 5.0
CAPACITY_P95_MS = 1500.0


def _print_notice(line: str) -> None:
    print(f"melwire: {' '.join(''.join(c if c.isprintable() else ' ' for c in line).split())}", file=sys.stderr)


def _validate_options(arguments: dict[str, object], outputs: list[Path]) -> None:
    """Fail before the run, which may be long."""
    for name, value in arguments.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise UsageError(f"--{name.replace('_', '-')} must be a finite number")
    if arguments["pause"] is not None and arguments["duty"] is not None:
        raise UsageError("--pause and --duty both set the pauses: give one of them")
    for path in outputs:
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(f"cannot write {path}: {'it is a directory' if path.is_dir() else 'no such directory'}")
    if arguments["max_wer"] is not None:
        import melwire_lab.evaluation.scoring  # noqa: F401  (names the extra, if it is missing)


def run_load_test(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Audio files, directories or manifests.", readable=False)
    ],
    servers: options.Servers = None,
    streams: Annotated[int, Option(min=1, max=20_000, help="Devices to play at once.")] = 10,
    seconds: Annotated[float, Option(min=1, help="How long each device runs.")] = 30,
    ramp: Annotated[float | None, Option(min=0, help="Seconds over which they join. [5, or half of --seconds]")] = None,
    pause: Annotated[float | None, Option(min=0, help="Mean seconds between a device's utterances. [1]")] = None,
    duty: Annotated[float | None, Option(min=1e-4, max=1, help="Or the share of the time that it speaks.")] = None,
    seed: Annotated[int, Option(help="Decides the recordings, the pauses and the drops.")] = 0,
    profile: options.ProfileName = "es201108",
    partials: Annotated[bool, Option(help="Ask for partials.")] = True,
    pause_ms: Annotated[
        int, Option(help="The trailing silence that ends an utterance. [the server's]", show_default=False)
    ] = 0,
    message_ms: Annotated[int, Option(help="Audio in each message, from 20 to 1000.")] = 100,
    drops_per_minute: Annotated[float, Option(min=0, max=600, help="Drop each connection this often, at random.")] = 0,
    drop_all_at: Annotated[float | None, Option(min=0, help="Drop them all at this second of the run.")] = None,
    all_speak_at: Annotated[float | None, Option(min=0, help="End every pause at this second of the run.")] = None,
    wait: Annotated[float, Option(min=2, help="Seconds to wait for text after the speech ends.")] = 60,
    find_capacity: Annotated[
        bool, Option("--find-capacity", help="Search from --streams for the most that meet the thresholds.")
    ] = False,
    max_p95_ms: Annotated[float | None, Option(min=0, help="Threshold for finals. [1500 in a search]")] = None,
    max_partial_p95_ms: Annotated[float | None, Option(min=0, help="Threshold for first partials.")] = None,
    max_partial_gap_ms: Annotated[float | None, Option(min=0, help="Threshold for the p95 between partials.")] = None,
    max_failed: Annotated[int, Option(min=0, help="Threshold for failed streams.")] = 0,
    max_deferred: Annotated[float | None, Option(min=0, max=1, help="Threshold for the share deferred.")] = None,
    max_wer: Annotated[float | None, Option(min=0, max=1, help="Threshold for word error rate, from 0 to 1.")] = None,
    json_out: Annotated[Path | None, Option("--json", metavar="OUT", help="Also write the results as JSON.")] = None,
    html_out: Annotated[Path | None, Option("--html", metavar="OUT", help="Also write a report with plots.")] = None,
    tables: options.TablePaths = None,
    ca_file: options.CaFile = None,
    allow_plaintext: options.AllowPlaintext = False,
) -> None:
    """Play recordings as many live devices, and time their text. The exit status is 1 if a threshold is missed."""
    _validate_options(dict(locals()), [path for path in (json_out, html_out) if path])
    from melwire.streaming.settings import ClientSettings, StreamSettings
    from melwire_lab.loadtest import capacity, html_report, terminal
    from melwire_lab.loadtest.clips import load_clips
    from melwire_lab.loadtest.fleet import Fleet
    from melwire_lab.loadtest.plan import Plan, compute_mean_seconds
    from melwire_lab.loadtest.summary import Summary, summarize_run
    from melwire_lab.loadtest.tables import format_number
    from melwire_lab.loadtest.thresholds import Thresholds

    settings = StreamSettings(partials=partials, pause_ms=pause_ms, message_ms=message_ms)
    p95_ms = CAPACITY_P95_MS if find_capacity and max_p95_ms is None else max_p95_ms
    thresholds = Thresholds(p95_ms, max_partial_p95_ms, max_partial_gap_ms, max_failed, max_deferred, max_wer)
    clips = load_clips(files, profile, tables or ())
    plan = Plan(
        streams=streams,
        seconds=seconds,
        ramp=min(MAX_DEFAULT_RAMP_SECONDS, seconds / 2) if ramp is None else ramp,
        pause=compute_mean_seconds(clips) * (1 / duty - 1) if duty else 1 if pause is None else pause,
        seed=seed,
        drops_per_minute=drops_per_minute,
        drop_all_at=drop_all_at,
        all_speak_at=all_speak_at,
        wait=wait,
    )
    logs = {}
    with options.resolve_servers(servers, tables) as (urls, key):
        client = ClientSettings(urls, api_key=key, ca_file=ca_file, allow_plaintext=allow_plaintext, give_up_after=None)

        def run_trial(stream_count: int) -> Summary:
            fleet = Fleet(replace(plan, streams=stream_count), clips, client, settings)
            with terminal.open_live_view() as on_tick:
                fleet.run(on_tick)
            logs[stream_count] = fleet.log
            result = summarize_run(fleet)
            if find_capacity:
                verdict = (
                    "; ".join(thresholds.list_violations(result))
                    or f"held, at {format_number(result.final_latency_ms.p95)} ms"
                )
                _print_notice(f"{stream_count} streams: {verdict}")
            return result

        search_result, summary = (
            capacity.find_capacity(run_trial, streams, thresholds) if find_capacity else (None, run_trial(streams))
        )

    violations = thresholds.list_violations(summary)
    terminal.print_summary(summary)
    if search_result:
        print(f"\nCapacity: {search_result}")
    for line in (*summary.warnings, *violations):
        _print_notice(line)
    if json_out:
        fields = {
            **asdict(summary),
            "missed_thresholds": violations,
            "capacity": search_result and asdict(search_result),
        }
        json_out.write_text(json.dumps(fields, indent=1) + "\n")
    if html_out:
        html_out.write_text(
            html_report.render_report(summary, logs[summary.streams], violations, search_result), encoding="utf-8"
        )
    raise typer.Exit(130 if summary.interrupted else int(bool(violations)))
