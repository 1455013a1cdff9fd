"""The switches of the corrections for Parakeet's known faults. `benchmarks/corrections.py` measures each."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class CorrectionConfig:
    # activation_steering
    steer_language: bool = True
    steer_emission: bool = True
    # fallback
    pad_edges: bool = True
    retry_deletions: bool = True
    retry_empty: bool = True
    retry_with_context: bool = True
    # word_filter
    drop_non_speech: bool = True
    drop_hallucinated_partials: bool = True
    drop_trailing_hallucinations: bool = True
    fix_final_punctuation: bool = True


DEFAULT_CORRECTIONS = CorrectionConfig()
