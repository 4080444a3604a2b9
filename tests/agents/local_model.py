"""A small open model as a GGUF file, and llama.cpp's server around it on loopback."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
CACHED = Path.home() / ".cache" / "lazy-dagster" / "smollm2-360m-instruct-f16.gguf"
# The model's own template knows no tools. This one has the tags that it was trained on.
TEMPLATE = Path(__file__).with_name("tool_calls.jinja")


def gguf_file():
    if not CACHED.exists():
        CACHED.parent.mkdir(parents=True, exist_ok=True)
        _convert(CACHED.with_suffix(".partial"))
        CACHED.with_suffix(".partial").rename(CACHED)
    return CACHED


def _convert(target):
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    config, tokenizer = (
        json.loads(Path(hf_hub_download(MODEL, name)).read_text("utf-8"))
        for name in ("config.json", "tokenizer.json")
    )
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weight in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head; transformers rotates its two halves.
            halves = weight.view(-1, 2, head_size // 2, weight.shape[1])
            weight = halves.transpose(1, 2).reshape(weight.shape)
        values = weight.float() if weight.ndim == 1 else weight.half()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(log):
    """Yields the server's base URL."""
    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH. Install conda-forge's llama.cpp."
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [program, "-m", gguf_file(), "--host", "127.0.0.1", "--port", str(port)]
    command += ["--jinja", "--chat-template-file", TEMPLATE, "-c", "2048", "-np", "1"]
    command += ["--temp", "0", "--threads", "1", "--no-warmup"]
    url = f"http://127.0.0.1:{port}"
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            while not _is_up(url):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield url
        finally:
            server.kill()


def _is_up(url):
    try:
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False
