"""A small byte-level BPE with DeepSeek V4's pre-tokenizer and control tokens."""

import re
from collections.abc import Iterable

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from .chat import ASSISTANT, BOS, DSML, END_THINK, EOS, PAD, THINK, USER

_SPECIAL = (BOS, EOS, PAD)  # ids 0 to 2
_CONTROL = (  # the last ids
    USER,
    ASSISTANT,
    THINK,
    END_THINK,
    DSML,
    "<｜latest_reminder｜>",
    "<｜action｜>",
    "<｜query｜>",
    "<｜authority｜>",
    "<｜domain｜>",
    "<｜title｜>",
    "<｜read_url｜>",
)
_SPLITS = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+"
    "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*"
    "|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)

# No merge is learned across these cuts. With the space before a capital left alone, a city is the
# same tokens in a sentence as in a tool call. With numbers in tokens of at most two digits, every
# one of them is seen often enough to be copied.
_CUTS = re.compile(
    "|".join(map(re.escape, _SPECIAL + _CONTROL)) + r"| (?=[A-Z])|(?<=\d\d)(?=\d)",
)


def train_tokenizer(texts: Iterable[str], vocab_size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in _SPLITS]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size - len(_CONTROL),
        special_tokens=list(_SPECIAL),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator((part for text in texts for part in _CUTS.split(text)), trainer)
    tokenizer.add_tokens([AddedToken(name, special=False) for name in _CONTROL])
    if tokenizer.get_vocab_size() != vocab_size:
        raise ValueError(f"the text yields {tokenizer.get_vocab_size()} of {vocab_size} tokens")
    return tokenizer


def encode(tokenizer: Tokenizer, text: str) -> list[int]:
    """Control tokens are found by name, which is exact here: no generated message spells one."""
    return list(tokenizer.encode(text).ids)
