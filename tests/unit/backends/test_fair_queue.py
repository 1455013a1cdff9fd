from collections import Counter

from melwire_server.backends.local.fair_queue import FairQueue
from support.simulated_backend import create_job


def create_queue(jobs):
    queue = FairQueue()
    for job in jobs:
        queue.add(job)
    return queue


def test_clients_take_turns_and_keep_their_own_order():
    jobs = [create_job(client, 400) for client in "aaab"]
    assert create_queue(jobs).pop_batch(10_000) == [jobs[0], jobs[3], jobs[1], jobs[2]]


def test_clients_get_equal_cost_whatever_their_segment_length():
    lengths = {"tiny": 1, "short": 200, "long": 2800}
    queue = create_queue(create_job(client, length) for client, length in lengths.items() for _ in range(100))
    costs = Counter()
    while costs["long"] < 5600:
        (job,) = queue.pop_batch(0)
        costs[job.client] += job.cost_frames
    assert costs == {"tiny": 5600, "short": 5600, "long": 5600}


def test_new_clients_do_not_starve_a_long_job():
    queue = create_queue([create_job("long", 2800)])
    clients = []
    for index in range(8):
        queue.add(create_job(index, 100))
        clients.append(queue.pop_batch(0)[0].client)
    assert "long" in clients


def test_batch_size_counts_the_minimum_cost_of_a_job():
    queue = create_queue(create_job("a", 1) for _ in range(50))
    assert len(queue.pop_batch(400)) == 4
    assert (queue.frame_count, queue.cost_frames) == (46, 4600)


def test_a_flood_of_short_jobs_does_not_fill_a_batch():
    queue = FairQueue()
    for _ in range(50):
        queue.add(create_job("flood", 40))
    assert len(queue.pop_batch(2000)) == 4
    queue.add(create_job("other", 570))
    clients = [job.client for _ in range(3) for job in queue.pop_batch(2000)]
    assert clients.count("other") == 1 and clients.count("flood") == 12
