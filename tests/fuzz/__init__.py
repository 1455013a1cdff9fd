"""Fuzz targets for the parsers. `python -m fuzz` runs them under atheris, with libFuzzer's flags."""
