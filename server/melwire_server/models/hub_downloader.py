"""The child process of `hub.download_snapshot`. It prints one line of JSON, and stops when its input closes."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

# poll() takes milliseconds in a C int, so Python refuses a socket timeout above this: "timeout is too large".
MAX_SOCKET_TIMEOUT_SECONDS = (2**31 - 1) // 1000
TIMEOUT_VARIABLES = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")


def _limit_timeouts() -> None:
    """Call this before importing the hub's client, which reads the variables once and lets them override arguments."""
    for name in TIMEOUT_VARIABLES:
        if name in os.environ:
            os.environ[name] = str(min(int(os.environ[name]), MAX_SOCKET_TIMEOUT_SECONDS))


def _download_files(repository: str, filenames: list[str], revision: str | None) -> Path:
    """Every transfer runs in the main thread, where KeyboardInterrupt makes the client delete its partial file."""
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    first_filename, *other_filenames = filenames
    # With the hub unreachable, this fails at once and names the cause, where a download would first retry for 23 s.
    huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(repository, first_filename, revision=revision))
    directory = Path(huggingface_hub.hf_hub_download(repository, first_filename, revision=revision)).parent
    for filename in other_filenames:
        try:
            huggingface_hub.hf_hub_download(repository, filename, revision=directory.name)  # the same commit
        except LocalEntryNotFoundError:  # a network failure, although it subclasses the next
            raise
        except EntryNotFoundError:
            continue
    return directory


def _raise_interrupt(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second signal must not interrupt the cleanup
    raise KeyboardInterrupt


def _terminate_on_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    with suppress(KeyboardInterrupt, BrokenPipeError):
        signal.signal(signal.SIGTERM, _raise_interrupt)
        threading.Thread(target=_terminate_on_end_of_input, daemon=True).start()
        try:
            _limit_timeouts()
            reply = {"directory": str(_download_files(**json.loads(sys.argv[1])))}
        except Exception as error:  # the client's errors share no base class
            first_line = str(error).strip().partition("\n")[0]
            reply = {"error": f"{type(error).__name__}: {first_line}"}
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print(json.dumps(reply), flush=True)
        os._exit(0)
    os._exit(1)  # without waiting for the client's threads


if __name__ == "__main__":
    main()
