"""The report that `--html` writes."""

import io
from collections.abc import Sequence

import numpy as np
from scipy.io import wavfile

from melwire.arrays import Floats, Samples
from melwire_lab.compare import tables
from melwire_lab.compare.bootstrap import ABSTENTION_RATES
from melwire_lab.compare.plan import Plan
from melwire_lab.compare.results import Comparison
from melwire_lab.reporting import html
from melwire_lab.reporting.html import Bar, Html, Line

MAX_PLAYBACK_RATE_HZ = 48000  # audio at a higher rate plays slower, which also makes ultrasound audible
MIN_PLOTTED_GAIN = 0.25  # relative to a filter's peak: the skirts of 40 filters would overlap


def render_report(plan: Plan, comparisons: Sequence[Comparison]) -> str:
    return html.render_document(
        "melwire front-end comparison",
        _render_overview(plan, comparisons) if len(comparisons) > 1 else "",
        *(_render_task(plan, comparison) for comparison in comparisons),
    )


def _render_overview(plan: Plan, comparisons: Sequence[Comparison]) -> Html:
    rows = [
        (comparison.task.name, comparison.results[0].name, comparison.recommended or "none")
        for comparison in comparisons
    ]
    return html.render_table(("Task", "Most accurate", f"Within {plan.bit_budget:,} bit/s"), rows, text_columns=3)


def _render_task(plan: Plan, comparison: Comparison) -> Html:
    return html.render_section(
        comparison.task.name,
        html.render_paragraph(html.render_tag("strong", comparison.recommendation)),
        html.render_note(tables.describe_task(comparison.task, plan)),
        *(html.render_warning(f"{warning[0].upper()}{warning[1:]}.") for warning in comparison.warnings),
        _render_ranking(comparison),
        _render_probes(comparison),
        _render_ablations(comparison),
        _render_subsection("Where probes and accuracy disagree", *map(html.render_paragraph, comparison.disagreements)),
        _render_selective_accuracy(comparison),
        _render_learned_filters(comparison),
    )


def _render_subsection(title: str, *children: Html) -> Html:
    """Empty if there are no `children`."""
    return html.join_html([html.render_tag("h3", title), *children]) if children else Html()


def _render_ranking(comparison: Comparison) -> Html:
    table = tables.build_ranking_table(comparison)
    bars = [
        Bar(result.name, result.accuracy.value * 100, (result.accuracy.low * 100, result.accuracy.high * 100))
        for result in comparison.results
    ]
    return _render_subsection(
        table.title,
        html.render_table(table.header, table.rows),
        html.render_note(
            "Each verdict is a paired comparison with the first candidate, so a candidate can be behind although the "
            "two intervals overlap. A tie means that the difference is not significant on these clips. Features that "
            "no wire profile encodes are counted as 32-bit floats."
        ),
        html.render_bar_plot("Accuracy, with 95% intervals", bars, "%", number_format=".1f"),
    )


def _render_player(samples: Samples, rate: int) -> Html:
    wav_file = io.BytesIO()
    wavfile.write(wav_file, min(rate, MAX_PLAYBACK_RATE_HZ), samples)
    return html.render_audio(wav_file.getvalue())


def _render_probes(comparison: Comparison) -> Html:
    table = tables.build_probe_table(comparison)
    rate = comparison.task.rate
    clips = [
        ("The original", comparison.example_clip),
        *((result.name, result.probe.reconstruction) for result in comparison.results),
    ]
    playback_note = "Where a candidate discards the phase, it is estimated by Griffin-Lim, which sounds rough."
    if rate > MAX_PLAYBACK_RATE_HZ:
        playback_note += f" It plays {rate / MAX_PLAYBACK_RATE_HZ:.2g} times slower than it was recorded."
    return _render_subsection(
        table.title,
        html.render_table(table.header, table.rows),
        html.render_note(
            "The error is that of the spectrum reconstructed from the features. The other columns give the fraction "
            "of each target's variance that a linear probe explains from one frame, on held-out sources. A dash means "
            "that the audio has too little of the target."
        ),
        html.render_tag(
            "details",
            html.render_tag("summary", "Listen to a test clip, reconstructed from each candidate"),
            html.render_note(playback_note),
            html.render_table((), [(name, _render_player(samples, rate)) for name, samples in clips]),
        ),
    )


def _render_ablations(comparison: Comparison) -> Html:
    if not (table := tables.build_ablation_table(comparison)):
        return Html()
    note = html.render_note("The cue is removed from all the audio, and the classifier is trained and tested again.")
    return _render_subsection(table.title, html.render_table(table.header, table.rows), note)


def _render_selective_accuracy(comparison: Comparison) -> Html:
    """One plot per COLOR_COUNT candidates, so that no two lines of a plot share a color."""
    percentages = (ABSTENTION_RATES * 100).tolist()
    lines = [
        Line(result.name, percentages, [accuracy * 100 for accuracy in result.selective_accuracies])
        for result in comparison.results
    ]
    plots = [
        html.render_line_plot(
            f"From rank {start + 1}",
            lines[start : start + html.COLOR_COUNT],
            "% of clips rejected",
            "accuracy %",
            from_zero=False,
        )
        for start in range(0, len(lines), html.COLOR_COUNT)
    ]
    return _render_subsection("Accuracy when the least confident predictions are rejected", *plots)


def _build_filterbank_line(name: str, responses: Floats, rate: int) -> Line:
    """All of `responses`, (filters, frequencies), as one line. A NaN separates each filter from the next."""
    gains = np.where(responses > MIN_PLOTTED_GAIN, responses, np.nan)
    gains = np.pad(gains, ((0, 0), (0, 1)), constant_values=np.nan)
    frequencies_khz = np.pad(np.linspace(0, rate / 2000, responses.shape[1]), (0, 1))
    return Line(name, np.tile(frequencies_khz, len(gains)).tolist(), gains.ravel().tolist())


def _render_learned_filters(comparison: Comparison) -> Html:
    plots = []
    for result in comparison.results:
        if result.filter_responses:
            initial_responses, learned_responses = result.filter_responses
            lines = [
                _build_filterbank_line("initial", initial_responses, result.candidate.rate),
                _build_filterbank_line("learned", learned_responses, result.candidate.rate),
            ]
            plots.append(html.render_line_plot(result.name, lines, "kHz", "gain, relative to each filter's peak"))
    return _render_subsection("Learned filters, from the first fold", *plots)
