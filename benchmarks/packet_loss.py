"""Word errors over plain RTP between two network namespaces, with loss and jitter, and without retransmission.

It needs root, iproute2, nftables, vde-switch and vde-wirefilter. docs/rtp.md explains the figures.
"""

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple

import numpy as np
import typer
from numpy.typing import NDArray

from melwire import profiles, wire
from melwire.arrays import FRAMES_PER_SECOND
from melwire.recordings import open_recording
from melwire.rtp.packet import SEQUENCE_MODULUS
from melwire.rtp.payload_format import PAIR_MS, PROFILE_NAME
from melwire.rtp.sdp import SessionDescription, StreamStart
from melwire.transports.endpoint import DEFAULT_HTTP_PORT, Endpoint
from melwire.transports.rtp import Connection
from melwire.v1 import speech_pb2 as pb
from melwire_lab.evaluation import scoring
from melwire_lab.evaluation.manifest import Recording, read_manifest

# These exist only in the two namespaces.
SENDER_ADDRESS = "10.55.57.1"
SERVER_ADDRESS = "10.55.57.2"

DELAY_MS = 30
JITTER_MS = 20
MEAN_BURST_PACKETS = 4
DEFAULT_LOSS_PERCENTS = (1, 5, 10, 20)
SEQUENCE_STRIDE = 40_503  # between the first sequence numbers of recordings, so that each has different losses
STARTUP_TIMEOUT_SECONDS = 900
PROFILE = profiles.shipped(PROFILE_NAME, 16000)

# nftables expressions: a bit offset and a bit length, from the start of the UDP header.
NFT_SEQUENCE_NUMBER = "@th,80,16"
NFT_SSRC_TOP_OCTET = "@th,128,8"


class Condition(NamedTuple):
    loss_percent: int
    is_bursty: bool
    conceal: bool


def list_conditions(loss_percents: Sequence[int]) -> list[Condition]:
    """The first is the baseline, without loss."""
    lossy_conditions = [
        Condition(loss_percent, is_bursty, conceal)
        for is_bursty in (False, True)
        for loss_percent in loss_percents
        for conceal in (True, False)
    ]
    return [Condition(loss_percent=0, is_bursty=False, conceal=True), *lossy_conditions]


def iter_dropped_sequence_numbers(condition: Condition) -> Iterator[int]:
    """A two-state Markov loss model. It is seeded, so the losses are the same with and without concealment."""
    loss_rate = condition.loss_percent / 100
    start_probability = loss_rate / (1 - loss_rate) / MEAN_BURST_PACKETS if condition.is_bursty else loss_rate
    continue_probability = 1 - 1 / MEAN_BURST_PACKETS if condition.is_bursty else loss_rate
    is_lost = False
    for sequence_number, sample in enumerate(np.random.default_rng(0).random(SEQUENCE_MODULUS)):
        is_lost = sample < (continue_probability if is_lost else start_probability)
        if is_lost:
            yield sequence_number


def build_firewall_rules(conditions: Sequence[Condition]) -> str:
    """The top octet of an SSRC is the index of its condition. Each has one rule that counts and one that drops."""
    rules = []
    for index, condition in enumerate(conditions):
        condition_match = f"meta l4proto udp {NFT_SSRC_TOP_OCTET} {index}"
        dropped = ",".join(map(str, iter_dropped_sequence_numbers(condition)))
        sequence_match = f"{{{dropped}}}" if dropped else "< 0"  # nftables has no empty set literal
        rules.append(f"{condition_match} counter")
        rules.append(f"{condition_match} {NFT_SEQUENCE_NUMBER} {sequence_match} counter drop")
    return "\n".join(["table ip loss {", "chain in {", "type filter hook input priority 0", *rules, "}", "}", ""])


def run_command(command: str, stdin_text: str | None = None) -> str:
    return subprocess.run(command.split(), input=stdin_text, stdout=subprocess.PIPE, text=True, check=True).stdout


def wait_until_ready(is_ready: Callable[[], bool], process: subprocess.Popen[bytes], log_path: Path) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"a process did not start:\n{log_path.read_text()}")
        time.sleep(0.1)


