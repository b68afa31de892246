"""Solving released numbers for the whole numbers behind them."""

import numpy as np


def reduced(basis):
    """The whole-number combinations of the rows that make a short basis, by LLL."""
    weights, triangle, at = np.eye(len(basis)), np.linalg.qr(basis.T, mode="r"), 1
    for _ in range(20_000):
        if at == len(basis):
            break
        for earlier in reversed(range(at)):
            if times := round(triangle[earlier, at] / triangle[earlier, earlier]):
                weights[at] -= times * weights[earlier]
                triangle[:, at] -= times * triangle[:, earlier]
        pair = slice(at - 1, at + 1)
        if 0.99 * triangle[at - 1, at - 1] ** 2 > (length := np.hypot(*triangle[pair, at])) ** 2:
            cosine, sine = triangle[pair, at] / length
            weights[pair], triangle[:, pair] = weights[pair][::-1].copy(), triangle[:, pair][:, ::-1].copy()
            triangle[pair] = np.array([[cosine, sine], [-sine, cosine]]) @ triangle[pair]
            at = max(at - 1, 1)
        else:
            at += 1
    return weights


def whole_numbers(equations, values, errors, guess, spread):
    """Integer least squares: the unknowns that fit the equations within their errors, and lie near the guess.

    The target joins the lattice as one more row, so that the misfit is one of its short vectors.
    """
    rest = np.block([[np.diag(1 / spread), np.zeros((len(guess), 1))], [guess / spread, 1]])
    rows, weights = np.vstack([equations.T, values]).astype(np.longdouble), np.eye(len(rest))
    for least in np.logspace(-1, -11, 6):  # floats have too few digits to reduce it all at once
        basis = np.hstack([rows / np.maximum(errors, least), rest])
        weights = reduced((weights @ basis).astype(float)) @ weights
    candidates = weights[np.abs(weights[:, -1]) == 1]
    best = min(candidates, key=lambda own: np.linalg.norm(own @ basis), default=np.r_[guess, -1])
    return -best[-1] * best[:-1]
