"""transformers as an independent implementation. Importing this skips a test that lacks it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


@cache
def _load(folder: Path) -> Any:
    # Loading widens FP8 and FP4 to BF16, which is exact; `float` then makes the arithmetic float32.
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", local_files_only=True
    )
    return torch.nn.Module.float(model).eval()


def transformers_logits(folder: Path | str, token_ids: Sequence[int]) -> Any:
    """A float32 tensor [tokens, vocabulary], with no rounding: what `f32-plain` computes."""
    with torch.no_grad():
        return _load(Path(folder))(torch.tensor([list(token_ids)]), use_cache=False).logits[0]
