"""`melwire lab train`, `probes` and `prune`. They import PyTorch and the model only when they run."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from melwire.cli import options
from melwire.errors import UsageError
from melwire.extras import require_extra

SpeechPath = Annotated[
    Path, Argument(metavar="SPEECH", help="A directory of speech, or a manifest. No text is needed.", readable=False)
]
NoisePaths = Annotated[list[Path] | None, Option("--noise", help="A directory or a manifest of noise; repeatable.")]
HeldOutClasses = Annotated[list[str] | None, Option("--hold-out", help="Exclude the noise whose text column is this.")]
ModelName = Annotated[str | None, Option("--model", envvar="MELWIRE_MODEL", help="A Hugging Face name or a directory.")]
WorkDirectory = Annotated[Path | None, Option("--work", help="Where decoded audio is cached. [OUT/work]")]
Seed = Annotated[int, Option(min=0)]


def train_profile(
    speech_path: SpeechPath,
    output_directory: Annotated[
        Path, Option("--out", help="The directory for the tables and the feature adapter. A run there is resumed.")
    ],
    profile: options.ProfileName = "es201108",
    rate: Annotated[int, Option(help="8000, 11000 or 16000 for es201108.")] = 16000,
    noise_paths: NoisePaths = None,
    held_out_classes: HeldOutClasses = None,
    tables_path: Annotated[
        Path | None, Option("--tables", help="Train an adapter for this .npz file, and learn no tables.")
    ] = None,
    initial_adapter_path: Annotated[
        Path | None, Option("--start-from", help="An adapter for the same front end, as the initial weights.")
    ] = None,
    steps: Annotated[int, Option(min=0, help="Steps of distillation.")] = 2000,
    batch_seconds: Annotated[int, Option(min=12, help="Audio in each step.")] = 24,
    spectrum_steps: Annotated[int, Option(min=1, help="Cheap steps on the spectrum that start a new adapter.")] = 2500,
    table_examples: Annotated[int, Option(min=8, help="Four-second examples to learn tables from.")] = 3000,
    layers: Annotated[int, Option(min=1, max=24, help="Encoder blocks to distill through.")] = 4,
    learning_rate: Annotated[float, Option(min=0)] = 1.5e-3,
    seed: Seed = 0,
    model: ModelName = None,
    work_directory: WorkDirectory = None,
) -> None:
    """Learn a profile's tables, and the feature adapter from it to the model."""
    with require_extra("lab", "melwire lab train"):
        from melwire_lab.training.run import TrainingRun
        from melwire_server.defaults import DEFAULT_MODEL

    logging.getLogger("melwire_lab").setLevel(logging.INFO)
    TrainingRun(
        speech=speech_path,
        out=output_directory,
        work=work_directory or output_directory / "work",
        profile=profile,
        rate=rate,
        model=model or DEFAULT_MODEL,
        noise=tuple(noise_paths or ()),
        held_out=tuple(held_out_classes or ()),
        given_tables=tables_path,
        start_from=initial_adapter_path,
        table_examples=table_examples,
        spectrum_steps=spectrum_steps,
        steps=steps,
        batch_seconds=batch_seconds,
        layers=layers,
        learning_rate=learning_rate,
        seed=seed,
    ).run()


def fit_probes(
    speech_path: SpeechPath,
    output_directory: Annotated[
        Path, Option("--out", help="The directory for speech_check.npz, steering.npz and unmuting.npz.")
    ],
    noise_paths: NoisePaths,
    held_out_classes: HeldOutClasses = None,
    tables: options.TablePaths = None,
    round_count: Annotated[int, Option("--rounds", min=1, help="Draws of about 9 s of speech and other sounds.")] = 500,
    fragment_count: Annotated[
        int, Option("--fragments", min=1, help="Fragments of 1 or 2 s, among which to find speech that gets no text.")
    ] = 500,
    seed: Seed = 0,
    model: ModelName = None,
    work_directory: WorkDirectory = None,
) -> None:
    """Fit the speech probe and the steering vectors, which act on the encoder's hidden states."""
    with require_extra("lab", "melwire lab probes"):
        from melwire_lab.evaluation.manifest import read_manifest
        from melwire_lab.training import speech_probe_fitting, steering_fitting
        from melwire_lab.training.corpus import Corpus, load_noise_corpus
        from melwire_server.defaults import DEFAULT_MODEL
        from melwire_server.models.parakeet import activation_steering as steering
        from melwire_server.models.parakeet.recognizer import Recognizer
        from melwire_server.models.parakeet.speech_probe import PROBE_ASSET

    recordings = read_manifest(speech_path)
    work_directory = work_directory or output_directory / "work"
    noise = load_noise_corpus(noise_paths or (), held_out_classes or (), work_directory)
    if noise is None:
        raise UsageError("--hold-out excludes every recording of --noise")
    recognizer = Recognizer(model or DEFAULT_MODEL)
    weights_id = recognizer.weights_id
    speech = Corpus(recordings, work_directory)
    sampler = speech_probe_fitting.ProbeSampler(recognizer, tables or (), speech, noise, seed)
    probe = speech_probe_fitting.fit_speech_probe([item for _ in range(round_count) for item in sampler.draw_round()])
    output_directory.mkdir(parents=True, exist_ok=True)
    probe.save_file(output_directory / PROBE_ASSET.name, weights_id)
    language_means = steering_fitting.compute_language_means(recognizer, recordings, seed)
    steering.save_language_means(output_directory / steering.LANGUAGE_ASSET.name, weights_id, language_means)
    recognizer.speech_probe = recognizer.speech_probe or probe  # other weights have no shipped probe
    emission_vector = steering_fitting.fit_emission_vector(recognizer, recordings, fragment_count, seed)
    steering.save_emission_vector(output_directory / steering.EMISSION_ASSET.name, weights_id, emission_vector)


def find_pruned_units(
    speech_path: SpeechPath,
    output_directory: Annotated[Path, Option("--out", help="The directory for pruning.npz.")],
    noise_paths: NoisePaths = None,
    held_out_classes: HeldOutClasses = None,
    batch_count: Annotated[int, Option("--rounds", min=1, help="Batches of 24 s.")] = 150,
    seed: Seed = 0,
    model: ModelName = None,
    work_directory: WorkDirectory = None,
) -> None:
    """Find the model's nearly constant feed-forward units, which the server prunes."""
    with require_extra("lab", "melwire lab prune"):
        from melwire_lab.evaluation.manifest import read_manifest
        from melwire_lab.training import unit_pruning
        from melwire_lab.training.augmentation import ExampleGenerator
        from melwire_lab.training.corpus import Corpus, load_noise_corpus
        from melwire_lab.training.teacher import Teacher
        from melwire_server.defaults import DEFAULT_MODEL
        from melwire_server.models.parakeet.loading.checkpoint import compute_weights_id
        from melwire_server.models.parakeet.loading.pruning import PRUNING_ASSET

    model = model or DEFAULT_MODEL
    work_directory = work_directory or output_directory / "work"
    speech = Corpus(unit_pruning.sample_by_language(read_manifest(speech_path), seed), work_directory)
    examples = ExampleGenerator(
        speech, load_noise_corpus(noise_paths or (), held_out_classes or (), work_directory), seed
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    pruning = unit_pruning.fit_pruning(Teacher(model), examples, batch_count)
    pruning.save_file(output_directory / PRUNING_ASSET.name, compute_weights_id(model))
