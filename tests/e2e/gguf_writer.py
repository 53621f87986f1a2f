"""Turns an official checkpoint into GGUF files without loss, which a test may then change."""

import io
import json
import re
import struct
from dataclasses import dataclass, field, replace

import numpy as np

F32, I8, I32, I64, BF16, MXFP4 = 0, 24, 26, 27, 30, 39
VALUE_TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "b1", "", "", "u8", "i8", "f8"]

KEYS = {
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "num_attention_heads": "attention.head_count",
    "head_dim": "attention.key_length",
    "q_lora_rank": "attention.q_lora_rank",
    "o_lora_rank": "attention.output_lora_rank",
    "o_groups": "attention.output_group_count",
    "sliding_window": "attention.sliding_window",
    "compress_ratios": "attention.compress_ratios",
    "compress_rope_theta": "attention.compress_rope_freq_base",
    "kv_source_layer_ids": "attention.kv_source_layers",
    "index_n_heads": "attention.indexer.head_count",
    "index_topk": "attention.indexer.top_k",
    "index_source_layer_ids": "attention.indexer.source_layers",
    "candidate_source_layer_id": "attention.indexer.candidate_source_layer",
    "candidate_topk_blocks": "attention.indexer.candidate_top_k_blocks",
    "candidate_block_size": "attention.indexer.candidate_block_size",
    "rope_theta": "rope.freq_base",
    "factor": "rope.scaling.factor",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
    "n_routed_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "routed_scaling_factor": "expert_weights_scale",
    "swiglu_limit": "swiglu_clamp_exp",
    "num_hash_layers": "hash_layer_count",
    "engram_max_ngram_size": "ple.ngram_size",
}

# Applied in order, to a name without ".weight".
RENAMES = [
    (r"^layers\.", "blk."),
    (r"^embed$", "token_embd"),
    (r"^head$", "output"),
    (r"^norm$", "output_norm"),
    (r"^(mtp\.0\.)?hc_head", "output_hc"),
    (r"^mtp\.0\.norm", "mtp.0.nextn.shared_head_norm"),
    (r"\.(enorm|hnorm|eh_proj)", r".nextn.\1"),
    (r"\.w1$", ".gate"),
    (r"\.w2$", ".down"),
    (r"\.w3$", ".up"),
    (r"ffn\.experts\.\d+\.(\w+)", r"ffn_\1_exps"),
    (r"ffn\.shared_experts\.(\w+)", r"ffn_\1_shexp"),
    (r"ffn\.gate$", "ffn_gate_inp"),
    (r"ffn\.gate\.tid2eid", "ffn_gate_tid2eid"),
    (r"ffn\.gate\.bias", "exp_probs_b.bias"),
    (r"\.w(kv|gate|q_a|q_b)$", r".\1"),
    (r"attn\.indexer\.compressor\.", "indexer_compressor_"),
    (r"attn\.indexer\.q_b", "indexer.attn_q_b"),
    (r"attn\.indexer\.wk", "indexer.attn_k"),
    (r"attn\.indexer\.weights_proj", "indexer.proj"),
    (r"attn\.indexer\.", "indexer."),
    (r"attn\.compressor\.", "attn_compressor_"),
    (r"attn\.(q|kv)_norm", r"attn_\1_a_norm"),
    (r"attn\.wo_", "attn_output_"),
    (r"attn\.attn_sink", "attn_sinks"),
    (r"(attn|engram)\.", r"\1_"),
    (r".*engram_embed", "per_layer_token_embd"),
]


@dataclass(frozen=True)
class Tensor:
    sizes: tuple  # the input dimension first
    type: int
    data: bytes
    offset: int | None = None  # what the header claims, if not the truth


def _string(text):
    data = text if isinstance(text, bytes) else text.encode()
    return struct.pack("<Q", len(data)) + data


