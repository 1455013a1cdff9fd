"""RTP with packet loss, in network namespaces."""

import re
import subprocess
import sys

from support.requirements import require_program
from support.rtp import create_network_namespace, fetch_event_counts, install_example_backend
from support.servers import Server, run_melwire
from support.speech import MANIFEST, ROOT, build_speech, write_wav


def drop_packets(nft_match):
    """Replace the firewall rules of the current network namespace."""
    rules = f"flush ruleset\ntable ip t {{\nchain c {{\ntype filter hook input priority 0\n{nft_match} drop\n}}\n}}\n"
    subprocess.run([require_program("nft"), "-f", "-"], input=rules, text=True, check=True)


def test_client_retransmits_lost_packets_and_reports_blocked_udp(tmp_path):
    path = write_wav(tmp_path / "talk.wav", build_speech(5)[0])
    with create_network_namespace(), Server(tmp_path, "--rtp", env=install_example_backend(tmp_path)) as server:

        def transcribe_file(scheme):
            return run_melwire("transcribe", path, "--server", server.get_url(scheme), "--format", "json")

        expected = transcribe_file("ws").stdout
        assert expected
        drop_packets("meta l4proto udp numgen inc mod 7 0")
        assert transcribe_file("rtp").stdout == expected
        event_counts = fetch_event_counts(server)
        assert event_counts["reordered_packet"] > 20
        assert event_counts["lost_packet"] == 0

        drop_packets("meta l4proto udp")
        process = transcribe_file("rtp")
        assert process.returncode == 1
        assert "no UDP packet reaches 127.0.0.1:" in process.stderr


def test_concealment_preserves_accuracy_with_loss_and_jitter():
    for program in ("nft", "vde_switch", "wirefilter"):
        require_program(program)
    with create_network_namespace():
        command = [sys.executable, ROOT / "benchmarks" / "packet_loss.py", MANIFEST, "--percent", "5"]
        report = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout
    baseline_row, lossy_row = re.finditer(
        r"\| \d% \| random \| yes \| (?P<dropped>[\d.]+)% \| (?P<errors>\d+) ", report
    )
    assert float(lossy_row["dropped"]) > 3
    assert int(lossy_row["errors"]) <= int(baseline_row["errors"]) + 1
    assert "reordered_packet" in report
    assert "concealed_pair" in report
