"""Downloads a checkpoint, converts it to int8 and caches the result."""
