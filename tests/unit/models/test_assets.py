from melwire.profiles.tables import SHIPPED_DIRECTORY
from melwire_server.models.parakeet.feature_adapter import load_adapters
from melwire_server.models.parakeet.loading.assets import log_skipped_assets
from melwire_server.models.parakeet.loading.checkpoint import DEFAULT_WEIGHTS_ID


def list_skipped_filenames(caplog):
    return [record.asset.name for record in caplog.records if hasattr(record, "asset")]


def test_every_asset_fits_the_pinned_weights(caplog):
    log_skipped_assets(DEFAULT_WEIGHTS_ID)
    assert caplog.records == []


def test_each_asset_that_other_weights_skip_is_logged(caplog):
    log_skipped_assets("0" * 16)
    assert list_skipped_filenames(caplog) == ["pruning.npz", "speech_check.npz", "steering.npz", "unmuting.npz"]


def test_each_feature_adapter_that_other_weights_skip_is_logged(caplog):
    assert {profile.name for profile in load_adapters((), "0" * 16)} == {"pcm"}
    assert list_skipped_filenames(caplog) == sorted(path.name for path in SHIPPED_DIRECTORY.glob("*.onnx"))
    assert len(caplog.records[-1].profiles) == len(list_skipped_filenames(caplog))
