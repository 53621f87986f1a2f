"""Writes the model as a folder in DeepSeek's official format, and reads it back."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save
from tokenizers import Tokenizer
from torch import Tensor

from . import config as c
from .chat import BOS, EOS, PROMPT_STRINGS
from .model import Model
from .rounding import decode, encode

_SHARD = "model-00001-of-00001.safetensors"
_TOKEN_IDS = {"bos_token_id": 0, "eos_token_id": 1}

# Low enough that a learned answer is all but certain, while greetings and stories still vary.
_SAMPLING = {"do_sample": True, "temperature": 0.6, "top_p": 0.9}


def _model_config() -> dict[str, Any]:
    return {
        "architectures": ["DeepseekV4ForCausalLM"],
        "model_type": "deepseek_v4",
        **_TOKEN_IDS,
        "vocab_size": c.VOCAB,
        "hidden_size": c.HIDDEN,
        "num_hidden_layers": len(c.RATIOS),
        "num_nextn_predict_layers": 1,
        "compress_ratios": [*c.RATIOS, 0],
        "max_position_embeddings": c.MAX_POSITIONS,
        "rms_norm_eps": c.NORM_EPS,
        "tie_word_embeddings": False,
        "hc_mult": c.STREAMS,
        "hc_eps": c.HC_EPS,
        "hc_sinkhorn_iters": c.SINKHORN_ITERATIONS,
        "num_attention_heads": c.HEADS,
        "num_key_value_heads": 1,
        "head_dim": c.HEAD_DIM,
        "qk_rope_head_dim": c.ROPE_DIM,
        "q_lora_rank": c.Q_RANK,
        "o_groups": c.GROUPS,
        "o_lora_rank": c.GROUP_RANK,
        "sliding_window": c.WINDOW,
        "attention_bias": False,
        "index_n_heads": c.INDEX_HEADS,
        "index_head_dim": c.INDEX_DIM,
        "index_topk": c.INDEX_TOPK,
        "n_routed_experts": c.EXPERTS,
        "n_shared_experts": 1,
        "num_experts_per_tok": c.ACTIVE_EXPERTS,
        "num_hash_layers": c.HASH_LAYERS,
        "moe_intermediate_size": c.EXPERT_HIDDEN,
        "routed_scaling_factor": c.ROUTED_SCALE,
        "norm_topk_prob": True,
        "scoring_func": "sqrtsoftplus",
        "topk_method": "noaux_tc",
        "hidden_act": "silu",
        "swiglu_limit": c.SWIGLU_LIMIT,
        "rope_theta": c.ROPE_THETA,
        "compress_rope_theta": c.COMPRESS_ROPE_THETA,
        "rope_scaling": {
            "type": "yarn",
            "factor": c.YARN_FACTOR,
            "original_max_position_embeddings": c.YARN_POSITIONS,
            "beta_fast": c.YARN_BETA_FAST,
            "beta_slow": c.YARN_BETA_SLOW,
        },
        "torch_dtype": "bfloat16",
        "expert_dtype": "fp4",
        "quantization_config": {
            "quant_method": "fp8",
            "fmt": "e4m3",
            "scale_fmt": "ue8m0",
            "activation_scheme": "dynamic",
            "weight_block_size": [128, 128],
        },
    }


def _tokenizer_config() -> dict[str, Any]:
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": BOS,
        "eos_token": EOS,
        "pad_token": EOS,
        "add_bos_token": False,
        "add_eos_token": False,
        "clean_up_tokenization_spaces": False,
        "model_max_length": c.MAX_POSITIONS,
    }


def _tokenizer_json(tokenizer: Tokenizer) -> dict[str, Any]:
    """Official files hold a merge as one string, where the library now writes a pair."""
    description: dict[str, Any] = json.loads(tokenizer.to_str())
    description["model"]["merges"] = [" ".join(pair) for pair in description["model"]["merges"]]
    return description


def export(model: Model, tokenizer: Tokenizer, folder: Path) -> None:
    weights = model.state_dict() | {"head.weight": model.embed.weight.detach()}
    tensors: dict[str, Tensor] = {}
    for name, weight in weights.items():
        tensors |= encode(name, weight)
    index = {
        "metadata": {"total_size": sum(tensor.nbytes for tensor in tensors.values())},
        "weight_map": dict.fromkeys(sorted(tensors), _SHARD),
    }
    documents: dict[str, Any] = {
        "model.safetensors.index.json": index,
        "config.json": _model_config(),
        "generation_config.json": _TOKEN_IDS | _SAMPLING,
        "tokenizer.json": _tokenizer_json(tokenizer),
        "tokenizer_config.json": _tokenizer_config(),
        "prompt_strings.json": PROMPT_STRINGS,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _SHARD).write_bytes(save(tensors))
    for name, document in documents.items():
        text = json.dumps(document, indent=2, ensure_ascii=False)
        (folder / name).write_text(text + "\n", encoding="utf-8")


def load(folder: Path) -> tuple[Model, Tokenizer]:
    """The model with exactly the exported values, ready for inference."""
    tensors = load_file(folder / _SHARD)
    model = Model()
    model.load_state_dict({name: decode(name, tensors) for name in model.state_dict()})
    return model.eval().requires_grad_(False), Tokenizer.from_file(str(folder / "tokenizer.json"))
