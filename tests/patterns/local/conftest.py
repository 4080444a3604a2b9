import pytest

from lazy_dagster.patterns.local import LocalModel


@pytest.fixture(scope="session")
def smol():
    import torch

    torch.set_num_threads(1)
    return LocalModel("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")
