"""The front ends under comparison, one module per family. `registry` resolves them by name."""
