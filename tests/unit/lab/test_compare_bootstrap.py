"""Confidence intervals, selective accuracy, and the ranking that uses them."""

from types import SimpleNamespace

import numpy as np
import pytest

from melwire_lab.compare import analysis
from melwire_lab.compare.bootstrap import Bootstrap, compute_selective_accuracies
from support.compare import create_pitch_task


@pytest.fixture(scope="module")
def task():
    return create_pitch_task()


def test_interval_widens_when_errors_cluster_by_source():
    sources = np.arange(600) // 60
    scattered = np.arange(600) % 10 < 7
    by_source = sources < 7
    narrow, wide = (
        Bootstrap(sources, 2).estimate_mean(np.tile(is_correct, (2, 1))) for is_correct in (scattered, by_source)
    )
    assert narrow.value == wide.value == pytest.approx(0.7)
    assert narrow.high - narrow.low == pytest.approx(2 * 1.96 * np.sqrt(0.7 * 0.3 / 600), rel=0.15)
    assert wide.high - wide.low > 0.4


def test_verdicts_and_recommendation_follow_the_paired_differences(task):
    bootstrap = Bootstrap(task.sources, 2)
    clips = np.arange(96)

    def create_result(name, is_error, bits):
        is_correct = np.tile(~is_error, (2, 1))
        return SimpleNamespace(
            name=name, is_correct=is_correct, accuracy=bootstrap.estimate_mean(is_correct), bits_per_second=bits
        )

    results = [
        create_result("tiny", clips % 4 == 0, 1200),
        create_result("small", clips < 1, 4800),
        create_result("big", clips < 0, 9600),
    ]
    ranking = analysis.rank_results(results, bootstrap)
    verdicts = [(ranked.result.name, ranked.verdict) for ranked in ranking]
    assert verdicts == [("big", "tie"), ("small", "tie"), ("tiny", "behind")]
    for budget, expected_name, message in [
        (4800, "small", "ties with big"),
        (2400, "tiny", "25.0"),
        (600, None, "smallest is tiny"),
    ]:
        recommended, rationale = analysis.choose_candidate(task, ranking, bootstrap, budget)
        assert recommended == expected_name
        assert message in rationale


def test_selective_accuracy_rejects_the_least_confident_first():
    confidence = np.arange(100, dtype=np.float32)[None]
    curve = compute_selective_accuracies(confidence >= 20, confidence)
    assert curve[:3] == pytest.approx([80 / 100, 80 / 95, 80 / 90])
    assert set(curve[4:]) == {1}
