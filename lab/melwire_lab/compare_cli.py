"""`melwire lab compare`. It is outside the `compare` package, whose import needs the `lab` extra."""

import json
import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from melwire.extras import require_extra


def _split_names(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]


def compare_front_ends(
    source: Annotated[
        Path | None,
        Argument(
            metavar="[DIRECTORY|MANIFEST]",
            help="A directory with a subdirectory for each class, or a manifest with a path column.",
            readable=False,
        ),
    ] = None,
    plan_path: Annotated[
        Path | None, Option("--plan", metavar="TOML", help="Tasks, candidates and cues. Options override it.")
    ] = None,
    candidates: Annotated[
        str | None,
        Option(
            metavar="A,B,...",
            help="Names such as es201108, log-spectrum or leaf; the groups 1980, spectra, log-mel, wire, fixed, "
            "learned and all; MODEL.onnx[@RATE]; or FILE.py:FUNCTION. [fixed]",
        ),
    ] = None,
    classifier: Annotated[
        str | None, Option(metavar="cnn|dtw", help="A small convolutional network, or template matching. [cnn]")
    ] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The class column. [label, class or text]")] = None,
    split_by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column whose values training and test never share. [speaker or source]"),
    ] = None,
    classes: Annotated[str | None, Option(metavar="A,B,...", help="Use only these classes.")] = None,
    per_class: Annotated[int | None, Option(help="Maximum number of clips per class.")] = None,
    seconds: Annotated[float | None, Option(help="Truncate each clip to this duration. [30]")] = None,
    rate: Annotated[int | None, Option(help="Resample to this rate in Hz. [the highest among the files]")] = None,
    seeds: Annotated[int | None, Option(help="Repetitions, each with new folds and initial weights. [3]")] = None,
    folds: Annotated[int | None, Option(help="Cross-validation folds, grouped by speaker or source. [3]")] = None,
    steps: Annotated[int | None, Option(help="Training steps per fold, for cnn. [150]")] = None,
    templates: Annotated[int | None, Option(help="Templates per class, for dtw. [8]")] = None,
    bit_budget: Annotated[int | None, Option(help="Maximum bit/s of the recommended candidate. [4800]")] = None,
    cache: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="The feature cache. [in the user's cache directory]")
    ] = None,
    json_path: Annotated[
        Path | None, Option("--json", metavar="OUT", dir_okay=False, help="Also write the results as JSON.")
    ] = None,
    html_path: Annotated[
        Path | None, Option("--html", metavar="OUT", dir_okay=False, help="Also write a report with plots and audio.")
    ] = None,
) -> None:
    """Rank front ends on your own audio and task, with the same classifier and training budget for each."""
    # Every other parameter has the name of a field of `Plan` or `TaskPlan`.
    overrides = locals() | {"candidates": _split_names(candidates), "classes": _split_names(classes)}
    for name in ("source", "plan_path", "json_path", "html_path"):
        del overrides[name]
    with require_extra("lab", "melwire lab compare"):
        from melwire_lab.compare.plan import build_plan

        plan = build_plan(plan_path, source, overrides)  # before PyTorch, which is slow to import
        from melwire_lab.compare import experiment, html_report, json_report, terminal

    for path in filter(None, (json_path, html_path)):
        path.parent.mkdir(parents=True, exist_ok=True)  # fail now, not after a long run
    logging.getLogger("melwire_lab").setLevel(logging.INFO)
    comparisons = experiment.run_plan(plan)
    if json_path:
        json_path.write_text(json.dumps(json_report.serialize_report(plan, comparisons), indent=1) + "\n")
    if html_path:
        html_path.write_text(html_report.render_report(plan, comparisons), encoding="utf-8")
    terminal.print_report(plan, comparisons)
