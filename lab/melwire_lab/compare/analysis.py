"""Interpretation of the results: the ranking, the recommendation, and the caveats."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from melwire_lab.compare.band_coverage import find_least_covered_class
from melwire_lab.compare.bootstrap import Bootstrap, Estimate
from melwire_lab.compare.candidates.base import Candidate
from melwire_lab.compare.results import CandidateResult, RankedResult
from melwire_lab.compare.tasks import Task

# A cue counts as decodable from this explained variance up, and as undecodable below the second.
MIN_DECODABLE_VARIANCE = 0.5
MAX_UNDECODABLE_VARIANCE = 0.2
MIN_SPECTRUM_ERROR_GAP_DB = 1
MAX_OUT_OF_BAND_FRACTION = 0.02


def format_percent_interval(estimate: Estimate) -> str:
    return f"{estimate.value * 100:.1f} ({estimate.low * 100:.1f} to {estimate.high * 100:.1f})"


def _join_names(results: Iterable[CandidateResult]) -> str:
    return ", ".join(result.name for result in results)


def rank_results(results: Sequence[CandidateResult], bootstrap: Bootstrap) -> list[RankedResult]:
    """Sort by descending accuracy, then by bit rate, and test each result against the first."""
    best, *others = sorted(results, key=lambda result: (-result.accuracy.value, result.bits_per_second))
    ranking = []
    for result in others:
        gap = bootstrap.estimate_difference(best.is_correct, result.is_correct)
        verdict = "behind" if gap.is_significantly_positive else "tie"
        ranking.append(RankedResult(result=result, gap_to_best=gap, verdict=verdict))
    best_verdict = "tie" if any(ranked.verdict == "tie" for ranked in ranking) else "best"
    return [RankedResult(result=best, gap_to_best=Estimate(value=0, low=0, high=0), verdict=best_verdict), *ranking]


def choose_candidate(
    task: Task, ranking: Sequence[RankedResult], bootstrap: Bootstrap, bit_budget: int
) -> tuple[str | None, str]:
    """The name of the most accurate candidate within `bit_budget` bit/s, if it is above chance, and the rationale."""
    best = ranking[0].result
    chance = task.chance_accuracy
    if best.accuracy.low <= chance:
        return None, f"No candidate is clearly above chance ({chance:.1%}): try more clips or more --steps."
    within_budget = [ranked for ranked in ranking if ranked.result.bits_per_second <= bit_budget]
    if not within_budget:
        smallest = min((ranked.result for ranked in ranking), key=lambda result: result.bits_per_second)
        return None, (
            f"No candidate fits {bit_budget:,} bit/s. The smallest is {smallest.name}, at {smallest.bits_per_second:,}."
        )
    choice = within_budget[0].result
    gap = within_budget[0].gap_to_best
    best_summary = f"{best.name} ({best.accuracy.value:.1%} at {best.bits_per_second:,} bit/s)"
    if choice.accuracy.low <= chance:
        return None, (
            f"Nothing within {bit_budget:,} bit/s is clearly above chance. The most accurate is {best_summary}."
        )
    rationale = (
        f"Within {bit_budget:,} bit/s, use {choice.name}: "
        f"{choice.accuracy.value:.1%} at {choice.bits_per_second:,} bit/s."
    )
    if gap.is_significantly_positive:
        rationale += f" That is {format_percent_interval(gap)} points behind {best_summary}."
    elif choice is not best:
        rationale += f" It ties with {best_summary}."
    tied_results = [
        ranked.result
        for ranked in within_budget[1:]
        if not bootstrap.estimate_difference(choice.is_correct, ranked.result.is_correct).is_significantly_positive
    ]
    if tied_results:
        rationale += f" Also within the budget, and tied with it on these clips: {_join_names(tied_results)}."
    return choice.name, rationale


def find_disagreements(ranking: Sequence[RankedResult]) -> Iterator[str]:
    """A message for each case in which the probes or the declared cues contradict the measured accuracy."""
    results = [ranked.result for ranked in ranking]
    best = results[0]
    least_distorted = min(ranking, key=lambda ranked: ranked.result.probe.spectrum_error_db)
    min_error_db = least_distorted.result.probe.spectrum_error_db
    best_error_db = best.probe.spectrum_error_db
    gap = least_distorted.gap_to_best
    if gap.is_significantly_positive and min_error_db < best_error_db - MIN_SPECTRUM_ERROR_GAP_DB:
        yield (
            f"{least_distorted.result.name} has the lowest spectrum error ({min_error_db:.1f} dB, against "
            f"{best_error_db:.1f} for {best.name}), yet is {format_percent_interval(gap)} points behind it: "
            "more spectral detail does not help on this task."
        )
    for cue in best.ablation_drops:
        degraded = [result for result in results if result.ablation_drops[cue].is_significantly_positive]
        scores = {result: score for result in results if (score := result.probe.explained_variance[cue]) is not None}
        decodable = [result for result, score in scores.items() if score >= MIN_DECODABLE_VARIANCE]
        undecodable = [result for result, score in scores.items() if score < MAX_UNDECODABLE_VARIANCE]
        if not degraded:
            yield f"{cue}: you declared this cue, but no candidate clearly loses accuracy without it."
        if names := _join_names(result for result in decodable if result not in degraded):
            yield f"{cue}: the probe decodes it from {names}, yet removing it does not clearly lower accuracy there."
        if names := _join_names(result for result in undecodable if result in degraded):
            yield (
                f"{cue}: the probe cannot decode it from {names}, yet removing it lowers accuracy. Either it is not "
                "linearly decodable from one frame, or the ablation also degraded another cue."
            )


def find_band_warnings(task: Task, candidates: Sequence[Candidate]) -> Iterator[str]:
    names_by_band = defaultdict(list)
    for candidate in candidates:
        low_hz, high_hz = candidate.passband_hz
        names_by_band[low_hz, min(high_hz, task.rate / 2)].append(candidate.name)
    for (low_hz, high_hz), names in names_by_band.items():
        label, fraction = find_least_covered_class(task.cumulative_spectra, task.labels, (low_hz, high_hz))
        if fraction > MAX_OUT_OF_BAND_FRACTION:
            yield (
                f"{fraction:.0%} of the energy of the class {task.classes[label]!r} lies outside "
                f"{low_hz:g} to {high_hz:g} Hz, the band of {', '.join(names)}"
            )
