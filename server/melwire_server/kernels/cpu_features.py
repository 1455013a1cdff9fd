"""The instruction set extensions of the CPU that numba compiles for, as LLVM names them (such as `+avx2`)."""

import numpy as np
from numba.core.registry import cpu_target


def _detect_cpu_features() -> frozenset[str]:
    """Respects `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES`."""
    _triple, cpu_name, llvm_features = cpu_target.target_context.codegen().magic_tuple()
    features = set(llvm_features.split(","))
    # LLVM never reports Arm's dot product extension, but can emit it for any named CPU that has it.
    if cpu_name != "generic" and "ASIMDDP" in str(np.show_config("dicts")["SIMD Extensions"].get("found")):
        features.add("+dotprod")
    return frozenset(features)


CPU_FEATURES = _detect_cpu_features()
HAS_AVX512 = "+avx512f" in CPU_FEATURES  # 32 registers that each hold a whole `Vector`
