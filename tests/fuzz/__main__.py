import sys
import tempfile
from pathlib import Path

import atheris

# numba cannot compile instrumented code, so the modules with kernels are imported first.
import melwire.audio.vad
import melwire.profiles  # noqa: F401

with atheris.instrument_imports(include=["melwire", "melwire_server", "melwire_lab"]):
    from fuzz.targets import build_seeds, run_target

with tempfile.TemporaryDirectory() as corpus_directory:
    for index, seed in enumerate(build_seeds().values()):
        (Path(corpus_directory) / str(index)).write_bytes(bytes([index]) + seed)
    atheris.Setup([*sys.argv, "-timeout=30", "-malloc_limit_mb=512", corpus_directory], run_target)
    atheris.Fuzz()
