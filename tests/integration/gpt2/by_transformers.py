"""What transformers makes of the same work: by_transformers.py JOB.json ANSWERS.npz"""

import json
import random
import sys
from pathlib import Path

import numpy as np
import torch
from corpus import batches
from transformers import AutoModelForCausalLM, AutoTokenizer

job = json.loads(Path(sys.argv[1]).read_text())
model = AutoModelForCausalLM.from_pretrained(job["model"]).eval()
tokenizer = AutoTokenizer.from_pretrained(job["model"])
answers = {}
with torch.no_grad():
    for i, text in enumerate(job["prompts"]):
        prompt = tokenizer(text, return_tensors="pt")
        whole = model.generate(**prompt, max_new_tokens=job["tokens"], do_sample=False)[0]
        answers[f"prompt{i}"], answers[f"whole{i}"] = prompt.input_ids[0], whole
        answers[f"logits{i}"] = model(prompt.input_ids).logits[0]
        answers[f"text{i}"] = tokenizer.decode(whole)

tokens = tokenizer(Path(job["text"]).read_text()).input_ids
source = batches(tokens, job["batch"], job["length"], random.Random(job["seed"]))
optimizer = torch.optim.AdamW(model.parameters(), lr=job["lr"], weight_decay=0, fused=True)
answers["losses"] = []
for _ in range(job["steps"]):
    batch = torch.from_numpy(next(source))
    loss = model(batch, labels=batch).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad()
    answers["losses"].append(loss.item())

saved, report = AutoModelForCausalLM.from_pretrained(job["saved"], output_loading_info=True)
assert not any(report.values()), report
assert AutoTokenizer.from_pretrained(job["saved"])(text).input_ids == prompt.input_ids[0].tolist()
with torch.no_grad():
    answers["final_losses"] = [it(batch, labels=batch).loss.item() for it in (model, saved)]
np.savez(sys.argv[2], **{name: np.asarray(value) for name, value in answers.items()})
