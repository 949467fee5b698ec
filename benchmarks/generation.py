"""The time that attnlake takes to write answers, against the batched `generate` of transformers.

    python benchmarks/generation.py [--model NAME] [--prompts 128] [--tokens 20] [--rounds 3] [--device cpu]

Both sides get the same loaded model and the same batch, and must write the same tokens. attnlake's side
includes its trial of the batches, and leaves out the capture that follows, which `generate` does not make.
"""

import argparse
import csv
import itertools
import statistics
import time
from pathlib import Path

import torch
from fairness import restart_with_few_page_faults
from transformers import AutoModelForCausalLM, AutoTokenizer

from attnlake.ingest.generate.answer import Answer
from attnlake.ingest.generate.decoder import Decoder, end_tokens
from attnlake.ingest.model.network import Network
from attnlake.ingest.model.probe import probe
from attnlake.store.definitions.records import Decoding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    for name, default in (("prompts", 128), ("tokens", 20), ("rounds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(options.device)
    with (Path(__file__).parents[1] / "examples/capitals.csv").open(encoding="utf-8") as file:
        records = list(itertools.islice(itertools.cycle(csv.DictReader(file)), options.prompts))
    texts = [f"What is the capital of {record['country']}?" for record in records]
    if tokenizer.chat_template:
        chats = [[{"role": "user", "content": text}] for text in texts]
        texts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    prompts, decoding = tokenizer(texts)["input_ids"], Decoding(max_tokens=options.tokens)
    network = probe(Network.of(model, options.model))
    ends = end_tokens(network, tokenizer)

    def ours() -> list[list[int]]:
        answers = [Answer(ids, decoding, tokenizer, ends) for ids in prompts]
        Decoder.of(network).write(answers, decoding, range(len(prompts)))
        for answer in answers:
            answer.labels()
        return [answer.tokens for answer in answers]

    def theirs() -> list[list[int]]:
        batch = tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(options.device)
        settings = {"do_sample": False, "eos_token_id": list(ends), "pad_token_id": tokenizer.eos_token_id}
        written = model.generate(**batch, max_new_tokens=options.tokens, **settings)
        rows = written[:, batch["input_ids"].shape[1] :].tolist()
        return [list(itertools.takewhile(lambda token: token not in ends, row)) for row in rows]

    seconds, tokens = {ours: [], theirs: []}, {}
    for _, side in itertools.product(range(options.rounds), seconds):
        start = time.perf_counter()
        tokens[side] = side()
        seconds[side].append(time.perf_counter() - start)
    own, stock = (statistics.median(seconds[side]) for side in (ours, theirs))
    same = sum(one == other for one, other in zip(tokens[ours], tokens[theirs], strict=True))
    print(f"attnlake {own:.1f} s, transformers {stock:.1f} s: {own / stock:.2f} times as long.")
    print(f"{same} of {len(prompts)} answers are the same.")


if __name__ == "__main__":
    restart_with_few_page_faults()
    main()
