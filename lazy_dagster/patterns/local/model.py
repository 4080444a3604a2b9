"""Names a model and pins its identity, without loading it."""

import threading
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from blake3 import blake3

from lazy_dagster._extras import declare_extra, require_extra

if TYPE_CHECKING:
    from lazy_dagster.patterns.local.engine import Engine

_MODEL_FILES = {".safetensors", ".json", ".jinja", ".model", ".txt"}
_EXTRA = ("A local model", "local", "torch", "transformers", "llguidance")
_LOADING = threading.Lock()  # Steps that start together share one copy of the weights.


class WrongModel(ValueError):
    """State that one model computed was given to another."""


@dataclass(frozen=True)
class LocalModel:
    """A causal language model: a name on the Hugging Face Hub, or a folder of safetensors.

    The weights load on first use, once per process. `device=None` takes an accelerator if torch
    finds one, else the CPU.
    """

    source: str | Path
    revision: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    device: str | None = None

    def __post_init__(self) -> None:
        if type(self).load is LocalModel.load:  # A subclass may bring its own engine.
            declare_extra(*_EXTRA)

    @property
    def identity(self) -> str:
        """Changes whenever the weights, tokenizer, chat template or precision do."""
        return f"{self._version}:{self.dtype}"

    def __fingerprint__(self) -> str:
        return self.identity

    def load(self) -> "Engine":
        """The loaded model, at exactly the version that `identity` names."""
        require_extra(*_EXTRA)
        with _LOADING:
            return _load(str(self.source), self._version, self.dtype, self.device)

    @cached_property
    def _version(self) -> str:
        # A name or a path can come to mean other weights; a commit or a content hash cannot.
        if isinstance(self.source, Path) or Path(self.source).is_dir():
            return _hash_folder(Path(self.source))
        require_extra("A model from the Hub", "local", "huggingface_hub")
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.source, "config.json", revision=self.revision)).parent.name


def _hash_folder(folder: Path) -> str:
    digest = blake3()
    for file in sorted(folder.iterdir()):
        if file.suffix in _MODEL_FILES:
            content = blake3(max_threads=blake3.AUTO).update_mmap(file)
            digest.update(file.name.encode() + content.digest())
    return digest.hexdigest()


@cache
def _load(source: str, version: str, dtype: str, device: str | None) -> "Engine":
    if Path(source).is_dir() and _hash_folder(Path(source)) != version:
        raise WrongModel(f"{source} changed after it was fingerprinted. Declare the model again.")
    from lazy_dagster.patterns.local.engine import Engine

    return Engine(source, version, dtype, device)
