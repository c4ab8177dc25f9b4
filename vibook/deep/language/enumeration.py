"""Exact answers for a small policy, by listing everything that it can write."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy import special

from vibook.core.map_rows import map_rows
from vibook.deep.inputs import require_amounts, require_counts
from vibook.deep.language.drawing import passes, rewards
from vibook.deep.language.policy import Policy
from vibook.deep.language.scoring import Reward
from vibook.deep.language.tokens import as_prompts
from vibook.deep.language.transformer import Transformer

MOST_SEQUENCES = 2**21

type LogProbs = Float[np.ndarray, " sequences"]


def every_sequence(vocabulary: int, length: int) -> Int[np.ndarray, "sequences length"]:
    """All sequences of ``length`` tokens, in dictionary order."""
    if vocabulary**length > MOST_SEQUENCES:
        raise ValueError(
            f"{vocabulary} tokens make {vocabulary}^{length} sequences, and at most "
            f"{MOST_SEQUENCES:,} can be listed. Estimate from draws instead."
        )
    return np.indices([vocabulary] * length, np.int32).reshape(length, vocabulary**length).T


def _endings(model: Transformer, row: tuple[Array, Array], key: PRNGKeyArray) -> Array:
    """The log probability of a prefix followed by each possible last token, in one pass."""
    prompt, beginning = row
    table = Policy(model, prompt, len(beginning) + 1).conditionals(beginning)
    return table[np.arange(len(beginning)), beginning].sum() + table[-1]


def every_log_prob(model: Transformer, prompts: np.ndarray, length: int) -> np.ndarray:
    """For each padded prompt, the log probability of each of ``every_sequence``."""
    beginnings = every_sequence(model.vocabulary, length)[:: model.vocabulary, :-1]
    rows = np.repeat(prompts, len(beginnings), axis=0), np.tile(beginnings, (len(prompts), 1))
    table = map_rows(_endings, model, rows, passes=passes(model, length))
    return table.reshape(len(prompts), -1)


class Enumerated:
    """The tuning problem for one prompt, solved exactly.

    A policy here is a vector of log probabilities, one for each row of ``sequences``.
    """

    def __init__(self, reference: Transformer, prompt: Any, reward: Reward, length: int) -> None:
        self._prompts, self._length = as_prompts(reference, [prompt], length), length
        log_probs = every_log_prob(reference, self._prompts, length)[0]
        self._possible = log_probs > -np.inf  # nothing follows the end token
        self.sequences = every_sequence(reference.vocabulary, length)[self._possible]
        self.reference = special.log_softmax(log_probs[self._possible])
        self.rewards = rewards(reference, [prompt], reward, self.sequences[None])[0]

    def policy(self, model: Transformer) -> LogProbs:
        """The log probability of each sequence under ``model``."""
        log_probs = every_log_prob(model, self._prompts, self._length)[0]
        return special.log_softmax(log_probs[self._possible])

    def optimum(self, beta: float) -> LogProbs:
        """The reference times exp(reward / β), normalised."""
        require_amounts(beta=beta)
        return special.log_softmax(self.reference + self.rewards / beta)

    def best_of(self, n: int) -> LogProbs:
        """The law of the best of ``n`` draws from the reference, with ties broken at random."""
        require_counts(n=n)
        _, level = np.unique(self.rewards, return_inverse=True)
        mass = np.bincount(level, np.exp(self.reference))
        at_most = np.cumsum(mass)
        with np.errstate(divide="ignore"):  # log(Fⁿ − (F − mass)ⁿ), for the reward's CDF F
            all_below = n * np.log1p(-mass / at_most)
            wins = n * np.log(at_most) + np.log(-np.expm1(all_below))
        return self.reference + (wins - np.log(mass))[level]

    def reward_and_kl(self, policy: LogProbs) -> tuple[float, float]:
        """A policy's mean reward, and its KL from the reference."""
        weights = np.exp(policy)
        return float(weights @ self.rewards), float(weights @ (policy - self.reference))

    def gap(self, policy: LogProbs, beta: float) -> float:
        """KL(policy ‖ optimum), in nats."""
        return float(np.exp(policy) @ (policy - self.optimum(beta)))
