"""Eight branches off a 1,000-token prefix, against transformers' own `generate`.

Every contender starts from text and pays for its prefill, and all use the same loaded weights.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial

import torch

from lazy_dagster.patterns.local import Branch, LocalModel, generate

MODEL = LocalModel("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")
BRANCHES = 8
PREFIX = 1000


def prompt() -> str:
    """Text that comes to exactly PREFIX tokens inside the chat template."""
    engine = MODEL.load()
    room = PREFIX - len(engine.opening) - len(engine.before_answer)
    lines = (f"On day {day} the franc closed at 1.{day * 37 % 1000:03}. " for day in range(100))
    return engine.decode(engine.encode("".join(lines))[:room])


def forked(text: str, length: int) -> list[int]:
    root = Branch(MODEL, temperature=1).ask(text)
    root.steer(dict.fromkeys(MODEL.load().stops, -math.inf))
    branches = [root.fork().reseed(seed) for seed in range(BRANCHES)]
    generate(branches, length)
    return [len(branch.tokens) for branch in branches]


def stock(text: str, length: int, batch: int) -> list[int]:
    engine = MODEL.load()
    inputs = engine.tokenizer.apply_chat_template(
        [{"role": "user", "content": text}], add_generation_prompt=True, return_tensors="pt"
    )
    options = {"do_sample": True, "min_new_tokens": length, "max_new_tokens": length}
    return [
        len(row)
        for _ in range(BRANCHES // batch)
        for row in engine.network.generate(**inputs, **options, num_return_sequences=batch)
    ]


def seconds(contender: Callable[[str, int], list[int]], text: str, length: int) -> float:
    start = time.process_time()
    lengths = contender(text, length)
    elapsed = time.process_time() - start
    assert lengths == [PREFIX + length] * BRANCHES, lengths
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the batched peer")
    parser.add_argument("--tokens", type=int, default=32, help="new tokens on each branch")
    options = parser.parse_args()
    torch.set_num_threads(1)  # Idle worker threads spin, which would count as CPU time.
    peers = {"eight separate `generate` calls": partial(stock, batch=1)}
    if not options.quick:
        peers["one `generate` call, batch of eight"] = partial(stock, batch=BRANCHES)
    text = prompt()
    forked("Warm up.", 2)

    print("| New tokens each | Peer | Peer, CPU s | Eight branches, CPU s | Speed-up |")
    print("|---:|---|---:|---:|---:|")
    ours = seconds(forked, text, options.tokens)
    for name, peer in peers.items():
        theirs = seconds(peer, text, options.tokens)
        print(f"| {options.tokens} | {name} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.1f}x |")


if __name__ == "__main__":
    main()
