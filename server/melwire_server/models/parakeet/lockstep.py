"""Runs generators in lockstep, so that what they request in one round is served as one batch.

A generator yields a list of requests, and is sent the list of their responses.
"""

from collections.abc import Callable, Generator, Sequence
from itertools import islice

type Batched[Request, Response, Result] = Generator[list[Request], list[Response], Result]


def gather_generators[Request, Response, Result](
    generators: Sequence[Batched[Request, Response, Result]],
) -> Batched[Request, Response, list[Result]]:
    """One generator that yields the requests of all `generators` together, and returns their results in order."""
    results: dict[int, Result] = {}
    responses: dict[int, list[Response]] = {}
    while True:
        requests: dict[int, list[Request]] = {}
        for index, generator in enumerate(generators):
            if index not in results:
                try:
                    requests[index] = generator.send(responses[index]) if index in responses else next(generator)
                except StopIteration as stop:
                    results[index] = stop.value
        if not requests:
            return [results[index] for index in range(len(generators))]
        batch = iter((yield [request for group in requests.values() for request in group]))
        responses = {index: list(islice(batch, len(group))) for index, group in requests.items()}


def run_in_lockstep[Request, Response, Result](
    generators: Sequence[Batched[Request, Response, Result]], serve_batch: Callable[[list[Request]], list[Response]]
) -> list[Result]:
    """The result of each generator. `serve_batch` is called once for each round."""
    gathered = gather_generators(generators)
    try:
        requests = next(gathered)
        while True:
            requests = gathered.send(serve_batch(requests))
    except StopIteration as stop:
        results: list[Result] = stop.value
        return results
