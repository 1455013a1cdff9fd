"""The registry of profiles, by name. What differs between profiles is a method of `Profile`."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from melwire.errors import UnsupportedError
from melwire.profiles.base import Frames, Profile
from melwire.profiles.es201108 import Es201108FloatProfile, Es201108Profile
from melwire.profiles.mel import MelProfile
from melwire.profiles.pcm import PcmProfile
from melwire.profiles.tables import Tables

__all__ = [
    "PROFILES",
    "Frames",
    "Profile",
    "Tables",
    "choose_profile",
    "from_tables",
    "get_profile_class",
    "load_tables",
    "shipped",
]

PROFILES: dict[str, type[Profile]] = {
    "es201108": Es201108Profile,
    "es201108-float": Es201108FloatProfile,
    "mel-4800": MelProfile,
    "mel-2400": MelProfile,
    "mel-1200": MelProfile,
    "pcm": PcmProfile,
}


def get_profile_class(name: str) -> type[Profile]:
    if name not in PROFILES:
        raise UnsupportedError(f"unknown profile {name!r}: choose from {', '.join(PROFILES)}")
    return PROFILES[name]


@cache
def shipped(name: str, rate: int) -> Profile:
    """The profile `name` at `rate` Hz, with the tables that ship in the package."""
    profile_class = get_profile_class(name)
    if rate not in profile_class.rates:
        raise UnsupportedError(f"{name} runs at {' or '.join(map(str, profile_class.rates))} Hz, not at {rate}")
    return profile_class.load_shipped(name, rate)


def from_tables(tables: Tables) -> Profile:
    return get_profile_class(tables.profile).from_tables(tables)


def load_tables(paths: Iterable[Path]) -> list[Profile]:
    """The profiles that `paths` define. Each path is a .npz file, or a directory of them."""
    files = [file for path in paths for file in (sorted(path.glob("*.npz")) if path.is_dir() else [path])]
    return [from_tables(Tables.from_file(file)) for file in files]


def choose_profile(name: str, source_rate: int, custom_profiles: Iterable[Profile] = ()) -> Profile:
    """The profile `name` at the best of its rates for audio at `source_rate` Hz.

    If any of `custom_profiles` has that name, those replace the shipped ones at all rates.
    """
    profile_class = get_profile_class(name)
    custom_by_rate = {profile.rate: profile for profile in custom_profiles if profile.name == name}
    rate = profile_class.choose_rate(source_rate, custom_by_rate.keys() or profile_class.rates)
    return custom_by_rate.get(rate) or shipped(name, rate)
