"""The first run's download, from a mock hub."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from melwire_server.defaults import DEFAULT_MODEL
from melwire_server.models.parakeet.loading.checkpoint import (
    REQUIRED_FILENAMES,
    WEIGHTS_FILENAME,
    resolve_model_directory,
)
from support.mock_hub import MAIN_COMMIT, MockHub
from support.servers import MELWIRE, find_free_port
from support.speech import SAMPLE

PINNED_COMMIT = "541d1f99c6b0c3cd0b11a95167540bb8edefd82b"
REPOSITORY_NAME = "models--nvidia--parakeet-tdt-0.6b-v3"
RESOLVE_SCRIPT = """
import sys
from melwire.errors import ModelError
from melwire_server.models.parakeet.loading.checkpoint import resolve_model_directory
try:
    print(resolve_model_directory(sys.argv[1]))
except ModelError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def hub(tmp_path):
    with MockHub(tmp_path) as running:
        yield running


def run_resolver(hub, model=DEFAULT_MODEL, **variables):
    command = [sys.executable, "-c", RESOLVE_SCRIPT, model]
    return subprocess.run(command, env=hub.build_environment(**variables), capture_output=True, text=True, timeout=120)


def resolve_snapshot(hub, model=DEFAULT_MODEL, **variables):
    process = run_resolver(hub, model, **variables)
    assert process.returncode == 0, process.stderr
    return Path(process.stdout.strip())


def cache_main_branch(hub, commit, weights_path):
    repository_directory = hub.home_directory / "hub" / REPOSITORY_NAME
    snapshot_directory = repository_directory / "snapshots" / commit
    snapshot_directory.mkdir(parents=True)
    for filename in REQUIRED_FILENAMES:
        (snapshot_directory / filename).symlink_to(weights_path)
    (repository_directory / "refs").mkdir()
    (repository_directory / "refs" / "main").write_text(commit)
    return snapshot_directory


def test_the_pinned_revision_is_downloaded_once_even_with_huge_timeouts(hub):
    directory = resolve_snapshot(hub, HF_HUB_ETAG_TIMEOUT="1500000000", HF_HUB_DOWNLOAD_TIMEOUT="2147484")
    assert (directory / WEIGHTS_FILENAME).read_text() == f"{PINNED_COMMIT} {WEIGHTS_FILENAME}"
    request_count = hub.request_count
    assert resolve_snapshot(hub) == directory
    assert hub.request_count == request_count


def test_another_model_follows_its_main_branch(hub):
    directory = resolve_snapshot(hub, "someone/fine-tuned")
    assert directory.name == MAIN_COMMIT
    assert resolve_snapshot(hub, "someone/fine-tuned", HF_HUB_OFFLINE="1") == directory


def test_a_cached_main_branch_with_other_weights_is_not_used(hub):
    cache_main_branch(hub, MAIN_COMMIT, SAMPLE)
    assert resolve_snapshot(hub).name == PINNED_COMMIT


@pytest.mark.parametrize("commit", [PINNED_COMMIT, MAIN_COMMIT])
def test_a_cached_main_branch_with_the_pinned_weights_needs_no_network(hub, commit):
    directory = cache_main_branch(hub, commit, resolve_model_directory(DEFAULT_MODEL) / WEIGHTS_FILENAME)
    assert resolve_snapshot(hub) == directory
    assert hub.request_count == 0


@pytest.mark.parametrize(
    ("variables", "missing_filename", "cause"),
    [
        ({"HF_ENDPOINT": f"http://127.0.0.1:{find_free_port()}"}, None, "Connection refused"),
        ({"HF_HUB_OFFLINE": "1"}, None, "offline mode"),
        ({"HF_HUB_ETAG_TIMEOUT": "soon"}, None, "'soon'"),
        ({}, WEIGHTS_FILENAME, f"lacks {WEIGHTS_FILENAME}"),
    ],
)
def test_a_failed_download_names_its_cause_in_one_line(hub, variables, missing_filename, cause):
    hub.filenames.discard(missing_filename)
    (line,) = run_resolver(hub, **variables).stderr.splitlines()
    assert DEFAULT_MODEL in line and cause in line


def test_an_orphaned_partial_file_is_deleted_but_not_one_in_progress(hub):
    blob_directory = hub.home_directory / "hub" / REPOSITORY_NAME / "blobs"
    blob_directory.mkdir(parents=True)
    for etag in ("orphaned", "active"):
        (blob_directory / f"{etag}.0123abcd.incomplete").touch()
    with FileLock(hub.home_directory / "hub" / ".locks" / REPOSITORY_NAME / "active.lock"):
        resolve_snapshot(hub)
    assert [path.name for path in hub.list_partial_files()] == ["active.0123abcd.incomplete"]


@pytest.mark.parametrize(
    ("command", "signal_number"),
    [
        ("serve", signal.SIGINT),
        ("serve", signal.SIGTERM),
        ("serve", signal.SIGKILL),
        ("transcribe", signal.SIGINT),
        ("transcribe", signal.SIGTERM),
    ],
)
def test_an_interrupted_download_stops_and_leaves_no_partial_file(hub, command, signal_number):
    hub.weights_released.clear()
    arguments = ["--port", "0", "--grpc-port", "0"] if command == "serve" else [SAMPLE]
    with subprocess.Popen(
        [*MELWIRE, command, *arguments],
        env=hub.build_environment(),
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell job ignores it
    ) as process:
        try:
            assert hub.weights_requested.wait(300)
            assert hub.list_partial_files()
            process.send_signal(signal_number)
            _, errors = process.communicate(timeout=60)  # this also waits for every child that inherited the pipe
        finally:
            process.kill()
    assert hub.list_partial_files() == []
    assert "Traceback" not in errors
