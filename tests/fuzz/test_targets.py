import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz.targets import build_seeds, run_target

EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), st.binary(max_size=8)), min_size=1, max_size=6)


@pytest.mark.parametrize("target", build_seeds(), ids=lambda target: target.__name__)
@settings(max_examples=150)
@given(edits=EDITS)
def test_a_parser_accepts_valid_input_and_raises_only_melwire_errors_for_corrupt_input(target, edits):
    data = bytearray(build_seeds()[target])
    target(bytes(data))
    for relative_offset, removed_count, inserted in edits:
        offset = int(relative_offset * len(data))
        data[offset : offset + removed_count] = inserted
    run_target(bytes([list(build_seeds()).index(target)]) + data)
