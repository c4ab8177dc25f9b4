"""A fit as a table: whole for pandas, and abridged for a notebook."""

import math
from html import escape
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from vibook.diagnostics.accuracy import describe
from vibook.diagnostics.heavy_tails import lacks_sd
from vibook.diagnostics.monte_carlo import standard_errors
from vibook.fitting.outcome import FitRecord
from vibook.fitting.posterior import DIRECT

if TYPE_CHECKING:
    import pandas as pd


COLUMNS = ["mean", "sd", "5%", "95%"]
MOST_ROWS = 30  # shown in a notebook; beyond them, each long site shows only its first few
FIRST_FEW = 4
MOST_SITES = 25
_CELL = 'style="padding: 0.2em 0.7em"'


def summary(fit: FitRecord) -> "pd.DataFrame":
    import pandas as pd

    draws, copies = fit.draws, _copies(fit)

    def columns(values: np.ndarray) -> np.ndarray:
        table, flat = _described(values).reshape(4, -1), values.reshape(fit.count, -1)
        return np.vstack([table, standard_errors(flat, table[0], table[1], fit.chains, copies)])

    labels = [_label(name, index) for name, x in draws.items() for index in np.ndindex(x.shape[1:])]
    table = np.hstack([columns(values) for values in draws.values()])
    return pd.DataFrame(table.T, labels, [*COLUMNS, "mcse_mean", "mcse_sd"])


def _copies(fit: FitRecord) -> np.ndarray:
    """How often each draw was resampled, as its continuous latents show."""
    sites = [fit.draws[name] for name in fit.latent_sites if fit.draws[name].dtype.kind == "f"]
    if not sites or fit.source == DIRECT:
        return np.ones(fit.count, np.float32)
    firsts = np.hstack([values.reshape(fit.count, -1)[:, :FIRST_FEW] for values in sites])
    _, which, counts = np.unique(firsts, axis=0, return_inverse=True, return_counts=True)
    return counts[which].astype(np.float32)


def notebook_html(fit: FitRecord) -> str:
    """The verdict, then the table. It takes the notebook's own colours, light or dark."""
    verdict, _, cost = fit.headline.partition(":")
    colour = "#009e73" if fit.reliable else "#d55e00"
    faults = "".join(f"<li>{escape(str(fault))}</li>" for fault in fit.verdict.faults)
    evidence = "".join(f"<li>{escape(line)}</li>" for line in fit.verdict.evidence)
    abridged = sum(math.prod(x.shape[1:]) for x in fit.draws.values()) > MOST_ROWS
    # Sites at fault come first, so that no abridging hides them.
    names = sorted(fit.draws, key=lambda name: name not in fit.verdict.sites)
    rows = [row for name in names[:MOST_SITES] for row in _rows(name, fit.draws[name], abridged)]
    if len(names) > MOST_SITES:
        rows.append(_remark(f"{len(names) - MOST_SITES:,} more sites"))
    return (
        f'<div><div style="border-left: 4px solid {colour}; padding-left: 0.7em">'
        f"<p><strong>{verdict}</strong>:{escape(cost)} Draws: {escape(fit.source)}.</p>"
        f"{faults and f'<ul>{faults}</ul>'}"
        f"<details><summary>Evidence</summary><ul>{evidence}</ul></details></div>"
        '<table class="dataframe" style="text-align: right"><thead><tr><th></th>'
        f"{''.join(f'<th {_CELL}>{column}</th>' for column in COLUMNS)}</tr></thead>"
        f"<tbody>{''.join(rows)}</tbody></table></div>"
    )


def _described(draws: np.ndarray) -> np.ndarray:
    table = describe(draws)
    sd = np.where(lacks_sd(draws), np.nan, table[1])
    table[1] = sd
    return table


def _rows(name: str, draws: np.ndarray, abridged: bool) -> list[str]:
    size = math.prod(draws.shape[1:])
    shown = FIRST_FEW if abridged and size > FIRST_FEW + 1 else size
    rows = []
    for index in islice(np.ndindex(draws.shape[1:]), shown):
        values = _described(draws[(slice(None), *index)])
        unit = (values[3] - values[2]) / 3 if np.isnan(values[1]) else values[1]
        cells = "".join(f"<td {_CELL}>{_rounded(value, unit)}</td>" for value in values)
        rows.append(
            f'<tr><th style="text-align: left">{escape(_label(name, index))}</th>{cells}</tr>'
        )
    return rows + [_remark(f"{size - shown:,} more of {name}")] * (shown < size)


def _remark(text: str) -> str:
    style = "text-align: left; opacity: 0.7"
    return f'<tr><td colspan="5" style="{style}">… {escape(text)}</td></tr>'


def _rounded(value: float, sd: float) -> str:
    """To the second digit of the standard deviation, beyond which draws say nothing."""
    if not 1e-5 < sd < 1e7:
        return f"{value:.6g}"
    return f"{value:,.{max(1 - math.floor(math.log10(sd)), 0)}f}"


def _label(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name
