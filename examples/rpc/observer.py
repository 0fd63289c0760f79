"""The environment that the workers host for agent.py. They need NumPy for it, but no PyTorch."""

import numpy as np
import tensord
from numpy.typing import NDArray


@tensord.module
class Observer:
    """A boat in gusts of wind, which should stay near a buoy at 0."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.reset()

    @tensord.function
    def reset(self) -> NDArray[np.float32]:
        """Starts an episode, and returns the boat's position and velocity."""
        self.position, self.velocity = self.random.uniform(-2, 2), 0.0
        return self.state()

    @tensord.function
    def step(self, action: int) -> tuple[NDArray[np.float32], float]:
        """Rows to the left (0) or the right (1), and returns the new state and a reward."""
        self.velocity = 0.5 * self.velocity + 0.4 * (action - 0.5) + self.random.normal(0, 0.05)
        self.position += self.velocity
        return self.state(), -abs(self.position)

    def state(self) -> NDArray[np.float32]:
        return np.array([self.position, self.velocity], np.float32)
