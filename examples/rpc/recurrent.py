"""A language model whose LSTM is local, between an embedding on w0 and a decoder on w1.

The loop is the one that a single process would have, with truncated backpropagation through time.
"""

import tensord
import tensord.torch
import torch
from torch import Tensor, nn

WORDS, WIDTH, BATCH, LENGTH = 50, 32, 16, 10


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH)
        self.decode = nn.Linear(WIDTH, WORDS)

    def forward(self, words: Tensor, state: list[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        hidden, last = self.lstm(self.embed(words), state)
        return self.decode(hidden), [part.detach() for part in last]


def batch(step: int) -> tuple[Tensor, Tensor]:
    """The next words of texts that count up by ones or by twos, and the word after each."""
    texts = torch.arange(BATCH)
    places = torch.arange(step * LENGTH, (step + 1) * LENGTH + 1)[:, None]
    words = (3 * texts + places * (1 + texts % 2)) % WORDS
    return words[:-1], words[1:]


def main(steps: int = 100) -> tuple[list[float], dict[str, Tensor]]:
    torch.manual_seed(0)
    model = LanguageModel()
    words, hidden = batch(0)[0], torch.zeros(LENGTH, BATCH, WIDTH)  # examples for the export
    with tensord.local_cluster(2):
        model.embed = tensord.torch.deploy(model.embed, (words,), workers=["w0"])
        model.decode = tensord.torch.deploy(model.decode, (hidden,), workers=["w1"])
        optimizer = tensord.torch.optimizer(torch.optim.SGD, model.parameters(), lr=5.0)
        losses, state = [], None
        for words, following in map(batch, range(steps)):
            logits, state = model(words, state)
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), following.flatten())
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses, model.state_dict()


if __name__ == "__main__":
    losses, _ = main()
    print(f"loss {losses[0]:.3f} at first, and {losses[-1]:.3f} at last")
