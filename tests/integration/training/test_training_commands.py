"""`melwire lab train` and `melwire lab probes`, at their smallest sizes."""

import jiwer
import numpy as np
import onnx
import pytest

from melwire import profiles
from melwire.profiles.tables import SHIPPED_DIRECTORY
from melwire_server.models.parakeet.activation_steering import EMISSION_ASSET
from melwire_server.models.parakeet.feature_adapter import TrainedAdapter, compute_native_features
from melwire_server.models.parakeet.recognizer import Recognizer
from melwire_server.models.parakeet.speech_probe import PROBE_BLOCKS, SpeechProbe
from melwire_server.models.parakeet.utterance import Utterance
from support.servers import run_melwire
from support.speech import MANIFEST, SAMPLE, SAMPLE_TEXT, generate_noise, read_samples, write_wav


def run_training(output_directory, *arguments):
    options = ["--out", output_directory, "--table-examples", 48, "--layers", 1, *arguments]
    process = run_melwire("lab", "train", MANIFEST.parent, *options, env={"OMP_NUM_THREADS": "1"})
    assert process.returncode == 0, process.stderr


def read_step_count(adapter_path):
    return {entry.key: entry.value for entry in onnx.load(adapter_path).metadata_props}["steps"]


def compute_spectrum_error(directory, stem):
    (profile,) = profiles.load_tables([directory / f"{stem}.npz"])
    frames = profile.decode(profile.encode(profile.create_front_end().push(read_samples())[:400]))
    expected = compute_native_features(16000, read_samples()[200 : 200 + 400 * 160])
    return np.square(TrainedAdapter(directory / f"{stem}.onnx")(frames) - expected).mean()


def test_a_seed_reproduces_the_tables_and_the_adapter_from_untranscribed_audio(tmp_path):
    directories = [tmp_path / "first", tmp_path / "second"]
    for directory in directories:
        run_training(directory, "--spectrum-steps", 40, "--steps", 1)
    first_profiles, second_profiles = (profiles.load_tables([directory]) for directory in directories)
    assert first_profiles == second_profiles != [profiles.shipped("es201108", 16000)]
    assert len({(directory / "es201108-16000.onnx").read_bytes() for directory in directories}) == 1
    assert compute_spectrum_error(directories[0], "es201108-16000") < 0.6  # an untrained adapter gives 2


def test_training_resumes_from_an_adapter_and_its_result_is_served(tmp_path):
    options = ["--profile", "mel-4800", "--steps", 1]
    run_training(tmp_path, *options, "--start-from", SHIPPED_DIRECTORY / "mel-4800-16000.onnx")
    run_training(tmp_path, *options)
    assert read_step_count(tmp_path / "mel-4800-16000.onnx") == "2"
    text = run_melwire("transcribe", SAMPLE, "--profile", "mel-4800", "--tables", tmp_path).stdout
    assert jiwer.wer(SAMPLE_TEXT, text) < 0.1  # two steps do not fit an adapter to new tables, so a word may be wrong


def test_tables_with_classes_are_learned(tmp_path):
    initial_adapter_path = SHIPPED_DIRECTORY / "mel-1200-16000.onnx"
    run_training(tmp_path, "--profile", "mel-1200", "--steps", 1, "--start-from", initial_adapter_path)
    (profile,) = profiles.load_tables([tmp_path])
    frames = profile.create_front_end().push(read_samples())[:400]
    payload = profile.encode(frames)
    assert len({first_byte % 8 for first_byte in payload[:: profile.block_bytes]}) > 4
    assert np.corrcoef(profile.decode(payload).ravel(), frames.ravel())[0, 1] > 0.9


def test_the_optimizer_solves_a_regression_on_correlated_inputs():
    import torch

    from melwire_lab.training.optimizer import Soap

    torch.manual_seed(0)
    mixing = torch.logspace(0, -2, 20)[:, None] * torch.linalg.qr(torch.randn(20, 20)).Q
    weights = torch.randn(20, 12, requires_grad=True)
    bias = torch.randn(12, requires_grad=True)
    optimizer = Soap([weights, bias])
    losses = []
    for step in range(300):
        weights.grad = None
        bias.grad = None
        losses.append((torch.randn(16, 20) @ mixing @ weights + bias).square().mean())
        losses[-1].backward()
        optimizer.step(0.1 * (1 - step / 300))
    assert losses[-1] < 0.01 * losses[0]


def test_the_speech_probe_and_the_emission_vector_are_reproduced(tmp_path):
    noise_directory = write_wav(tmp_path / "noise.wav", generate_noise(4, 2000)).parent
    output_directory = tmp_path / "out"
    options = ["--noise", noise_directory, "--out", output_directory, "--rounds", 6, "--fragments", 24]
    process = run_melwire("lab", "probes", MANIFEST, *options)
    assert process.returncode == 0, process.stderr
    for filename in ("speech_check.npz", "steering.npz", "unmuting.npz"):
        assert np.load(output_directory / filename).files == np.load(EMISSION_ASSET.with_name(filename)).files

    recognizer = Recognizer()
    probe = SpeechProbe.load_shipped(recognizer.weights_id, output_directory / "speech_check.npz")
    signals = (read_samples(), generate_noise(2, 500, seed=1))
    utterances = [Utterance(features=compute_native_features(16000, samples)) for samples in signals]
    speech_log_odds, noise_log_odds = (
        probe.compute_log_odds(result.stack_block_outputs(PROBE_BLOCKS)).mean()
        for result in recognizer.recognize_batch(utterances, captured_blocks=PROBE_BLOCKS)
    )
    assert speech_log_odds > 0 > noise_log_odds
    fitted, shipped = (np.load(path)["shift"].ravel() for path in (output_directory / "unmuting.npz", EMISSION_ASSET))
    assert np.corrcoef(fitted, shipped)[0, 1] > 0.3


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--profile", "pcm"], "nothing to train"), (["--rate", 44100], "44100")]
)
def test_an_untrainable_profile_or_rate_is_rejected(tmp_path, arguments, cause):
    process = run_melwire("lab", "train", MANIFEST.parent, "--out", tmp_path, *arguments)
    assert process.returncode == 1 and cause in process.stderr and process.stderr.count("\n") == 1
