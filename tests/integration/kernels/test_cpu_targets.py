"""The int8 GEMM, with each dot-product instruction that the host can run or emulate."""

import os
import platform
import subprocess
import sys

import pytest

from melwire_server.kernels.cpu_features import CPU_FEATURES
from support.requirements import require_program
from support.speech import ROOT

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux")


def assert_gemm_is_exact_in_subprocess(*launcher, **variables):
    command = [*launcher, sys.executable, "-P", ROOT / "tests" / "support" / "int8_gemm.py"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("requested_features", ["+avx2,+avx512f,+avx512bw", "+avx2,+avxvnni", "+avx2", ""])
def test_gemm_is_exact_with_restricted_cpu_features(requested_features):
    features = ",".join(feature for feature in requested_features.split(",") if feature in CPU_FEATURES)
    assert_gemm_is_exact_in_subprocess(NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features)


def test_cpu_without_avx512_selects_supported_instructions():
    assert_gemm_is_exact_in_subprocess(require_program("qemu-x86_64"), "-cpu", "Haswell")
