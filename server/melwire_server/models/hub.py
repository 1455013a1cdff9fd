"""The only client of the Hugging Face hub, for the server, the lab, tests and benchmarks.

A download runs in a child process, `hub_downloader`, which stops and deletes its partial file when this process ends
for any reason, SIGKILL included. A thread could do neither: it cannot be interrupted in a blocking read.
"""

import atexit
import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from melwire.errors import ModelError

DOWNLOADER_SCRIPT = Path(__file__).with_name("hub_downloader.py")
DOWNLOADER_EXIT_TIMEOUT_SECONDS = 2


def find_cached_snapshot(repository: str, filenames: Sequence[str], revision: str | None = None) -> Path | None:
    """The directory of `revision` (default: main) in the hub's cache, if it has all `filenames`. Uses no network."""
    try:
        import huggingface_hub

        paths = [huggingface_hub.try_to_load_from_cache(repository, name, revision=revision) for name in filenames]
    except (OSError, ValueError) as error:  # ValueError: a malformed HF_* variable or repository name
        raise ModelError(f"cannot look up {repository} in the Hugging Face cache: {error}") from error
    found_paths = [Path(path) for path in paths if isinstance(path, str)]
    return found_paths[0].parent if len(found_paths) == len(filenames) else None


def download_snapshot(repository: str, filenames: Sequence[str], revision: str | None = None) -> Path:
    """Download `filenames` of `revision` (default: main) in order, and return their directory in the hub's cache.

    The first file must exist. Any other that the repository lacks is skipped.
    """
    _delete_partial_downloads(repository)
    request = json.dumps({"repository": repository, "filenames": list(filenames), "revision": revision})
    # The script runs by path, so it imports none of our packages. Its own session keeps a terminal's Ctrl-C from it.
    command = [sys.executable, "-P", str(DOWNLOADER_SCRIPT), request]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdin and process.stdout

        def stop_downloader() -> None:
            assert process.stdin
            process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(DOWNLOADER_EXIT_TIMEOUT_SECONDS)

        # The caller may be a daemon thread. In a container, our exit would kill the child before it has cleaned up.
        atexit.register(stop_downloader)
        try:
            reply = json.loads(process.stdout.readline() or "{}")
        finally:
            atexit.unregister(stop_downloader)
            stop_downloader()
    if "directory" not in reply:
        _delete_partial_downloads(repository)
        cause = reply.get("error", f"the downloader exited with status {process.returncode}")
        raise ModelError(f"model {repository} is not a directory, and cannot be downloaded: {cause}")
    return Path(reply["directory"])


def _delete_partial_downloads(repository: str) -> None:
    """Delete what a killed downloader or a power failure left. The hub's client never resumes or removes those files.

    It names each `<etag>.<random>.incomplete`, and holds `<etag>.lock` while it writes one.
    """
    from huggingface_hub import constants

    cache_directory = Path(constants.HF_HUB_CACHE)
    repository_name = "models--" + repository.replace("/", "--")
    for path in (cache_directory / repository_name / "blobs").glob("*.incomplete"):
        etag = path.name.partition(".")[0]
        # filelock's Timeout is an OSError: another process is still writing that file.
        with suppress(OSError), FileLock(cache_directory / ".locks" / repository_name / f"{etag}.lock", timeout=0):
            path.unlink()
