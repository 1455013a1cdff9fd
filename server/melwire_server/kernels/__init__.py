"""Numerical kernels that depend on no model: the int8 matrix multiplication, quantization and float operations."""
