"""The melwire service: streams, gateways and backends."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # otherwise ONNX Runtime sends telemetry once imported
