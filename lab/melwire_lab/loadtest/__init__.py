"""The load test: many devices in one process, on the client's `ResumableStream`. docs/load.md says what it measures."""
