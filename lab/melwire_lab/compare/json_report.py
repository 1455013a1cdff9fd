"""The report that `--json` writes. Its keys are public, and include the fields of `Plan` and `Estimate`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from melwire_lab.compare.bootstrap import ABSTENTION_RATES
from melwire_lab.compare.plan import Plan
from melwire_lab.compare.results import Comparison, RankedResult
from melwire_lab.compare.tasks import Task


def serialize_report(plan: Plan, comparisons: Sequence[Comparison]) -> dict[str, Any]:
    return {
        "settings": plan.model_dump(mode="json", exclude={"tasks", "cache"}),
        "tasks": [_serialize_task(comparison) for comparison in comparisons],
        "results": [
            _serialize_result(comparison.task, ranked) for comparison in comparisons for ranked in comparison.ranking
        ],
    }


def _serialize_task(comparison: Comparison) -> dict[str, Any]:
    task = comparison.task
    return {
        "task": task.name,
        "clips": len(task.clips),
        "classes": task.classes,
        "sources": task.source_count,
        "rate": task.rate,
        "chance": task.chance_accuracy,
        "recommended": comparison.recommended,
        "recommendation": comparison.recommendation,
        "disagreements": comparison.disagreements,
        "warnings": comparison.warnings,
    }


def _serialize_result(task: Task, ranked: RankedResult) -> dict[str, Any]:
    result = ranked.result
    abstention_curve = zip(ABSTENTION_RATES, result.selective_accuracies, strict=True)
    return {
        "task": task.name,
        "candidate": result.name,
        "accuracy": result.accuracy.value,
        "interval": [result.accuracy.low, result.accuracy.high],
        "accuracy_by_seed": result.is_correct.mean(axis=1).tolist(),
        "verdict": ranked.verdict,
        "behind_best": asdict(ranked.gap_to_best),
        "channels": result.channels,
        "bits_per_second": result.bits_per_second,
        "band_hz": result.candidate.passband_hz,
        "probes": result.probe.explained_variance,
        "spectrum_error_db": result.probe.spectrum_error_db,
        "loss_without_cue": {cue: asdict(drop) for cue, drop in result.ablation_drops.items()},
        "accuracy_when_abstaining": {f"{rate:.2f}": accuracy for rate, accuracy in abstention_curve},
        "cpu_seconds": round(result.cpu_seconds, 2),
    }
