"""The tools that kernels are written with: explicit vectors, and cached compilation."""
