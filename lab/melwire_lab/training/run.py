"""One run of `melwire lab train`: creates what the output directory lacks, then trains its adapter."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch

from melwire import profiles
from melwire.arrays import FRAMES_PER_SECOND
from melwire.errors import UnsupportedError, UsageError
from melwire.profiles import Tables
from melwire.profiles.mel import MelProfile
from melwire_lab.evaluation.manifest import read_manifest
from melwire_lab.training import distillation, mel_tables, tables
from melwire_lab.training.adapter_network import AdapterNetwork
from melwire_lab.training.augmentation import ExampleGenerator
from melwire_lab.training.corpus import Corpus, load_noise_corpus
from melwire_lab.training.teacher import Teacher
from melwire_server.models.parakeet.loading.checkpoint import compute_weights_id

log = logging.getLogger(__name__)
CHECKPOINT_INTERVAL_STEPS = 200


@dataclass(frozen=True)
class TrainingRun:
    speech: Path
    out: Path
    work: Path
    profile: str
    rate: int
    model: str
    noise: tuple[Path, ...]
    held_out: tuple[str, ...]
    given_tables: Path | None
    start_from: Path | None
    table_examples: int
    spectrum_steps: int
    steps: int
    batch_seconds: int
    layers: int
    learning_rate: float
    seed: int

    def run(self) -> None:
        """Write the tables and the feature adapter as `<profile>-<rate>.npz` and `.onnx`."""
        given = Tables.from_file(self.given_tables) if self.given_tables else None
        name, rate = (given.profile, given.rate) if given else (self.profile, self.rate)
        profile_class = profiles.get_profile_class(name)
        if name in ("pcm", "es201108-float") or rate not in profile_class.rates:
            raise UnsupportedError(f"there is nothing to train for {name} at {rate} Hz")
        speech = Corpus(read_manifest(self.speech), self.work)
        noise = load_noise_corpus(self.noise, self.held_out, self.work)
        teacher = Teacher(self.model, self.layers)
        torch.manual_seed(self.seed)

        self.out.mkdir(parents=True, exist_ok=True)
        tables_path = self.out / f"{name}-{rate}.npz"
        adapter_path = self.out / f"{name}-{rate}.onnx"
        if not tables_path.exists():
            log.info("Making %s", tables_path)
            examples = ExampleGenerator(speech, noise, self.seed)
            if self.given_tables:
                shutil.copyfile(self.given_tables, tables_path)
            elif profile_class is MelProfile:
                sensitivity = mel_tables.estimate_block_sensitivity(examples, teacher, self.table_examples // 8)
                mel_tables.learn_mel_tables(examples, name, sensitivity, self.table_examples).save_file(tables_path)
            else:
                tables.learn_es201108_tables(examples, rate, self.table_examples // 2).save_file(tables_path)
        profile = profiles.from_tables(Tables.from_file(tables_path))
        if given and given.fingerprint != profile.fingerprint:
            raise UsageError(f"{tables_path} holds other tables than {self.given_tables}: choose another --out")

        resumed = adapter_path.exists()
        completed_steps = (
            int({entry.key: entry.value for entry in onnx.load(adapter_path).metadata_props}["steps"]) if resumed else 0
        )
        start = adapter_path if resumed else self.start_from
        adapter = (
            AdapterNetwork.from_file(start)
            if start
            else distillation.create_adapter(ExampleGenerator(speech, noise, self.seed), profile)
        )
        if len(adapter.centre) != profile.decode(bytes(profile.block_bytes)).shape[1]:
            raise UsageError(f"{start} is a feature adapter for another front end")
        metadata = {"fingerprint": profile.fingerprint, "model": compute_weights_id(self.model)}
        stages = [
            ("spectrum", distillation.compute_spectrum_loss, 0 if start else self.spectrum_steps, 3e-3),
            ("distillation", distillation.create_distillation_loss(teacher), self.steps, self.learning_rate),
        ]
        for stage_name, compute_loss, steps, learning_rate in stages:
            losses = []
            frames = self.batch_seconds * FRAMES_PER_SECOND
            batches = distillation.BatchDataset(
                speech, noise, profile, frames, self.seed, range(completed_steps, completed_steps + steps)
            )
            for step, loss in enumerate(distillation.train_adapter(adapter, batches, compute_loss, learning_rate), 1):
                losses.append(loss)
                if step % CHECKPOINT_INTERVAL_STEPS == 0 or step == steps:
                    adapter.save_file(adapter_path, {**metadata, "steps": str(completed_steps + step)})
                    log.info(
                        "%s, %s: step %d of %d, loss %.4f",
                        profile,
                        stage_name,
                        step,
                        steps,
                        np.mean(losses[-CHECKPOINT_INTERVAL_STEPS:]),
                    )
            completed_steps += steps
