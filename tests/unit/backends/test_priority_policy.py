from collections import Counter

import pytest

from melwire_server.backends.local.jobs import Priority
from melwire_server.backends.local.priority_policy import PriorityPolicy


def measure_shares(queued, live_client_count=1):
    """The share of time of each priority, if their queues never run empty."""
    policy = PriorityPolicy(worker_count=1)
    counts = Counter()
    for index in range(2000):
        priority = policy.select_priority(queued)
        policy.record_dispatch(priority, [index % live_client_count])
        policy.record_time(priority, 0.1, has_background_work=True)
        counts[priority] += 1
    return {priority: count / counts.total() for priority, count in counts.items()}


def test_metric_labels_are_stable():
    assert [priority.label for priority in Priority] == ["live", "early", "opening", "partial", "file"]


def test_partials_get_a_quarter_of_the_time_beside_files():
    assert measure_shares([Priority.PARTIAL, Priority.FILE])[Priority.PARTIAL] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("priority", [Priority.LIVE, Priority.EARLY])
@pytest.mark.parametrize(("live_client_count", "expected_share"), [(1, 1 / 2), (3, 1 / 4), (100, 1 / 10)])
def test_files_get_the_share_of_one_more_live_client(priority, live_client_count, expected_share):
    shares = measure_shares([priority, Priority.FILE], live_client_count)
    assert shares[Priority.FILE] == pytest.approx(expected_share, abs=0.01)


def test_finals_without_competition_keep_their_burst():
    policy = PriorityPolicy(worker_count=1)
    policy.record_time(Priority.LIVE, 100, has_background_work=False)
    policy.record_time(Priority.LIVE, 1.9, has_background_work=True)
    assert policy.select_priority([Priority.LIVE], running=Priority.FILE) is Priority.LIVE