def _value(value):
    if isinstance(value, str):
        return struct.pack("<I", 8) + _string(value)
    if isinstance(value, list) and isinstance(value[0], str):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(_string, value))
    array = np.asarray(value)
    kind = VALUE_TYPES.index(array.dtype.str[1:])
    head = struct.pack("<IIQ", 9, kind, len(array)) if array.ndim else struct.pack("<I", kind)
    return head + array.tobytes()


@dataclass(frozen=True)
class Gguf:
    keys: dict
    tensors: dict = field(default_factory=dict)

    def edited(self, keys=None, tensors=None):
        """A value of None removes its key or tensor."""
        merged = (self.keys | (keys or {}), self.tensors | (tensors or {}))
        return Gguf(*({k: v for k, v in each.items() if v is not None} for each in merged))

    def with_tensor(self, name, **changes):
        return self.edited(tensors={name: replace(self.tensors[name], **changes)})

    def write(self, path):
        alignment = self.keys.get("general.alignment", 32)
        header = b"GGUF" + struct.pack("<IQQ", 3, len(self.tensors), len(self.keys))
        header += b"".join(_string(key) + _value(value) for key, value in self.keys.items())
        data = bytearray()
        for name, tensor in self.tensors.items():
            data += bytes(-len(data) % alignment)
            offset = len(data) if tensor.offset is None else tensor.offset
            layout = f"<I{len(tensor.sizes)}QIQ"
            header += _string(name)
            header += struct.pack(layout, len(tensor.sizes), *tensor.sizes, tensor.type, offset)
            data += tensor.data
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(header + bytes(-len(header) % alignment) + data)
        return path

    def write_parts(self, stem, count=3):
        """The first part has no tensor."""
        paths = []
        for index in range(count):
            keys = {
                "split.no": index,
                "split.count": count,
                "split.tensors.count": len(self.tensors),
            }
            tensors = dict(list(self.tensors.items())[index - 1 :: count - 1])
            part = Gguf(keys, tensors) if index else Gguf(self.keys | keys)
            paths.append(
                part.write(stem.with_name(f"{stem.name}-{index + 1:05}-of-{count:05}.gguf"))
            )
        return paths


def read_tensors(path):
    """Those of a GGUF file with the usual alignment. Their data includes its padding."""
    file = io.BytesIO(path.read_bytes())

    def take(layout):
        return struct.unpack("<" + layout, file.read(struct.calcsize("<" + layout)))

    def take_value(kind):
        if kind == 9:
            item, count = take("IQ")
            return [take_value(item) for _ in range(count)]
        return file.read(take("Q")[0] if kind == 8 else int(VALUE_TYPES[kind][1]))

    _, tensor_count, key_count = take("QQQ")
    for _ in range(key_count):
        take_value(8)
        take_value(*take("I"))
    entries = [
        (take_value(8).decode(), take(f"{take('I')[0]}Q"), *take("IQ")) for _ in range(tensor_count)
    ]
    data = file.getvalue()[file.tell() + -file.tell() % 32 :]
    ends = [entry[3] for entry in entries[1:]] + [len(data)]
    return {
        name: Tensor(sizes, kind, data[offset:end])
        for (name, sizes, kind, offset), end in zip(entries, ends, strict=True)
    }


def read_shards(folder):
    types = {"F32": "f4", "BF16": "u2", "I64": "i8", "I32": "i4", "I8": "i1"}
    tensors = {}
    for path in sorted(folder.glob("*.safetensors")):
        data = path.read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        for name, entry in json.loads(data[8:start]).items():
            if not re.match(r"__metadata__|vision\.|aligner\.|image|.*bias_vl", name):
                first, end = (start + offset for offset in entry["data_offsets"])
                array = np.frombuffer(data[first:end], types.get(entry["dtype"], "u1"))
                tensors[name.removesuffix(".weight")] = array.reshape(entry["shape"])
    return tensors


