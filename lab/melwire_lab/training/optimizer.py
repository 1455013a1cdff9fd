"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariance.

The teacher takes nearly all of a step's time, so a costlier optimizer that needs fewer steps saves time.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

BETA1 = 0.92
BETA2 = 0.985
EIGENBASIS_UPDATE_STEPS = 25  # steps


class _ParameterState:
    """The gradient statistics of one weight. A weight that is not a matrix gets plain Adam."""

    def __init__(self, weight: Tensor) -> None:
        self.first_moment = torch.zeros_like(weight)
        self.second_moment = torch.zeros_like(weight)
        dimensions = weight.shape if weight.ndim == 2 else ()
        self.covariances = [weight.new_zeros(side, side) for side in dimensions]
        self.eigenbases = [torch.eye(side, device=weight.device) for side in dimensions]

    def _rotate_to_eigenbasis(self, values: Tensor) -> Tensor:
        return self.eigenbases[0].T @ values @ self.eigenbases[1] if self.eigenbases else values

    def compute_direction(self, gradient: Tensor, step: int) -> Tensor:
        self.first_moment.lerp_(gradient, 1 - BETA1)
        self.second_moment.lerp_(self._rotate_to_eigenbasis(gradient).square(), 1 - BETA2)
        denominator = (self.second_moment / (1 - BETA2**step)).sqrt() + 1e-10
        direction = self._rotate_to_eigenbasis(self.first_moment) / (1 - BETA1**step) / denominator
        if not self.eigenbases:
            return direction
        for covariance, side in zip(self.covariances, (gradient, gradient.T), strict=True):
            covariance.addmm_(side, side.T, beta=BETA2)
        return self.eigenbases[0] @ direction @ self.eigenbases[1].T

    def update_eigenbases(self) -> None:
        if self.eigenbases:
            new = [torch.linalg.eigh(covariance.double()).eigenvectors.float() for covariance in self.covariances]
            left, right = ((old.T @ basis).square() for old, basis in zip(self.eigenbases, new, strict=True))
            self.second_moment = left.T @ self.second_moment @ right
            self.eigenbases = new


class Soap:
    def __init__(self, weights: Iterable[Tensor]) -> None:
        self._states = [(weight, _ParameterState(weight)) for weight in weights]
        self._steps = 0

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        self._steps += 1
        for weight, state in self._states:
            assert weight.grad is not None
            weight.sub_(state.compute_direction(weight.grad, self._steps), alpha=learning_rate)
            if self._steps % EIGENBASIS_UPDATE_STEPS == 5:
                state.update_eigenbases()
