"""The demo model against logits recorded from transformers. It needs neither that nor ../shared.

As a program, it records them again, which only a new demo model calls for.
"""

import numpy as np
from safetensors.numpy import load_file, save_file
from test_cli import ONE_THREAD, ROOT, logits, tokenize

DEMO = ROOT / "models" / "demo"
RECORDED = ROOT / "tests" / "e2e" / "transformers_logits.safetensors"
TOLERANCE = 1e-3
# Over 256 tokens: the window slides, the indexer drops entries, and two of ratio 128 are complete.
TURNS = [
    ("Hello! My name is Ada.", "Hello, Ada! How can I help?"),
    *((f"What is {a} + {a + 3}?", f"{a} + {a + 3} = {2 * a + 3}.") for a in range(1, 7)),
    *((f"Count to {n}.", ", ".join(map(str, range(1, n + 1))) + ".") for n in (12, 7, 15)),
    ("Spell apple.", "A-P-P-L-E"),
    ("What is my name?", "Your name is Ada."),
]


def test_f32_plain_gives_the_logits_recorded_from_transformers(tmp_path):
    recorded = load_file(RECORDED)
    tokens = recorded["tokens"].tolist()
    assert len(tokens) > 256 and recorded["logits"].std() > 1
    ours = logits(DEMO, tokens, tmp_path, "--precision", "f32-plain", *ONE_THREAD)
    assert (
        np.abs(np.take_along_axis(ours, recorded["ids"], 1) - recorded["logits"]).max() <= TOLERANCE
    )


def test_the_recording_is_what_transformers_gives():
    from reference import transformers_logits

    recorded = load_file(RECORDED)
    theirs = transformers_logits(DEMO, recorded["tokens"].tolist()).numpy()
    assert (
        np.abs(np.take_along_axis(theirs, recorded["ids"], 1) - recorded["logits"]).max()
        <= TOLERANCE
    )


def record() -> None:
    """Keeps 16 logits at each position: the 8 largest, and 8 drawn at random."""
    import transformers
    from reference import transformers_logits

    messages = [
        {"role": role, "content": text}
        for turn in TURNS
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ]
    (tokens,) = tokenize(DEMO, {"messages": messages[:-1]})
    values = transformers_logits(DEMO, tokens).numpy()
    drawn = np.random.default_rng(0).integers(values.shape[1], size=(len(tokens), 8))
    ids = np.hstack([np.argsort(values)[:, -8:], drawn]).astype(np.int16)
    tensors = {
        "tokens": np.array(tokens, np.int16),
        "ids": ids,
        "logits": np.take_along_axis(values, ids, 1),
    }
    save_file(tensors, RECORDED, {"transformers": transformers.__version__})


if __name__ == "__main__":
    record()
