import numpy as np
import pytest

from melwire import profiles
from melwire.errors import UsageError
from melwire.profiles import Tables
from melwire.profiles.tables import SHIPPED_DIRECTORY

TABLES = Tables.load_shipped("es201108", 8000)


def test_fingerprint_depends_on_values_and_not_on_dtype(tmp_path):
    as_float64 = Tables("es201108", 8000, {name: array.astype(float) for name, array in TABLES.arrays.items()})
    as_float64.save_file(tmp_path / "float64.npz")
    assert Tables.from_file(tmp_path / "float64.npz").fingerprint == TABLES.fingerprint
    reordered = Tables("es201108", 8000, {**TABLES.arrays, "codebook_3": TABLES.arrays["codebook_3"][::-1]})
    assert reordered.fingerprint != TABLES.fingerprint


def test_invalid_files_raise_usage_error_with_the_cause(tmp_path):
    Tables("es201108", 8000, {**TABLES.arrays, "codebook_6": np.zeros((64, 2))}).save_file(tmp_path / "short.npz")
    (tmp_path / "text.npz").write_text("not tables")
    messages = {"short": r"codebook_6.*\(256, 2\)", "text": "not a .npz file", "missing": "No such file"}
    for stem, message in messages.items():
        with pytest.raises(UsageError, match=message):
            profiles.load_tables([tmp_path / f"{stem}.npz"])


@pytest.mark.parametrize(
    ("name", "rate"), [("pcm", 8000), ("es201108-float", 8000), ("es201108", 44100), ("mel-2400", 8000)]
)
def test_tables_for_an_unquantized_profile_or_unsupported_rate_are_rejected(name, rate):
    with pytest.raises(UsageError, match=f"{name} at {rate} Hz takes no tables"):
        profiles.from_tables(Tables(name, rate, TABLES.arrays))


def test_shipped_files_fit_their_size_budget():
    assert sum(path.stat().st_size for path in SHIPPED_DIRECTORY.iterdir()) < 15_000_000
    assert max(path.stat().st_size for path in SHIPPED_DIRECTORY.glob("*.npz")) < 1_000_000