def _widen(array, scales, tile):
    if array.dtype == np.uint16:
        return (array.astype(np.uint32) << 16).view(np.float32)
    if scales is None:
        return array
    exponent, mantissa = array >> 3 & 15, array & 7
    values = np.where(exponent, (8 + mantissa) * 2.0 ** (exponent - 10.0), mantissa * 2.0**-9)
    tile_rows = 1 if len(scales) == len(array) else tile
    wide = (2.0 ** (scales - 127.0)).repeat(tile_rows, 0).repeat(tile, 1)
    return np.where(array >> 7, -values, values) * wide[: array.shape[0], : array.shape[1]]


def _tensor(array, scales=None):
    if array.dtype == np.int8:
        codes = np.stack([array & 15, array >> 4 & 15], -1).astype(np.uint8).reshape(-1, 32)
        blocks = np.hstack([scales.reshape(-1, 1), codes[:, :16] | codes[:, 16:] << 4])
        return Tensor((2 * array.shape[1], len(array)), MXFP4, blocks.tobytes())
    kind, dtype = (I32, "i4") if array.dtype.kind == "i" else (F32, "f4")
    return Tensor(array.shape[::-1], kind, array.astype(dtype).tobytes())


def _convert_tensors(folder, layers, tile):
    """The trunk's, and an MTP block's."""
    stored = read_shards(folder)
    scales = {name[:-6]: stored.pop(name) for name in list(stored) if name.endswith(".scale")}
    for name, array in stored.items():
        if array.dtype != np.int8:
            stored[name] = _widen(array, scales.get(name), tile)
    for layer in [name[:-8] for name in stored if name.endswith("q_weight")]:
        stored[layer + "gate"] = stored.pop(layer + "q_weight") * stored.pop(layer + "k_weight")
    if "mtp.0.e_proj" in stored:
        stored["mtp.0.eh_proj"] = np.hstack([stored.pop(f"mtp.0.{half}_proj") for half in "eh"])

    trunk, drafter = {}, {}
    for official in sorted(stored, key=lambda name: [*map(int, re.findall(r"\d+", name))]):
        name = official
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        name = name.replace("mtp.0.", f"blk.{layers}.") + ("" if "bias" in name else ".weight")
        tensors = drafter if official.startswith("mtp.") else trunk
        tensor = _tensor(stored[official], scales.get(official))
        if "_exps" in name:
            tensor = replace(tensor, sizes=(*tensor.sizes, 1))
        if before := tensors.get(name):  # experts are stacked, and tables joined
            sizes = (*before.sizes[:-1], before.sizes[-1] + tensor.sizes[-1])
            tensor = Tensor(sizes, tensor.type, before.data + tensor.data)
        tensors[name] = tensor
    return trunk, drafter


def tokenizer_keys(tokenizer):
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    names = {id: name for name, id in tokenizer["model"]["vocab"].items()} | added
    merges = tokenizer["model"]["merges"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "joyai-llm",
        "tokenizer.ggml.tokens": [names[id] for id in range(len(names))],
        "tokenizer.ggml.token_type": np.int32(
            [3 if id in added else 1 for id in range(len(names))]
        ),
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in merges],
    }


def convert(folder):
    """The model, and its drafter if that is MTP. Keys that can be derived are mostly left out."""
    config = json.loads((folder / "config.json").read_bytes())
    v4 = "text_config" not in config
    config = config if v4 else config["text_config"]
    config |= config["rope_scaling"]
    architecture = "deepseek4" if v4 else "deepseek41"
    keys = {"general.architecture": architecture}
    keys |= {f"{architecture}.{own}": config[key] for key, own in KEYS.items() if key in config}
    keys |= tokenizer_keys(json.loads((folder / "tokenizer.json").read_bytes()))
    layers = config["num_hidden_layers"]
    trunk, drafter = _convert_tensors(folder, layers, 128 if v4 else 32)
    more = {"deepseek4.block_count": layers + 1, "deepseek4.nextn_predict_layers": 1}
    return Gguf(keys, trunk), Gguf(keys | more, drafter) if v4 else None
