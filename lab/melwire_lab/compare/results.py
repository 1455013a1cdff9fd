"""The records that an experiment produces and the reports read."""

from collections.abc import Sequence
from dataclasses import dataclass

from melwire.arrays import Flags, Floats, Samples
from melwire_lab.compare.bootstrap import Estimate
from melwire_lab.compare.candidates.base import Candidate
from melwire_lab.compare.probes import ProbeResult
from melwire_lab.compare.tasks import Task


@dataclass(frozen=True, eq=False, kw_only=True)
class CandidateResult:
    """One candidate on one task."""

    candidate: Candidate
    is_correct: Flags  # (seeds, clips)
    accuracy: Estimate
    selective_accuracies: Sequence[float]  # at each of ABSTENTION_RATES
    channels: int
    bits_per_second: int
    probe: ProbeResult
    ablation_drops: dict[str, Estimate]  # by cue: the accuracy lost when it is removed
    filter_responses: tuple[Floats, Floats] | None  # of a learnable filterbank, before and after training
    cpu_seconds: float

    @property
    def name(self) -> str:
        return self.candidate.name


@dataclass(frozen=True, kw_only=True)
class RankedResult:
    result: CandidateResult
    gap_to_best: Estimate  # the paired difference in accuracy
    verdict: str  # best, tie or behind


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison:
    """All the candidates on one task."""

    task: Task
    ranking: Sequence[RankedResult]  # the most accurate first
    example_clip: Samples  # the original of each `ProbeResult.reconstruction`
    recommended: str | None  # a candidate's name
    recommendation: str  # the rationale
    disagreements: Sequence[str]
    warnings: Sequence[str]

    @property
    def results(self) -> list[CandidateResult]:
        return [ranked.result for ranked in self.ranking]
