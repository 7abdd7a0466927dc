"""The result of `minimize`, as people read it and as JSON."""

from typing import Any

from downslope.descent.nonconvex.places import Place
from downslope.messages import Message, first_few
from downslope.results.fields import strict
from downslope.results.valleys import End, Valleys
from downslope.show.layout import Grid, Part, number

_DIGITS, _COLUMNS, _ROWS, _SENTENCES = 10, 8, 40, 6


def _sentence(valleys: Valleys, end: End) -> Message:
    run = valleys.runs[end.runs[0]]
    involved = [valleys.names[place] for place in run.involved] or valleys.names
    start = dict(zip(valleys.names, run.history.theta[0], strict=True))
    heading = [f"{name} → {'−' if start[name] > end.point[name] else '+'}∞" for name in involved]
    has_faded_to_zero = end.kind is Place.LEVELS_OFF and abs(end.value) <= 1e-90
    return Message(
        f"minimize.{end.kind}_{run.limit}" if run.limit else f"minimize.{end.kind}",
        point=first_few([f"{name} = {number(value, 7)}" for name, value in end.point.items()]),
        value=number(0 if has_faded_to_zero else end.value, 7),
        names=first_few(involved),
        heading=first_few(heading),
        error=run.error,
        steps=Message("verdict.steps", count=run.steps, method=valleys.method),
    )


def verdict(valleys: Valleys) -> list[str]:
    runs, minima = valleys.runs, valleys.minima
    if len(runs) == 1:
        return list(map(str, (_sentence(valleys, valleys.ends[0]), *runs[0].advice)))
    lines = [Message("minimize.found" if minima else "minimize.found_none", count=len(minima), starts=len(runs))]
    others = [end for end in valleys.ends if end.kind is not Place.MINIMUM]
    others.sort(key=lambda end: end.kind.status is not valleys.status)
    for end in others[:_SENTENCES]:
        lines += [Message("minimize.from_starts", count=end.starts, what=_sentence(valleys, end))]
        lines += runs[end.runs[0]].advice
    if any(runs[end.runs[0]].advice for end in minima):
        lines.append(Message("minimize.on_edge"))
    if minima:
        lower = others and min(end.value for end in others) < minima[0].value - 1e-9 * abs(minima[0].value)
        lines.append(Message("minimize.lower_ground" if lower else "minimize.local"))
    return list(map(str, lines))


def table(valleys: Valleys) -> Grid:
    names, minima = valleys.names[:_COLUMNS], valleys.minima
    more = ["…"] if len(valleys.names) > _COLUMNS else []
    rows = [
        [
            str(place),
            *(number(end.point[name], _DIGITS) for name in names),
            *more,
            number(end.value, _DIGITS),
            str(end.starts),
        ]
        for place, end in enumerate(minima[:_ROWS], 1)
    ]
    minimum, value, starts = (str(Message(f"minimize.column_{key}")) for key in ("minimum", "value", "starts"))
    return Grid([minimum, *names, *more, value, starts], rows)


def summary(valleys: Valleys) -> list[Part]:
    hidden = len(valleys.minima) - _ROWS
    more = [str(Message("minimize.more", count=hidden))] if hidden > 0 else []
    return [table(valleys) if valleys.minima else [], more, verdict(valleys)]


def valleys_document(valleys: Valleys) -> dict[str, Any]:
    def entry(end: End) -> dict[str, Any]:
        point = {name: strict(value) for name, value in end.point.items()}
        return {"point": point, "value": strict(end.value), "starts": end.starts}

    return {
        "status": valleys.status,
        "converged": bool(valleys.minima),
        "verdict": " ".join(verdict(valleys)),
        "method": valleys.method,
        "starts": len(valleys.runs),
        "steps": valleys.runs[valleys.leading.runs[0]].steps,
        "minima": list(map(entry, valleys.minima)),
        "other_ends": [{"kind": end.kind, **entry(end)} for end in valleys.ends if end.kind is not Place.MINIMUM],
    }
