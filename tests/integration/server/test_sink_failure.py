import json
import resource

import numpy as np

from melwire.streaming.encoder import StreamEncoder
from support.raw_client import END, PROFILE, build_open_message, exchange_messages, is_grpc_serving
from support.servers import wait_until
from support.stub_model import create_stub_server, generate_tone_words


def test_full_disk_fails_readiness_tears_no_line_and_recovers(tmp_path):
    sink_path = tmp_path / "finals.jsonl"
    old_line = json.dumps({"device_id": "old", "text": "x" * 100_000}) + "\n"  # RLIMIT_FSIZE also applies to the log
    sink_path.write_text(old_line + '{"device_id": "torn by a cra')
    silence = np.zeros(16000, np.int16)
    audio = np.concatenate([silence, generate_tone_words(3), silence])
    messages = [build_open_message(), *StreamEncoder(PROFILE).push(audio), END]

    with create_stub_server(tmp_path, "--sink", sink_path) as server:
        assert exchange_messages(server, "ws", messages)[0][-1].HasField("done")
        content = sink_path.read_text()
        original_limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (len(content) + 50, original_limits[1]))
        replies, _ = exchange_messages(server, "ws", messages)
        assert replies[-1].error.code == "unavailable"
        assert not any(reply.commit.words for reply in replies)
        assert sink_path.read_text().rstrip(" ") == content
        assert server.fetch_path("/readyz") == (503, "sink failing\n")
        assert not is_grpc_serving(server)

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, original_limits)
        wait_until(lambda: server.fetch_path("/readyz")[0] == 200 and is_grpc_serving(server))
        assert exchange_messages(server, "grpc", messages)[0][-1].HasField("done")

    old_entry, first, second = map(json.loads, sink_path.read_text().splitlines())
    assert old_entry == json.loads(old_line)
    assert (first["frame"], first["text"]) == (second["frame"], second["text"])
    assert len({"", first["stream_id"], second["stream_id"]}) == 3
