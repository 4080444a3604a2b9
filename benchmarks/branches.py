"""Eight branches off a 1,000-token prefix, against transformers' own `generate`.

Every contender starts from text and pays for its prefill, and all use the same loaded weights.
"""

import math
import time
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.harness import command_line, print_summary, race
from lazy_dagster.patterns.local import Branch, LocalModel, generate

MODEL = LocalModel("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")
BRANCHES = 8
PREFIX = 1000
SEPARATE = "eight separate `generate` calls"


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
    parser = command_line(__doc__, "leave out the batched peer")
    parser.add_argument("--tokens", type=int, default=32, help="new tokens on each branch")
    options = parser.parse_args()
    torch.set_num_threads(1)  # Idle worker threads spin, which would count as CPU time.
    peers = {SEPARATE: partial(stock, batch=1)}
    if not options.quick:
        peers["one `generate` call, batch of eight"] = partial(stock, batch=BRANCHES)
    text = prompt()
    forked("Warm up.", 2)

    ours = seconds(forked, text, options.tokens)
    theirs = {name: seconds(peer, text, options.tokens) for name, peer in peers.items()}
    print(f"CPU time on one thread, for {options.tokens} new tokens on each branch.")
    work = f"Eight branches off a {PREFIX:,}-token prefix"
    print_summary(
        race(work, ours, {name: taken}, 4 if name == SEPARATE else None)
        for name, taken in theirs.items()
    )


if __name__ == "__main__":
    main()
