"""Resolves the names in `--candidates` to factories: built-in names, groups, ONNX models and Python functions."""

import re
import runpy
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from melwire.audio.resampler import check_rate
from melwire.errors import UsageError
from melwire_lab.compare.candidates import (
    davis_mermelstein,
    embeddings,
    fourier,
    learnable_filterbanks,
    log_mel,
    wire_profiles,
)
from melwire_lab.compare.candidates.base import Candidate, CandidateFactory

DEFAULT_ONNX_RATE_HZ = 16000

FIXED_FACTORIES = davis_mermelstein.FACTORIES | fourier.FACTORIES | log_mel.FACTORIES | wire_profiles.FACTORIES
FACTORIES = FIXED_FACTORIES | learnable_filterbanks.FACTORIES | embeddings.FACTORIES
GROUPS = {
    "1980": davis_mermelstein.FACTORIES,
    "spectra": fourier.FACTORIES,
    "log-mel": log_mel.FACTORIES,
    "wire": wire_profiles.FACTORIES,
    "fixed": FIXED_FACTORIES,
    "learned": learnable_filterbanks.FACTORIES,
    "all": FACTORIES,
}


def resolve_factories(names: Sequence[str]) -> list[CandidateFactory]:
    unique_names = dict.fromkeys(member for name in names for member in GROUPS.get(name, [name]))
    factories = [_resolve_factory(name) for name in unique_names]
    if len(factories) < 2:
        raise UsageError("a single candidate ranks nothing: name two or more")
    return factories


def create_candidates(factories: Sequence[CandidateFactory], task_rate: int) -> list[Candidate]:
    candidates = [factory(task_rate) for factory in factories]
    if not all(isinstance(candidate, Candidate) for candidate in candidates):
        raise UsageError("a function named as a candidate must return a melwire_lab.compare.Candidate")
    names = [candidate.name for candidate in candidates]
    if names.count(duplicate_name := max(names, key=names.count)) > 1:
        raise UsageError(f"two candidates have the name {duplicate_name!r}")
    return candidates


def _resolve_factory(name: str) -> CandidateFactory:
    if name in FACTORIES:
        return FACTORIES[name]
    if onnx_match := re.fullmatch(r"(.+\.onnx)(?:@(\d+))?", name):
        model_rate = int(onnx_match[2] or DEFAULT_ONNX_RATE_HZ)
        check_rate(model_rate)
        return partial(embeddings.create_onnx_candidate, Path(onnx_match[1]), model_rate)
    if script_match := re.fullmatch(r"(.+\.py):(\w+)", name):
        factory: CandidateFactory | None = runpy.run_path(script_match[1]).get(script_match[2])
        if not callable(factory):
            raise UsageError(f"{script_match[1]} has no function {script_match[2]!r}")
        return factory
    raise UsageError(
        f"unknown candidate {name!r}: choose from {', '.join(FACTORIES)}, the groups {', '.join(GROUPS)}, "
        "MODEL.onnx[@RATE] or FILE.py:FUNCTION"
    )
