"""NVIDIA's Parakeet TDT in int8, as a `Model`."""
