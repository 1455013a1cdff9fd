"""Checkpoint conversion, its cache and the encoder's boundary cases, on a small Parakeet with random weights."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

from melwire.errors import ModelError
from melwire_server.models.parakeet.loading.checkpoint import compute_weights_id
from melwire_server.models.parakeet.recognizer import Recognizer

LOAD_RECOGNIZER = f"""
import pathlib, sys
from {Recognizer.__module__} import Recognizer
recognizer = Recognizer(sys.argv[1], pathlib.Path(sys.argv[2]))
"""
EXIT_DURING_CONVERSION = """
import os, sys
sys.addaudithook(lambda event, _: event == "shutil.copyfile" and os._exit(9))
"""
ENCODE_FILE = """
import numpy as np
np.save("encoded.npy", recognizer.encode_features(np.load("features.npy")))
"""


@pytest.fixture(scope="module")
def reference_model():
    torch.manual_seed(0)
    encoder = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 128}
    encoder |= {"num_mel_bins": 128, "subsampling_conv_channels": 32}
    encoder |= {"attention_bias": False, "convolution_bias": False, "scale_input": False}
    config = transformers.ParakeetTDTConfig(
        encoder_config=encoder, vocab_size=4, blank_token_id=3, decoder_hidden_size=64
    )
    model = transformers.ParakeetForTDT(config).eval()
    # Norms and biases are initialized to ones and zeros, which would hide an error in folding them.
    for name, tensor in model.state_dict().items():
        if name.endswith(("running_var", "running_mean")) or ("norm" in name and name.endswith("weight")):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.normal_(0, tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.2)
    return model


@pytest.fixture(scope="module")
def checkpoint(reference_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoint")
    reference_model.save_pretrained(directory)
    (directory / "tokenizer.json").write_text(json.dumps({"model": {"vocab": {"<unk>": 0, "▁a": 1, "b": 2}}}))
    return directory


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def recognizer(checkpoint, cache_directory):
    return Recognizer(str(checkpoint), cache_directory)


def generate_features(frame_count):
    return np.random.default_rng(frame_count).standard_normal((frame_count, 128), np.float32)


def list_subdirectories(directory):
    return [path for path in directory.iterdir() if path.is_dir()]


def compute_max_relative_error(actual, expected):
    assert actual.shape == expected.shape
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.mark.parametrize("frame_count", [*range(1, 18), 63, 64, 65, 200, 201, 255, 256, 257, 4000])
def test_encoder_matches_transformers_around_stride_and_tile_boundaries(recognizer, reference_model, frame_count):
    features = generate_features(frame_count)
    with torch.inference_mode():
        expected = reference_model.encoder(torch.from_numpy(features)[None]).last_hidden_state[0].numpy()
    assert compute_max_relative_error(recognizer.encode_features(features), expected) < 0.05


def test_interrupted_conversion_is_repeated(recognizer, checkpoint, tmp_path):
    result = subprocess.run([sys.executable, "-c", EXIT_DURING_CONVERSION + LOAD_RECOGNIZER, checkpoint, tmp_path])
    assert result.returncode == 9
    assert [directory.suffix for directory in list_subdirectories(tmp_path)] == [".draft"]
    features = generate_features(50)
    assert np.array_equal(
        Recognizer(str(checkpoint), tmp_path).encode_features(features), recognizer.encode_features(features)
    )
    assert [directory.suffix for directory in list_subdirectories(tmp_path)] == [""]


def test_only_one_of_two_concurrent_processes_converts(recognizer, checkpoint, tmp_path):
    command = [sys.executable, "-c", LOAD_RECOGNIZER, checkpoint, tmp_path]
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted("Converting" in process.communicate()[1] for process in processes) == [False, True]
    assert [process.returncode for process in processes] == [0, 0]
    assert len(list_subdirectories(tmp_path)) == 1


def test_kernels_for_a_generic_cpu_match_native_ones(recognizer, checkpoint, cache_directory, tmp_path):
    features = generate_features(300)
    np.save(tmp_path / "features.npy", features)
    command = [sys.executable, "-c", LOAD_RECOGNIZER + ENCODE_FILE, checkpoint, cache_directory]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True)
    assert compute_max_relative_error(np.load(tmp_path / "encoded.npy"), recognizer.encode_features(features)) < 0.05


def test_weights_id_depends_on_the_weights_and_not_on_the_path(checkpoint, tmp_path):
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    assert compute_weights_id(str(copy)) == compute_weights_id(str(checkpoint))
    fine_tuned = transformers.ParakeetForTDT.from_pretrained(copy)
    for parameter in fine_tuned.parameters():
        parameter.data *= 1.01
    fine_tuned.save_pretrained(copy)
    assert compute_weights_id(str(copy)) != compute_weights_id(str(checkpoint))


@pytest.mark.parametrize(
    ("filename", "contents", "message"),
    [
        ("model.safetensors", None, "lacks model.safetensors"),
        ("model.safetensors", "truncated", "cannot convert"),
        ("config.json", "{", "cannot convert"),
        ("config.json", "[]", "cannot convert"),
        ("config.json", '{"model_type": "whisper"}', "model_type is whisper"),
        ("tokenizer.json", "{}", "cannot convert"),
    ],
)
def test_corrupt_checkpoint_gives_a_one_line_error_and_no_output(checkpoint, tmp_path, filename, contents, message):
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    (copy / filename).unlink()
    if contents is not None:
        (copy / filename).write_text(contents)
    with pytest.raises(ModelError, match=message) as error_info:
        Recognizer(str(copy), tmp_path)
    assert "\n" not in str(error_info.value)
    assert list_subdirectories(tmp_path) == [copy]


def test_unsupported_layer_size_is_named_in_the_error(checkpoint, tmp_path):
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"decoder_hidden_size": 96}))
    with pytest.raises(ModelError, match="decoder_hidden_size is 96, expected a multiple of 64"):
        Recognizer(str(copy), tmp_path)


def test_missing_model_and_unusable_cache_directories_raise_model_error(checkpoint, tmp_path):
    with pytest.raises(ModelError, match=r"model directory .*missing does not exist"):
        Recognizer(str(tmp_path / "missing"), tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(ModelError, match="cannot convert the model into"):
        Recognizer(str(checkpoint), tmp_path / "file")


def test_corrupt_cache_error_names_the_directory_to_delete(recognizer, checkpoint, cache_directory, tmp_path):
    (directory,) = list_subdirectories(shutil.copytree(cache_directory, tmp_path / "cache"))
    (directory / "arrays.npy").write_bytes(b"")
    with pytest.raises(ModelError, match=f"{directory.name} .delete it"):
        Recognizer(str(checkpoint), directory.parent)
