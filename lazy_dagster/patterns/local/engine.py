"""A loaded model: the only module that touches torch, transformers and llguidance.

Attention state is a tuple of segments that are never written to, so forks share them. A cohort
runs as one packed sequence in which each distinct segment appears once, and a mask shows every
token its own ancestors alone. Unequal lengths need no padding, and a shared prefix is read once.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import llguidance
import llguidance.hf
import numpy as np
import safetensors.torch
import torch
import transformers
from numpy.typing import NDArray

from lazy_dagster.patterns.local.grammar import Grammar

Segment = Any  # A tensor: (layer, key or value, 1, head, token, channel).
Past = tuple[Segment, ...]
Row = tuple[Past, Sequence[int]]

# Each is tested against a plain forward pass. Others may ignore the mask or the positions.
ARCHITECTURES = ("gpt2", "gpt_neox", "llama", "mistral", "olmo2", "qwen2", "qwen3")
_SHORT = 32  # Segments merge up to this length: few to join, and little to copy per token.
_SLOT = "<lazy-dagster-message>"


class Engine:
    """Computes new state from old. It keeps none itself, so threads can share it."""

    def __init__(self, source: str, version: str, dtype: str, device: str | None) -> None:
        pinned = {"revision": version, "trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(source, **pinned)
        _require_plain_attention(source, config)
        self.device = device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
        self.network = transformers.AutoModelForCausalLM.from_pretrained(
            source, dtype=dtype, attn_implementation="sdpa", use_safetensors=True, **pinned
        ).to(self.device)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source, **pinned)
        self.context: int = config.max_position_embeddings
        self.vocabulary: int = config.vocab_size

        ends = np.append(self.network.generation_config.eos_token_id, self.tokenizer.eos_token_id)
        self.stops = frozenset(int(token) for token in ends if token is not None)
        special = {i for i, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        padding = set(range(len(self.tokenizer), self.vocabulary))
        # These decode to nothing, so no verifier could see them enter an answer.
        self.silent = sorted((special | padding) - self.stops)
        self.opening, self.before_answer, self.after_answer = self._chat_frame()

    def encode(self, text: str) -> list[int]:
        """Tokens for text, in which a chat marker is plain text and cannot open a turn."""
        return list(
            self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        )

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of some tokens, spaced exactly as a grammar sees it."""
        return str(self._grammar_tokenizer.decode_str(list(tokens)))

    def matcher(self, grammar: Grammar) -> Any:
        """An llguidance matcher at the start of the grammar."""
        compiled = llguidance.grammar_from(grammar.format, grammar.text)
        matcher = llguidance.LLMatcher(self._grammar_tokenizer, compiled, log_level=0)
        if matcher.is_error():
            raise ValueError(f"The {grammar.format} grammar is not valid: {matcher.get_error()}")
        return matcher

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def extend(self, rows: Sequence[Row]) -> list[tuple[Past, NDArray[np.float32]]]:
        """Each row's state after its new tokens, and its next logits, from one forward pass."""
        segments = list({id(segment): segment for past, _ in rows for segment in past}.values())
        layers = [_Layer(segments, i) for i in range(self.network.config.num_hidden_layers)]
        counts = [len(tokens) for _, tokens in rows]
        positions = [torch.arange(len(tokens)) + sum(map(_length, past)) for past, tokens in rows]
        logits = self.network(
            input_ids=torch.tensor([[t for _, tokens in rows for t in tokens]], device=self.device),
            position_ids=torch.cat(positions)[None].to(self.device),
            # A lone prefill is plainly causal, which has a faster kernel than any mask.
            attention_mask=_mask(rows, segments).to(self.device) if segments or rows[1:] else None,
            cache=transformers.Cache(layers=layers),
            logits_to_keep=torch.tensor(counts, device=self.device).cumsum(0) - 1,
        ).logits[0]
        added = torch.stack([layer.added for layer in layers]).split(counts, dim=-2)
        return [
            (_append(past, segment), scores.float().cpu().numpy().copy())
            for (past, _), segment, scores in zip(rows, added, logits, strict=True)
        ]

    def dump(self, segment: Segment) -> bytes:
        """A segment as safetensors."""
        return bytes(safetensors.torch.save({"segment": segment.cpu()}))

    def parse(self, data: bytes) -> Segment:
        """The segment that `dump` wrote."""
        return safetensors.torch.load(data)["segment"].to(self.device)

    @cached_property
    def _grammar_tokenizer(self) -> Any:
        return llguidance.hf.from_tokenizer(self.tokenizer, self.vocabulary, sorted(self.stops))

    def _chat_frame(self) -> list[list[int]]:
        """The tokens before the first message, before an answer, and after one."""
        if not self.tokenizer.chat_template:
            frame = [self.tokenizer.bos_token or self.tokenizer.eos_token, "", ""]
        else:
            user, answer = ({"role": role, "content": _SLOT} for role in ("user", "assistant"))
            render = self.tokenizer.apply_chat_template
            frame = render([user], tokenize=False, add_generation_prompt=True).split(_SLOT)
            frame.append(render([user, answer, user], tokenize=False).split(_SLOT)[2])
        return [self.tokenizer.encode(text, add_special_tokens=False) for text in frame]


class _Layer(transformers.DynamicLayer):  # type: ignore[misc]
    """Joins the segments for one layer's attention, and keeps only what the pass adds."""

    def __init__(self, segments: list[Segment], index: int) -> None:
        super().__init__()
        self.past = [segment[index] for segment in segments]

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> Any:
        self.added = torch.stack([keys, values])
        return torch.cat([*self.past, self.added], dim=-2).unbind()


def _length(segment: Segment) -> int:
    return int(segment.shape[-2])


def _append(past: Past, segment: Segment) -> Past:
    if past and _length(past[-1]) + _length(segment) <= _SHORT:
        return (*past[:-1], torch.cat([past[-1], segment], dim=-2))
    # A view would keep the whole cohort's state alive after the others are pruned.
    return (*past, segment.clone(memory_format=torch.contiguous_format))


def _mask(rows: Sequence[Row], segments: list[Segment]) -> Any:
    """For every new token, which old and new tokens it may attend to."""
    counts = [len(tokens) for _, tokens in rows]
    owned = [set(map(id, past)) for past, _ in rows]
    old = torch.tensor([[id(s) in own for s in segments] for own in owned], dtype=torch.bool)
    old = old.repeat_interleave(torch.tensor([*map(_length, segments)], dtype=torch.long), dim=1)
    new = torch.block_diag(*(torch.ones(n, n, dtype=torch.bool).tril() for n in counts))
    return torch.cat([old.repeat_interleave(torch.tensor(counts), dim=0), new], dim=1)[None, None]


def _require_plain_attention(source: str, config: Any) -> None:
    if config.model_type not in ARCHITECTURES:
        problem = f"is a {config.model_type} model"
    elif any(transformers.DynamicCache(config=config).is_sliding):
        problem = "uses sliding-window attention"
    elif getattr(config, "rope_parameters", {}).get("rope_type") == "longrope":
        problem = "changes its position encoding with the length of the batch"
    else:
        return
    raise ValueError(
        f"{source} {problem}, so its branches cannot share state. "
        f"Use a full-attention model of one of these types: {', '.join(ARCHITECTURES)}."
    )
