"""Which columns a fit uses: those that the user names, or else those that a first look should."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from downslope.messages import InputError, Message
from downslope.tables.names import folded
from downslope.tables.profile import Profile
from downslope.tables.schema import MAX_LEVELS
from downslope.tables.source import Source

ROWS_PER_LEVEL = 10
FEW_LEVELS, ROWS_PER_FEW_LEVELS = 12, 2


@dataclass(frozen=True)
class Request:
    """The user's choice of columns, in the table's own spelling."""

    target: str
    weights: str | None
    candidates: list[str]
    named: frozenset[str]
    categorical: list[str]
    has_labels: bool = False

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.candidates, self.target, *filter(None, [self.weights])]))

    @property
    def labelled(self) -> list[str]:
        """The columns that are read as labels, whatever they hold."""
        return [*self.categorical, self.target] if self.has_labels else self.categorical

    @classmethod
    def resolve(cls, source: Source, asked: Mapping[str, Sequence[str]]) -> Self:
        """`asked` holds the names given for each of target, weights, features, exclude, categorical and needed."""
        found = {option: find_all(source, names, option) for option, names in asked.items()}
        features, exclude, categorical = found["features"], found["exclude"], found["categorical"]
        needed = found.get("needed", [])
        spoken_for = {*features, *needed, *exclude, *categorical, *found["weights"]}
        free = [name for name in source.names if name not in spoken_for and name not in source.unnamed]
        if not (targets := found["target"] or free[-1:]):
            raise InputError("tables.no_target")
        target = targets[0]
        for option in ("features", "exclude", "categorical"):
            if target in found[option]:
                raise InputError("tables.target_twice", name=target, option=option)
        candidates = features or [name for name in source.names if name not in (target, *found["weights"])]
        kept = [name for name in dict.fromkeys([*candidates, *needed]) if name not in exclude]
        if idle := [name for name in categorical if name not in kept]:
            raise InputError("tables.categorical_unused", name=idle[0])
        named = frozenset([*features, *needed, *categorical])
        return cls(target, next(iter(found["weights"]), None), kept, named, categorical)


@dataclass(frozen=True)
class Choice:
    features: list[str]
    left_out: dict[str, Message]
    """Why each other candidate is not a feature."""


def find_all(source: Source, pieces: Sequence[str], option: str) -> list[str]:
    """The columns that `pieces` name. A list that was split at commas may have split a name too."""
    longest = 1 + max(folded(name).count(",") for name in source.names)
    names: list[str] = []
    start = 0
    while start < len(pieces):
        ends = range(min(start + longest, len(pieces)), start, -1)
        end = next((end for end in ends if source.find(",".join(pieces[start:end]))), start + 1)
        piece = ",".join(pieces[start:end])
        name = source.find(piece)
        names += [name] if name else _split_at_wide_commas(source, piece, option)
        start = end
    return list(dict.fromkeys(names))


def _split_at_wide_commas(source: Source, piece: str, option: str) -> list[str]:
    """A Chinese keyboard types a list with its own commas."""
    parts = re.split("[，、]", piece)
    if len(parts) == 1 or option in ("target", "weights"):
        raise InputError("tables.no_column", name=piece, option=option, hint=source.hint(piece))
    return find_all(source, parts, option)


def is_settled(profiles: Iterable[Profile], source: Source) -> bool:
    """Whether the head of a table leaves no doubt about its columns, so that the rest need only be checked."""
    profiles = list(profiles)
    shown = source.options.decimal or any(profile.decimal for profile in profiles)
    return bool(shown or source.parts[0].separator != ";") and all(
        profile.kind != "category"
        and not profile.id_like
        and not profile.short_years
        and profile.present > 0.75 * profile.rows
        and (shown or not profile.two_ways)
        and (profile.example_date is None or profile.votes["dmy"] + profile.votes["mdy"] > 0)
        for profile in profiles
    )


def choose(request: Request, profiles: Mapping[str, Profile], source: Source) -> Choice:
    if not request.has_labels:
        _require_numbers(profiles[request.target], "target", source)
    if request.weights is not None:
        _require_numbers(profiles[request.weights], "weights", source)
    left_out = {}
    for name in request.candidates:
        profile = profiles[name]
        if reason := _unusable(profile):
            if name in request.named:
                raise InputError("tables.unusable", name=name, reason=reason)
            left_out[name] = reason
        elif name not in request.named and (reason := _unpromising(profile)):
            left_out[name] = reason
    features = [name for name in request.candidates if name not in left_out]
    informative = [name for name in features if name in request.named or not is_identifier(profiles[name])]
    if informative:
        left_out |= {name: Message("tables.identifier") for name in set(features) - set(informative)}
    # A separator at the end of each line makes a column that nobody meant.
    listed = [name for name in request.candidates if name not in source.unnamed or profiles[name].filled]
    return Choice(informative or features, {name: left_out[name] for name in listed if name in left_out})


def _require_numbers(profile: Profile, role: str, source: Source) -> None:
    if not profile.is_readable or not profile.values:
        raise InputError("tables.unusable_as", name=profile.name, option=role, reason=_unusable(profile))
    if not profile.numbers + profile.dates and profile.first_word and not profile.is_boolean:
        position, word = profile.first_word
        raise InputError(f"tables.text_{role}", name=profile.name, value=word, place=source.locate(position))


def _unusable(profile: Profile) -> Message | None:
    if not profile.is_readable:
        return Message("tables.nested")
    if not profile.present:
        return Message("tables.no_values")
    if profile.kind == "category" and len(profile.levels) > MAX_LEVELS:
        return Message("tables.too_many_levels", limit=MAX_LEVELS)
    return None


def _unpromising(profile: Profile) -> Message | None:
    if 2 * profile.present < profile.rows:
        return Message("tables.mostly_missing", missing=profile.rows - profile.present, rows=profile.rows)
    return too_thin(profile)


def too_thin(profile: Profile) -> Message | None:
    count = len(profile.levels)
    if profile.kind != "category" or not count:
        return None
    # Among many levels, a few large ones must not hide that most are tiny.
    typical = sorted(profile.levels.values())[count // 2] if count > FEW_LEVELS else profile.filled / count
    needed = ROWS_PER_LEVEL if count > FEW_LEVELS else ROWS_PER_FEW_LEVELS
    if typical >= needed:
        return None
    example = profile.first_word.text if profile.first_word else min(profile.levels)
    return Message("tables.free_text", count=count, rows=profile.filled, needed=needed, example=example[:40])


def is_identifier(profile: Profile) -> bool:
    return profile.kind == "number" and profile.serial >= 0.9 * profile.values
