"""A linear fit of a formula's design: its coefficients for the terms as written, and the design in a model file."""

from dataclasses import replace

import numpy as np

from downslope.calculus.model_terms import read_terms
from downslope.descent.history import History
from downslope.messages import InputError, Message
from downslope.results.fields import Fields
from downslope.results.record import Record
from downslope.rows.design import Design, Losses
from downslope.rows.doubled import ROUNDING
from downslope.tables.schema import Schema

_NOTABLE_ERROR = 1e-9


def as_written(record: Record, history: History, design: Design, losses: Losses) -> tuple[Record, History]:
    """The record of a fit to `design`, with its shifts undone wherever the user sees a coefficient."""
    scale = (Message("formula.scale", target=record.target),) * design.transforms_target
    rounded = (
        Message("formula.rounded_powers", name=name, digits=min(round(digits), 16), middle=middle)
        for name, (middle, digits) in losses.items()
        if name not in design.shifts and ROUNDING * 10 ** min(digits, 16) > _NOTABLE_ERROR
    )
    record = replace(record, design=design, remarks=(*scale, *rounded, *record.remarks))
    if not design.shifts:
        return record, history
    theta, inference = design.unshifted(record.theta), record.inference
    if not np.isfinite(theta).all():
        raise InputError("fit.out_of_range")
    if inference:
        root = design.unshifted(record.model.raw_covariance_root(inference.covariance_root))
        errors = np.where(np.isnan(inference.errors), np.nan, np.hypot.reduce(np.abs(root), axis=1))
        inference = replace(inference, errors=errors)
    # Each raw term is about as large as its part in the constant, and they cancel down to the shifted terms' size.
    outwards = replace(design, shifts={name: 2 * shift for name, shift in design.shifts.items()})
    sizes = np.abs(record.theta[design.numeric_places]) * np.abs(record.ranges).max(axis=0)
    parts = np.abs(outwards.unshifted(np.eye(len(theta)))) @ np.abs(record.theta)
    cancellation = float(np.delete(parts, design.numeric_places).max() / (sizes.sum() or np.inf))
    lossy = (Message("remarks.equation_cancels", error=ROUNDING * cancellation),)
    record = replace(
        record,
        theta=theta,
        inference=inference,
        equation_digits=int(np.clip(np.log10(cancellation + 1) + 4, record.equation_digits, 17)),
        remarks=record.remarks + lossy * (ROUNDING * cancellation > _NOTABLE_ERROR),
    )
    # A gradient changes by the inverse transpose, and the inverse of a shift is the opposite shift.
    first, size = 1 - record.has_intercept, len(theta)
    opposite = replace(design, shifts={name: -shift for name, shift in design.shifts.items()})
    forwards, backwards = (each.unshifted(np.eye(size))[first:, first:] for each in (design, opposite))
    path = history.theta @ forwards.T
    path[-1] = theta[first:]
    return record, replace(history, theta=path, gradient=history.gradient @ backwards)


def read_design(fields: Fields, source: Schema) -> Design:
    text, columns, shifts = fields.get("text", str), fields.texts("columns"), fields.part("shifts")
    amounts = {name: float(shifts.array(name, ())) for name in shifts.document}
    try:
        design = Design(read_terms(text, columns), source, fields.get("intercept", bool), amounts)
        target = design.formula.target
        fits = design.schema.features and (not target or target.columns[0] == source.target.name)
    except InputError:
        raise ValueError("text") from None
    if not fits or not amounts.keys() <= design.shiftable:
        raise ValueError("shifts" if fits else "text")
    return design
