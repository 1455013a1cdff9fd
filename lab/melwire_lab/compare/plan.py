"""The experiment's configuration. Its field names are the TOML keys, the flags, and the JSON report's settings."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from melwire.audio.resampler import MAX_RATE_HZ
from melwire.errors import UsageError

MIN_RATE_HZ = 8000


def _validate_band(band_hz: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= band_hz[0] < band_hz[1]:
        raise ValueError("a band is [low, high] in Hz")
    return band_hz


ColumnName = Annotated[str, AfterValidator(str.lower)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TaskPlan(_Section):
    source: Path
    name: str = ""
    label: ColumnName = ""
    split_by: ColumnName = ""
    classes: tuple[str, ...] = ()
    per_class: int | None = Field(default=None, ge=2)
    seconds: float | None = Field(default=None, ge=0.1)
    rate: int | None = Field(default=None, ge=MIN_RATE_HZ, le=MAX_RATE_HZ)

    @property
    def title(self) -> str:
        name = self.name or self.source.resolve().stem
        return "".join(character if character.isprintable() else "?" for character in name)


class CuePlan(_Section):
    bands: tuple[Annotated[tuple[float, float], AfterValidator(_validate_band)], ...] = ()
    time_resolution_ms: float | None = Field(default=None, ge=30, le=2000)
    pitch: bool = False
    phase: bool = False


class Plan(_Section):
    tasks: tuple[TaskPlan, ...] = Field(min_length=1)
    candidates: tuple[str, ...] = ("fixed",)
    cues: CuePlan = CuePlan()
    classifier: Literal["cnn", "dtw"] = "cnn"
    seeds: int = Field(default=3, ge=2)
    folds: int = Field(default=3, ge=2)
    steps: int = Field(default=150, ge=10)
    templates: int = Field(default=8, ge=1)
    bit_budget: int = Field(default=4800, ge=1)
    cache: Path = Field(default_factory=lambda: platformdirs.user_cache_path("melwire") / "compare")


def build_plan(plan_path: Path | None, source: Path | None, overrides: Mapping[str, Any]) -> Plan:
    """Read `plan_path`, if given. `source` replaces its tasks, and `overrides` that are not None replace its values.

    Relative paths in the file are resolved against its directory.
    """
    if source and source.suffix == ".toml" and not plan_path:
        plan_path = source
        source = None
    settings = _read_toml(plan_path) if plan_path else {}
    plan_overrides = {name: value for name, value in overrides.items() if value is not None}
    task_overrides = {name: plan_overrides.pop(name) for name in TaskPlan.model_fields if name in plan_overrides}
    if source:
        settings["tasks"] = [{"source": source.absolute()}]
    if "tasks" not in settings:
        raise UsageError("name a directory or a manifest to compare on, or a TOML file that has [[tasks]]")
    base_directory = plan_path.parent if plan_path else Path()
    try:
        plan = Plan.model_validate(settings | plan_overrides)
        tasks = [
            TaskPlan.model_validate(dict(task) | task_overrides | {"source": source or base_directory / task.source})
            for task in plan.tasks
        ]
    except ValidationError as error:
        first_error = error.errors()[0]
        setting = ".".join(part for part in first_error["loc"] if isinstance(part, str))
        reason = (
            "there is no such setting"
            if first_error["type"] == "extra_forbidden"
            else first_error["msg"].removeprefix("Value error, ")
        )
        raise UsageError(f"{setting}: {reason}") from error
    if len({task.title for task in tasks}) < len(tasks):
        raise UsageError("two tasks have the same name: give each a unique `name`")
    candidate_names = [
        str(base_directory / name) if "." in name and "candidates" not in plan_overrides else name
        for name in plan.candidates
    ]
    cache = base_directory / plan.cache if "cache" not in plan_overrides else plan.cache
    return plan.model_copy(update={"tasks": tuple(tasks), "candidates": tuple(candidate_names), "cache": cache})


def _read_toml(plan_path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(plan_path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{plan_path} is not TOML: {error}") from error
