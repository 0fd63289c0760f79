"""Runs and fine-tunes a causal language model of `transformers` on workers.

    model = tensord.llm.CausalModel("HuggingFaceTB/SmolLM2-135M-Instruct")
    with tensord.local_cluster(2), tensord.llm.Generator(model, quantize="q8_0") as generator:
        tokens = list(itertools.islice(generator.generate(prompt), 32))

Unlike the rest of the package, this needs PyTorch and `transformers`.
"""

from ._generating import Conversation, Generator, Sampling
from ._model import CausalModel
from ._training import Trainer

__all__ = ["CausalModel", "Conversation", "Generator", "Sampling", "Trainer"]
