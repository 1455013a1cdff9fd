"""Formatted tables and text that the terminal report and the HTML report share."""

from typing import NamedTuple

from melwire_lab.compare.analysis import format_percent_interval
from melwire_lab.compare.bootstrap import Estimate
from melwire_lab.compare.plan import Plan
from melwire_lab.compare.results import Comparison, RankedResult
from melwire_lab.compare.tasks import Task


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def describe_task(task: Task, plan: Plan) -> str:
    if plan.classifier == "cnn":
        classifier = f"a network trained for {plan.steps} steps"
    else:
        classifier = f"up to {plan.templates} templates of each class"
    return (
        f"{len(task.clips):,} clips at {task.rate:,} Hz, in {len(task.classes)} classes, from {task.source_count:,} "
        f"speakers or sources; chance is {task.chance_accuracy:.1%}. The classifier is {classifier}, "
        f"over {plan.seeds} seeds of {min(plan.folds, task.source_count)} folds."
    )


def _format_verdict(ranked: RankedResult) -> str:
    return f"{ranked.gap_to_best.value * 100:.1f} behind" if ranked.verdict == "behind" else ranked.verdict


def build_ranking_table(comparison: Comparison) -> Table:
    rows = [
        [
            ranked.result.name,
            format_percent_interval(ranked.result.accuracy),
            _format_verdict(ranked),
            f"{ranked.result.channels:,}",
            f"{ranked.result.bits_per_second:,}",
        ]
        for ranked in comparison.ranking
    ]
    return Table("Ranking", ["Candidate", "Accuracy % (95% interval)", "Verdict", "Channels", "bit/s"], rows)


def build_probe_table(comparison: Comparison) -> Table:
    rows = [
        [
            result.name,
            f"{result.probe.spectrum_error_db:.1f}",
            *("-" if score is None else f"{score:.0%}" for score in result.probe.explained_variance.values()),
        ]
        for result in comparison.results
    ]
    target_names = comparison.results[0].probe.explained_variance.keys()
    return Table("Linear probes", ["Candidate", "Spectrum error dB", *target_names], rows)


def _format_drop(drop: Estimate) -> str:
    return f"{drop.value * 100:.1f}{'*' if drop.is_significantly_positive else ' '}"


def build_ablation_table(comparison: Comparison) -> Table | None:
    """None if the plan declares no cue."""
    if not (cue_names := comparison.results[0].ablation_drops.keys()):
        return None
    rows = [[result.name, *map(_format_drop, result.ablation_drops.values())] for result in comparison.results]
    return Table("Points lost without each cue (* beyond the 95% interval)", ["Candidate", *cue_names], rows)
