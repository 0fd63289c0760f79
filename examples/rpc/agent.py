"""An agent that learns a policy by REINFORCE, from observers on two workers.

Each observer keeps an environment of its own. The agent chooses all their actions in one batch,
and the workers then take them at once.
"""

import observer
import tensord
import tensord.torch
import torch
from torch import Tensor, nn

OBSERVERS, LENGTH = 8, 10


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))


def episode(
    policy: nn.Module, observers: list[tensord.torch.RemoteModule]
) -> tuple[Tensor, Tensor]:
    """The log-probabilities of the actions and their rewards, with a row for each time."""
    states = tensord.wait_all(each.reset_async() for each in observers)
    log_probabilities, rewards = [], []
    for _ in range(LENGTH):
        choice = torch.distributions.Categorical(logits=policy(torch.stack(states)))
        actions = choice.sample()
        pairs = zip(observers, actions.tolist(), strict=True)
        outcomes = tensord.wait_all(each.step_async(action) for each, action in pairs)
        states = [state for state, _ in outcomes]
        rewards.append([reward for _, reward in outcomes])
        log_probabilities.append(choice.log_prob(actions))
    return torch.stack(log_probabilities), torch.tensor(rewards)


def reinforce(log_probabilities: Tensor, rewards: Tensor) -> Tensor:
    """A loss that favours the actions after which an observer earned more than the others."""
    returns = rewards.flip(0).cumsum(0).flip(0)
    return -(log_probabilities * (returns - returns.mean(1, keepdim=True))).mean()


def main(episodes: int = 50) -> tuple[list[float], list[float], dict[str, Tensor]]:
    torch.manual_seed(0)
    policy = network()
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.02)
    with tensord.local_cluster(2, host=observer.__file__):
        observers = [
            tensord.torch.RemoteModule(f"w{seed % 2}", observer.Observer, (seed,))
            for seed in range(OBSERVERS)
        ]
        losses, mean_rewards = [], []
        for _ in range(episodes):
            log_probabilities, rewards = episode(policy, observers)
            loss = reinforce(log_probabilities, rewards)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
            mean_rewards.append(rewards.mean().item())
    return losses, mean_rewards, policy.state_dict()


if __name__ == "__main__":
    rewards = main()[1]
    print(f"mean reward {rewards[0]:.3f} at first, and {rewards[-1]:.3f} at last")
