"""Runs a plan: every candidate on every task, with the same splits and the same training budget."""

import logging
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from melwire.arrays import Flags, Floats
from melwire.errors import UsageError
from melwire_lab.compare import analysis
from melwire_lab.compare.bootstrap import Bootstrap, compute_selective_accuracies
from melwire_lab.compare.candidates import registry
from melwire_lab.compare.candidates.base import Candidate, CandidateFactory, compute_float32_bit_rate
from melwire_lab.compare.candidates.learnable_filterbanks import LearnableFilterbank
from melwire_lab.compare.cnn import CnnClassifier
from melwire_lab.compare.cues import build_cues
from melwire_lab.compare.dtw import DtwClassifier
from melwire_lab.compare.feature_cache import load_or_compute_features
from melwire_lab.compare.plan import Plan
from melwire_lab.compare.probes import ProbeEvaluator
from melwire_lab.compare.results import CandidateResult, Comparison
from melwire_lab.compare.splits import Split, make_splits
from melwire_lab.compare.tasks import Task, load_task
from melwire_lab.compare.terminal import track_progress

WORKER_COUNT = min(os.cpu_count() or 1, 4)  # more would only contend for the GIL

log = logging.getLogger(__name__)
Classifier = CnnClassifier | DtwClassifier


def run_plan(plan: Plan) -> list[Comparison]:
    torch.set_num_threads(1)
    factories = registry.resolve_factories(plan.candidates)
    tasks = [load_task(task_plan, partial(track_progress, f"Reading {task_plan.title}")) for task_plan in plan.tasks]
    # Construct all experiments first, so that a usage error in any is raised before training starts.
    experiments = [Experiment(plan, task, factories) for task in tasks]
    return [experiment.run() for experiment in experiments]


class Experiment:
    """One task, with the splits, ablations and bootstrap resamples that its candidates share."""

    def __init__(self, plan: Plan, task: Task, factories: Sequence[CandidateFactory]) -> None:
        self._plan = plan
        self._task = task
        self._candidates = registry.create_candidates(factories, task.rate)
        trainable_names = [candidate.name for candidate in self._candidates if candidate.trainable]
        if plan.classifier == "dtw" and trainable_names:
            raise UsageError(f"template matching cannot train {', '.join(trainable_names)}: use --classifier cnn")
        self._splits = make_splits(task, plan.seeds, plan.folds)
        self._ablated_tasks = {cue.name: cue.remove_from_task(task) for cue in build_cues(plan.cues, task)}
        self._bootstrap = Bootstrap(task.sources, plan.seeds)

    def run(self) -> Comparison:
        task = self._task
        warnings = [*task.warnings, *analysis.find_band_warnings(task, self._candidates)]
        for warning in warnings:
            log.warning("%s: warning: %s", task.name, warning)
        probes = ProbeEvaluator(task, self._splits[0], self._plan.cues)
        results = []
        for candidate in self._candidates:
            result = self._evaluate_candidate(candidate, probes)
            results.append(result)
            progress = f"{len(results)}/{len(self._candidates)} {candidate.name}"
            log.info(
                "%s: %s: %.1f%% in %.1f s of CPU", task.name, progress, result.accuracy.value * 100, result.cpu_seconds
            )
        ranking = analysis.rank_results(results, self._bootstrap)
        recommended, rationale = analysis.choose_candidate(task, ranking, self._bootstrap, self._plan.bit_budget)
        return Comparison(
            task=task,
            ranking=ranking,
            example_clip=probes.example_clip,
            recommended=recommended,
            recommendation=rationale,
            disagreements=list(analysis.find_disagreements(ranking)),
            warnings=warnings,
        )

    def _evaluate_candidate(self, candidate: Candidate, probes: ProbeEvaluator) -> CandidateResult:
        start_cpu_seconds = time.process_time()
        is_correct, confidence, classifier = self._run_cross_validation(self._task, candidate, candidate.name)
        ablation_drops = {}
        for cue, ablated_task in self._ablated_tasks.items():
            ablated_is_correct, _, _ = self._run_cross_validation(
                ablated_task, candidate, f"{candidate.name}, no {cue}"
            )
            ablation_drops[cue] = self._bootstrap.estimate_difference(is_correct, ablated_is_correct)
        longest_clip_index = int(self._task.clip_seconds.argmax())
        frame_count, channels = classifier.get_features(longest_clip_index).shape
        frames_per_second = frame_count / self._task.clip_seconds[longest_clip_index]
        return CandidateResult(
            candidate=candidate,
            is_correct=is_correct,
            accuracy=self._bootstrap.estimate_mean(is_correct),
            selective_accuracies=compute_selective_accuracies(is_correct, confidence),
            channels=channels,
            bits_per_second=round(candidate.bits_per_second or compute_float32_bit_rate(channels, frames_per_second)),
            probe=probes.evaluate_candidate(candidate, classifier.get_features),
            ablation_drops=ablation_drops,
            filter_responses=_compute_filter_responses(classifier),
            cpu_seconds=time.process_time() - start_cpu_seconds,
        )

    def _run_cross_validation(self, task: Task, candidate: Candidate, title: str) -> tuple[Flags, Floats, Classifier]:
        """The correctness and the confidence of each prediction, (seeds, clips), and the first split's classifier."""
        plan = self._plan
        features = load_or_compute_features(task, candidate, plan.cache, partial(track_progress, f"{title}: features"))
        is_correct = np.zeros((plan.seeds, len(features)), bool)
        confidence = np.zeros(is_correct.shape, np.float32)

        def evaluate_split(split: Split) -> Classifier:
            classifier: Classifier
            if plan.classifier == "cnn":
                classifier = CnnClassifier(task, candidate, features, split, plan.steps)
            else:
                classifier = DtwClassifier(task, candidate, features, split, plan.templates)
            predictions, confidence[split.seed, split.test] = classifier.classify_clips(split.test)
            is_correct[split.seed, split.test] = predictions == task.labels[split.test]
            return classifier

        # The networks are too small for intra-op parallelism. One thread per split also makes results deterministic.
        with ThreadPoolExecutor(WORKER_COUNT, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            classifiers = pool.map(evaluate_split, self._splits)
            first_classifier, *_ = track_progress(f"{title}: training", classifiers, len(self._splits))
        return is_correct, confidence, first_classifier


def _compute_filter_responses(classifier: Classifier) -> tuple[Floats, Floats] | None:
    """The initial and the learned responses, if `classifier` has trained a learnable filterbank."""
    filterbank = classifier.network.front_end if isinstance(classifier, CnnClassifier) else None
    if not isinstance(filterbank, LearnableFilterbank):
        return None
    return type(filterbank)(filterbank.rate).compute_responses(), filterbank.compute_responses()
