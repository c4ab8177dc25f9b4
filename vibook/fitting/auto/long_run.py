"""Run tuned chains until their draws suffice or cannot, and judge them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vibook.algorithms.mcmc.rounds import State, checkpoint_from
from vibook.core import thresholds as limits
from vibook.core.control import now
from vibook.core.progress import Status, stage
from vibook.diagnostics.chains import Mixing, rough_ess
from vibook.fitting.auto.record import Record
from vibook.fitting.best_so_far import offer_chains
from vibook.fitting.checks.convergence import UNMIXED, judge_chains
from vibook.fitting.posterior import CORRECTED, Posterior
from vibook.fitting.verdict import Fault
from vibook.targets.density.evaluator import Evaluator
from vibook.targets.validation.memory import DRAWS

WARMING = "warming up HMC"


class Kernel(NamedTuple):
    """How the chains move."""

    rounds: Callable[[State, Sequence[Any]], Iterator[State]]  # one for each thinning given
    extra: float = 0  # gradients that a transition costs besides its trajectory


def wanted_ess(draws: int) -> float:
    return draws / DRAWS / limits.WANTED_ERROR**2


def run_chains(
    density: Evaluator,
    state: State,
    record: Record,
    kernel: Kernel,
    limit: float,
    *,
    may_shrink: bool = False,
    may_relearn: bool = False,
    patient: bool = False,
    may_overrun: bool = True,
) -> tuple[State, Mixing | None]:
    """Sample until the draws suffice or the budget is spent. None asks for other settings."""
    paths = density.batch * record.least
    due = record.least // 2  # transitions after which the chains are next examined
    rounds = 0  # that are left before the next pause
    checkpoint = checkpoint_from(state, "sample")
    if (saved := checkpoint.restored(None)) is not None:
        state, (record.state, due, rounds) = State(state.transport, *saved[0]), saved[1:]
    wanted = wanted_ess(paths)
    stage("sampling by HMC", _status(record, wanted))

    def runs_left() -> float:
        """The budget, in runs of the least length. A new attempt needs a few."""
        return (limit - density.gradients) / (paths * (state.steps + kernel.extra))

    while True:
        running = kernel.rounds(state, [np.int64(record.thin)] * rounds)
        while True:
            if record.kept:
                offer_chains(density, lambda: record.offsets)
            if may_shrink and runs_left() > 3 and record.diverged > limits.NEGLIGIBLE_MASS:
                return state, None
            if not rounds:
                break
            record.add(state := next(running))
            checkpoint.save((state[1:], record.state, due, rounds := rounds - 1))
        left, full = runs_left(), record.kept >= record.least
        if record.transitions >= due or (left < 0 and record.kept):
            mixed = record.mixing(state.transport.layers[0])
            # How many times longer the run must be. A heavy tail keeps the sd's error high for
            # ever, so after four times the least length only the effective sample size counts.
            factor = wanted / max(ess := mixed.ess.min(), 1)
            if record.transitions < 4 * record.least:
                factor = max(factor, min((mixed.sd_error.max() / limits.WANTED_ERROR) ** 2, 2))
            agreed = mixed.rhat.max() < limits.MOST_RHAT
            # Chains that have nearly passed when the budget ends may go on, to thrice their length.
            share = ess / limits.LEAST_ESS
            short = share > limits.HOPELESS and (share < 1 or not agreed)
            finishing = may_overrun and short and -left * record.least < 2 / 3 * record.transitions
            if full and ((left < 0 and not finishing) or (factor <= 1 and agreed)):
                return state, mixed
            # A new attempt, at a modest rate, must beat what is left of this one.
            modest = 0.07 * density.batch * record.transitions
            if may_relearn and left > 3 and ess < modest * (1 - ess / wanted):
                return state, None
            longest = max(record.transitions + left * record.least, record.least)
            forecast = ess * longest / record.transitions
            if not patient and forecast < limits.HOPELESS * limits.LEAST_ESS:
                return state, mixed
            due = max(int(record.transitions * np.clip(factor, 1.1, 3)), record.least)
        rounds = min(record.make_room(), record.least // limits.ROUND // 4)
        checkpoint.save((state[1:], record.state, due, rounds))


def _status(record: Record, wanted: float) -> Status:
    """The effective draws so far, and the time that the ``wanted`` will take at this rate."""
    began, before = now(), record.transitions

    def status() -> tuple[str, float | None]:
        ess, taken = rough_ess(record.offsets), record.transitions - before
        to_come = max(record.least, record.transitions * wanted / max(ess, 1)) - record.transitions
        seconds = (now() - began) * max(to_come, limits.ROUND) / taken if taken else None
        return f"{ess:,.0f} effective draws", seconds

    return status


def conclude(density: Evaluator, record: Record, mixed: Mixing, cut_short: bool) -> Posterior:
    guide, offsets, chains = record.guide, record.offsets, density.batch
    layout = density.target.layout
    summary, faults = judge_chains(mixed, record.diverged, record.divergent_at, layout)
    faults = faults or [Fault((), UNMIXED, "")] * cut_short
    evidence = [f"HMC, {chains} chains of {record.transitions:,} transitions: {summary}."]
    if (walled := record.walled / (chains * record.transitions)) > 0.01:
        evidence.append(f"{walled:.0%} of the paths ended where the density is zero or undefined.")
    spaced = range(0, record.kept, record.kept // limits.ROUND)
    weights = [record.values[:, i] - guide.log_prob(guide.mean + offsets[:, i]) for i in spaced]
    if record.kept < record.least:  # it gave up, but must still return as many draws as were asked
        offsets = offsets[:, np.arange(record.least) * record.kept // record.least]
    flat = offsets.reshape(-1, guide.dim)
    return Posterior(CORRECTED, flat, evidence, faults, chains, np.ravel(weights, order="F"))
