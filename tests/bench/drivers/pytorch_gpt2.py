"""The driver for transformers' GPT-2: pytorch_gpt2.py FOLDER PROMPT TOKENS THREADS."""

import sys

import torch
import transformers
from loop import drive, repeating


def main() -> None:
    prompt, count, threads = map(int, sys.argv[2:])
    torch.set_num_threads(threads)
    transformers.logging.disable_progress_bar()
    model = transformers.GPT2LMHeadModel.from_pretrained(sys.argv[1]).eval()

    # A bare loop, which spares it the bookkeeping of generate().
    @torch.inference_mode()
    def generate() -> None:
        tokens, cache = torch.arange(prompt)[None], None
        for _ in range(count):
            out = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = out.logits[:, -1:].argmax(-1), out.past_key_values

    drive({"generate": repeating(generate)})


if __name__ == "__main__":
    main()
