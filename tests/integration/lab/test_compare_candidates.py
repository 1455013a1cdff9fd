"""Each candidate against SciPy or librosa, and custom candidates."""

import subprocess
import sys

import librosa
import numpy as np
import onnx
import pytest
import torch
from scipy import linalg, signal

from melwire import mfcc, profiles
from melwire.audio.resampler import round_to_samples
from melwire.errors import ModelError, UsageError
from melwire_lab.compare import Candidate, stft
from melwire_lab.compare.candidates import learnable_filterbanks, registry
from support.speech import read_samples

ORDER = 12


@pytest.fixture(params=[8000, 16000])
def rate(request):
    return request.param


@pytest.fixture
def speech(rate):
    return read_samples(rate=rate)[rate // 2 : rate]


def create_candidate(name, rate):
    return registry.resolve_factories([name, "pcm", "es201108"])[0](rate)


def compute_windowed_frames(speech, rate, window="hamming"):
    preemphasized = signal.lfilter([1, -0.97], 1, signal.lfilter([1, -1], [1, -0.999], speech))
    frames = librosa.util.frame(preemphasized, frame_length=rate // 40, hop_length=rate // 100, axis=0)
    return frames * signal.get_window(window, rate // 40, fftbins=False)


def compute_lpc(frame, order=ORDER):
    autocorrelation = signal.correlate(frame, frame)[len(frame) - 1 :]
    return np.r_[1, -linalg.solve_toeplitz(autocorrelation[:order], autocorrelation[1 : order + 1])]


def compute_mel_cepstrum(frame, rate):
    """ES 201 108 rounds librosa's HTK frequencies to bins, and its triangles reach one bin further."""
    fft_size = 256 * rate // 8000
    edges = np.round(librosa.mel_frequencies(25, fmin=64, fmax=rate / 2, htk=True) * fft_size / rate)
    bins = np.arange(fft_size // 2 + 1)
    magnitudes = np.abs(np.fft.rfft(frame, fft_size))
    filterbank = np.array(
        [np.interp(bins, edges[channel : channel + 3] + np.array([-1, 0, 1]), [0, 1, 0]) for channel in range(23)]
    )
    return librosa.feature.mfcc(S=np.log(filterbank @ magnitudes)[:, None], n_mfcc=ORDER + 1, norm=None)[1:, 0] / 2


def compute_linear_cepstrum(frame, _):
    return np.fft.ifft(np.log(np.abs(np.fft.fft(frame, 512)))).real[1 : ORDER + 1]


def compute_lp_cepstrum(frame, _):
    powers = np.arange(1, ORDER + 1)
    return (np.roots(compute_lpc(frame))[:, None] ** powers).sum(axis=0).real / powers


def compute_lp_spectrum(frame, _):
    return np.log(np.abs(signal.freqz(1, compute_lpc(frame), (np.arange(32) + 0.5) * np.pi / 32)[1]))


def compute_reflection_coefficients(frame, _):
    return [compute_lpc(frame, order)[-1] for order in range(1, ORDER + 1)]


REFERENCES = {
    "mel-cepstrum": compute_mel_cepstrum,
    "linear-cepstrum": compute_linear_cepstrum,
    "lp-cepstrum": compute_lp_cepstrum,
    "lp-spectrum": compute_lp_spectrum,
    "reflection": compute_reflection_coefficients,
}


@pytest.mark.parametrize("name", registry.GROUPS["1980"])
def test_davis_mermelstein_candidates_match_scipy(name, speech, rate):
    expected = [REFERENCES[name](frame, rate) for frame in compute_windowed_frames(speech, rate)]
    actual = create_candidate(name, rate).compute_features(speech)
    np.testing.assert_allclose(actual[:, :-1], expected, atol=1e-3)
    np.testing.assert_array_equal(actual[:, -1], mfcc(speech, rate)[:, -1])


@pytest.mark.parametrize("channels", [23, 40, 80])
def test_log_mel_agrees_with_librosa(channels, speech, rate):
    power = np.abs(np.fft.rfft(compute_windowed_frames(speech, rate, "hann"), 512)) ** 2
    mel = librosa.feature.melspectrogram(S=power.T, sr=rate, n_mels=channels).T
    np.testing.assert_allclose(
        create_candidate(f"log-mel-{channels}", rate).compute_features(speech), np.log(mel + 0.05), atol=1e-3
    )


def test_spectra_agree_with_librosa(speech, rate):
    window = signal.get_window("hamming", rate // 40, fftbins=False)
    expected = librosa.stft(
        speech.astype(float), n_fft=len(window), hop_length=rate // 100, window=window, center=False
    ).T
    linear, log, interleaved = (
        create_candidate(name, rate).compute_features(speech)[: len(expected)] for name in registry.GROUPS["spectra"]
    )
    np.testing.assert_allclose(linear, np.abs(expected), atol=0.2)
    np.testing.assert_allclose(log, np.log1p(np.abs(expected)), atol=1e-2)
    np.testing.assert_allclose(interleaved[:, ::2] + 1j * interleaved[:, 1::2], expected, atol=0.2)


@pytest.mark.parametrize(("rate", "length"), [(8000, 1), (8000, 200), (16000, 4001), (44100, 9000), (192000, 30000)])
def test_complex_spectrum_reconstructs_every_sample(rate, length):
    noise = np.random.default_rng(0).integers(-32768, 32768, length, np.int16)
    candidate = create_candidate("complex-spectrum", rate)
    reconstruction = stft.invert_stft(candidate.spectrum(candidate.compute_features(noise)), rate)
    np.testing.assert_array_equal(round_to_samples(reconstruction)[:length], noise)


@pytest.mark.parametrize("name", ["es201108", "mel-1200"])
def test_wire_profile_features_are_encoded_and_decoded(name):
    speech = read_samples()[8000:][: 400 + 47 * 160]
    profile = profiles.shipped(name, 16000)
    frames = profile.create_front_end().push(speech)
    candidate = create_candidate(name, 16000)
    np.testing.assert_array_equal(candidate.compute_features(speech), profile.decode(profile.encode(frames)))
    assert candidate.bits_per_second == len(profile.encode(frames)) * 8 * 100 / len(frames)


@pytest.mark.parametrize("name", [*registry.FIXED_FACTORIES, *learnable_filterbanks.FILTERBANK_CLASSES])
@pytest.mark.parametrize("rate", [8000, 11100, 44100])
def test_the_shortest_silence_gives_finite_frames(name, rate):
    candidate = create_candidate(name, rate)
    frames = candidate.compute_features(np.zeros(candidate.rate // 20, np.int16))
    if candidate.trainable:
        frames = candidate.trainable()(torch.from_numpy(frames).T[None])[0].T.detach().numpy()
    assert 3 <= len(frames) <= 4
    assert np.isfinite(frames).all()


@pytest.mark.parametrize("name", learnable_filterbanks.FILTERBANK_CLASSES)
def test_filterbank_is_initialized_on_the_mel_scale_and_every_parameter_has_a_gradient(name, speech, rate):
    filterbank = learnable_filterbanks.FILTERBANK_CLASSES[name](rate)
    peaks = filterbank.compute_responses().argmax(axis=1) * rate / 1024
    np.testing.assert_allclose(peaks, librosa.mel_frequencies(42, fmax=rate / 2)[1:-1], rtol=0.04, atol=10)
    frames = filterbank(torch.from_numpy(speech / np.float32(32768))[None, None])
    assert frames.shape == (1, 40, 48)
    frames.sum().backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in filterbank.parameters())


def test_decimation_preserves_filter_output_power(speech, rate):
    filterbank = learnable_filterbanks.TimeDomainFilterbank(rate)
    waveform = speech / np.float32(32768)
    real, imaginary = filterbank.compute_taps().detach().numpy().reshape(2, 40, -1)
    power = np.abs(signal.fftconvolve(waveform[None], (real + 1j * imaginary)[:, ::-1], "valid", axes=1)) ** 2
    window = signal.get_window("hann", rate // 40 + 1, fftbins=False)[None] ** 2
    full_rate_power = signal.fftconvolve(power, window / window.sum(), "same", axes=1)[:, :: rate // 100]
    actual = filterbank(torch.from_numpy(waveform)[None, None])[0].detach().numpy()
    error_db = np.abs(actual - np.log(full_rate_power + learnable_filterbanks.POWER_FLOOR))[:, 1:-1] * 10 / np.log(10)
    assert error_db.mean() < 0.1


def test_leaf_agrees_with_librosas_pcen():
    leaf = learnable_filterbanks.Leaf(8000)
    power = torch.rand(1, 40, 1, 300, generator=torch.Generator().manual_seed(0)) ** 4
    window = signal.windows.gaussian(leaf.pool_length, 0.4 * (leaf.pool_length - 1) / 2)
    energy = leaf.apply_lowpass_pooling(power, torch.from_numpy(window).float())[0].numpy()
    settings = {"b": 0.04, "gain": 0.96, "bias": 2, "power": 0.5, "eps": learnable_filterbanks.POWER_FLOOR}
    expected = librosa.pcen(energy, zi=0.96 * energy[:, :1], **settings)
    np.testing.assert_allclose(leaf.compute_frames(power)[0].detach().numpy(), expected, rtol=1e-3, atol=1e-5)


def test_recognizer_encoder_outputs_a_frame_every_80_ms():
    encoder = create_candidate("encoder", 8000)
    assert encoder.compute_features(read_samples()[:16000]).shape == (13, 1024)
    assert encoder.bits_per_second == 1024 * 32 * 12.5


def write_onnx_model(path, shape):
    """Its embeddings are the magnitudes of each four samples."""
    text = f"""<ir_version: 10, opset_import: ["" : 18]>
        model (float[{shape}] waveform) => (float[1, frames, 4] embeddings) <int64[3] shape = {{1, -1, 4}}>
        {{ magnitudes = Abs(waveform)  embeddings = Reshape(magnitudes, shape) }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.mark.parametrize("shape", ["n", "batch, n", "1, 1, n", "1, 400"])
def test_onnx_model_input_shapes_are_supported(tmp_path, shape):
    candidate = create_candidate(f"{write_onnx_model(tmp_path / 'custom.onnx', shape)}@22050", 8000)
    speech = read_samples()[8000:9200]
    assert (candidate.name, candidate.rate) == ("custom.onnx", 22050)
    np.testing.assert_array_equal(candidate.compute_features(speech), np.abs(speech / 32768).reshape(-1, 4))


def test_unusable_onnx_model_raises_model_error(tmp_path):
    with pytest.raises(ModelError, match=r"cannot load .*absent\.onnx"):
        create_candidate(str(tmp_path / "absent.onnx"), 8000)
    with pytest.raises(ModelError, match="must have one input, a waveform"):
        create_candidate(str(write_onnx_model(tmp_path / "mel.onnx", "1, 80, n")), 8000)
    with pytest.raises(ModelError, match="failed on 401 samples"):
        create_candidate(str(write_onnx_model(tmp_path / "custom.onnx", "n")), 8000).compute_features(
            np.zeros(401, np.int16)
        )


@pytest.mark.parametrize(
    ("frames", "message"), [(np.zeros(5), r"shaped \(frames, channels\), not \(5,\)"), ([[np.nan]], "not finite")]
)
def test_custom_candidate_output_is_validated(frames, message):
    with pytest.raises(UsageError, match=message):
        Candidate("custom", 8000, lambda _: frames).compute_features(np.zeros(400, np.int16))


def test_candidate_annotations_can_be_inspected_without_pytorch():
    script = """
import inspect, sys, typing
from melwire_lab.compare import Candidate
assert list(inspect.signature(Candidate).parameters) == list(typing.get_type_hints(Candidate))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