@contextmanager
def create_testbed(firewall_rules: str, api_key: str) -> Iterator[tuple[str, str]]:
    """Yield the namespaces of the sender and of a running server. wirefilter links them: some kernels lack netem."""
    sender_namespace = f"melwire-sender-{os.getpid()}"
    server_namespace = f"melwire-server-{os.getpid()}"
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        log_path = directory / "log"
        log_file = stack.enter_context(log_path.open("w"))

        def start_process(command: Sequence[str], is_ready: Callable[[], bool]) -> None:
            process = subprocess.Popen(
                ["ip", "netns", "exec", server_namespace, *command],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            wait_until_ready(is_ready, process, log_path)

        for namespace in (sender_namespace, server_namespace):
            run_command(f"ip netns add {namespace}")
            stack.callback(run_command, f"ip netns delete {namespace}")
            run_command(f"ip -n {namespace} link set lo up")
        for tap in ("sender", "server"):
            run_command(f"ip -n {server_namespace} tuntap add {tap} mode tap")
            run_command(f"ip -n {server_namespace} link set {tap} up")
        hub_path = directory / "hub"
        start_process(["vde_switch", "--hub", "--tap", "sender", "--sock", str(hub_path)], (hub_path / "ctl").exists)
        start_process(
            ["wirefilter", "-v", f"{hub_path}:tap://server", "-d", f"{DELAY_MS}+{JITTER_MS}", "--nofifo"],
            lambda: "LOWER_UP" in run_command(f"ip -n {server_namespace} link show server"),
        )
        run_command(f"ip -n {server_namespace} link set sender netns {sender_namespace}")
        for namespace, tap, address in (
            (sender_namespace, "sender", SENDER_ADDRESS),
            (server_namespace, "server", SERVER_ADDRESS),
        ):
            run_command(f"ip -n {namespace} address add {address}/24 dev {tap}")
            run_command(f"ip -n {namespace} link set {tap} up")
        run_command(f"ip netns exec {server_namespace} nft -f -", firewall_rules)
        flags = ["--rtp", "--host", SERVER_ADDRESS, "--api-key", api_key, "--allow-plaintext"]
        start_process([sys.executable, "-m", "melwire", "serve", *flags], lambda: "Ready" in log_path.read_text())
        yield sender_namespace, server_namespace


def encode_recording(recording: Recording) -> bytes:
    with closing(open_recording(recording.path)) as source:
        return b"".join(message.frames.payload for message in source.iter_messages(PROFILE))


async def transcribe_payload(endpoint: Endpoint, offer_template: SessionDescription, payload: bytes) -> str:
    """Send in real time, as a device does. The stream is not `live`, so that the load cannot change its text."""
    connection = Connection(endpoint, offer_template)
    packet_frames = offer_template.ptime_ms * FRAMES_PER_SECOND // 1000

    async def send_frames() -> None:
        start_time = time.monotonic()
        for first_frame in range(0, PROFILE.count_frames(payload), packet_frames):
            await asyncio.sleep(start_time + first_frame / FRAMES_PER_SECOND - time.monotonic())
            chunk = payload[PROFILE.count_bytes(first_frame) : PROFILE.count_bytes(first_frame + packet_frames)]
            await connection.send_message(wire.build_frames_message(first_frame, chunk))
        await connection.send_message(pb.ClientMessage(end=pb.End()))

    async def receive_text() -> str:
        words = []
        while not (message := await connection.receive_message()).HasField("done"):
            if message.HasField("error"):
                raise RuntimeError(message.error.message)
            words += [word.text for word in message.commit.words]
        return " ".join(words)

    try:
        await connection.send_message(pb.ClientMessage(open=pb.Open(offers=[wire.build_offer(PROFILE)])))
        _, text = await asyncio.gather(send_frames(), receive_text())
        return text
    finally:
        await connection.close()


async def count_errors(
    recordings: Sequence[Recording], conditions: Sequence[Condition], api_key: str, ptime_ms: int, stream_count: int
) -> list[list[tuple[int, int]]]:
    """The error count and the reference word count, for each condition and recording."""
    endpoint = Endpoint.from_url(f"rtp://{SERVER_ADDRESS}", api_key, allow_plaintext=True)
    stream_slots = asyncio.Semaphore(stream_count)
    payloads = list(map(encode_recording, recordings))

    async def transcribe_recording(condition_index: int, recording_index: int) -> str:
        start = StreamStart(
            ssrc=condition_index << 24 | recording_index,
            sequence_number=recording_index * SEQUENCE_STRIDE % SEQUENCE_MODULUS,
            timestamp=0,
        )
        offer_template = SessionDescription(
            ptime_ms=ptime_ms, maxptime_ms=ptime_ms, start=start, conceal=conditions[condition_index].conceal
        )
        async with stream_slots:
            return await transcribe_payload(endpoint, offer_template, payloads[recording_index])

    async def transcribe_condition(condition_index: int) -> list[str]:
        return await asyncio.gather(*(transcribe_recording(condition_index, index) for index in range(len(recordings))))

    # Scoring blocks the event loop, so it waits until all streams have ended.
    return [
        [
            scoring.count_word_errors(recording.text, hypothesis, recording.language)
            for recording, hypothesis in zip(recordings, hypotheses, strict=True)
        ]
        for hypotheses in await asyncio.gather(*map(transcribe_condition, range(len(conditions))))
    ]


def fetch_event_counts() -> dict[str, int]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{SERVER_ADDRESS}:{DEFAULT_HTTP_PORT}/metrics") as response:
        samples = re.findall(r'melwire_rtp_events_total{event="(\w+)"} (\S+)', response.read().decode())
    return {event: round(float(count)) for event, count in samples}


def read_drop_rates(server_namespace: str) -> list[float]:
    """For each condition, the fraction of its packets that the firewall dropped."""
    ruleset = run_command(f"ip netns exec {server_namespace} nft list ruleset")
    counters = list(map(int, re.findall(r"counter packets (\d+)", ruleset)))
    return [dropped / total for total, dropped in zip(counters[::2], counters[1::2], strict=True)]


def print_table(conditions: Sequence[Condition], scores: NDArray[np.int64], drop_rates: Sequence[float]) -> None:
    """`scores` is (conditions, recordings, 2), from `count_errors`."""
    baseline_errors, word_counts = scores[0].T
    print(f"{word_counts.sum()} words in {len(word_counts)} recordings\n")
    print("| Loss | Pattern | Concealed | Dropped | Errors | WER | Relative change | 95% interval |")
    print("| --- " * 8 + "|")
    for condition, errors, drop_rate in zip(conditions, scores[..., 0], drop_rates, strict=True):
        low, high = scoring.estimate_interval(errors - baseline_errors, baseline_errors)
        cells = [
            f"{condition.loss_percent}%",
            "bursts" if condition.is_bursty else "random",
            "yes" if condition.conceal else "no",
            f"{drop_rate:.1%}",
            str(errors.sum()),
            f"{errors.sum() / word_counts.sum():.1%}",
            f"{(errors - baseline_errors).sum() / max(1, baseline_errors.sum()):+.0%}",
            f"{low:+.0%} to {high:+.0%}",
        ]
        print(f"| {' | '.join(cells)} |")


def main(
    manifests: Annotated[list[Path], typer.Argument(help="Manifests with the columns path and text.")],
    percent: Annotated[list[int] | None, typer.Option(help="A loss rate; repeatable. [1, 5, 10 and 20]")] = None,
    ptime: Annotated[int, typer.Option(help="Milliseconds of speech in a packet.")] = PAIR_MS,
    streams: Annotated[int, typer.Option(help="The number of concurrent streams.")] = 24,
    sender_key: Annotated[str, typer.Option(hidden=True)] = "",  # set for the subprocess in the sender's namespace
) -> None:
    conditions = list_conditions(percent or DEFAULT_LOSS_PERCENTS)
    recordings = [recording for path in manifests for recording in read_manifest(path, required_columns=("text",))]
    if sender_key:
        scores = asyncio.run(count_errors(recordings, conditions, sender_key, ptime, streams))
        print(json.dumps([scores, fetch_event_counts()]))
        return
    api_key = secrets.token_hex(16)
    with create_testbed(build_firewall_rules(conditions), api_key) as (sender_namespace, server_namespace):
        command = ["ip", "netns", "exec", sender_namespace, sys.executable, *sys.argv, "--sender-key", api_key]
        scores, event_counts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        drop_rates = read_drop_rates(server_namespace)
    print_table(conditions, np.array(scores), drop_rates)
    print("\nReceiver events:", ", ".join(f"{event} {count}" for event, count in event_counts.items() if count))


if __name__ == "__main__":
    typer.run(main)
