"""The driver for PEFT, in float32 with checkpointing: pytorch_lora.py FOLDER RANK THREADS."""

import sys

import peft
import torch
import transformers
from llm_work import seconds_of, serve


class Driver:
    def __init__(self, folder: str, rank: int) -> None:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        model.gradient_checkpointing_enable({"use_reentrant": False})
        settings = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear")
        self.model = peft.get_peft_model(model, settings).train()
        self.trained = [each for each in self.model.parameters() if each.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trained, 1e-4, weight_decay=0, fused=True)

    def step(self, tokens: list[int]) -> tuple[float, float]:
        """Gives the seconds and the loss."""
        batch, losses = torch.tensor([tokens]), []

        def work() -> None:
            loss = self.model(input_ids=batch, labels=batch, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.trained, 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad()
            losses.append(loss.item())

        return seconds_of(work), losses[0]


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(int(sys.argv[3]))
    serve(Driver(sys.argv[1], int(sys.argv[2])))
