"""Load tests, evaluation, training and the comparison of front ends. The only user of PyTorch."""

import melwire_server  # noqa: F401  (first, since it turns off the telemetry of ONNX Runtime)
