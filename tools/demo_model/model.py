"""DeepSeek V4 in PyTorch: hyper-connected layers, the head and the MTP block.

Attribute names are the checkpoint's, so `state_dict` needs no renaming. Streams are
[tokens, 4, hidden].
"""

import torch
from torch import Tensor, nn

from . import config as c
from .attention import Attention
from .batch import gather
from .moe import MixtureOfExperts
from .parts import ForwardContext, Matrix, Norm, inverse_rms

# A hyper-connection's `fn`, `base` and `scale`.
Mixer = tuple[nn.Parameter, nn.Parameter, nn.Parameter]

_HEAD_GAIN = 0.1  # the head is the embedding, whose rows have unit size


def _new_mixer(base: Tensor, scales: int) -> Mixer:
    width = c.STREAMS * c.HIDDEN
    fn = torch.randn(len(base), width) / width**0.5
    return nn.Parameter(fn), nn.Parameter(base), nn.Parameter(torch.full((scales,), 0.2))


def _sublayer_mixer() -> Mixer:
    """Starts close to a plain residual connection."""
    return _new_mixer(
        torch.cat((torch.zeros(2 * c.STREAMS), 3 * torch.eye(c.STREAMS).flatten())), 3
    )


def _project(streams: Tensor, fn: Tensor) -> Tensor:
    """[coefficients, tokens]: with tokens last, the many small steps on them vectorise."""
    flat = streams.flatten(1)
    return (fn @ flat.T) * inverse_rms(flat).T


def _collapse(streams: Tensor, logits: Tensor) -> Tensor:
    weights = logits.sigmoid() + c.HC_EPS
    return (weights.T.contiguous()[:, :, None] * streams).sum(1)


def _sinkhorn(logits: Tensor, iterations: int) -> Tensor:
    """[old stream, new stream, tokens]."""
    matrix = logits.softmax(1) + c.HC_EPS
    for dim in [0] + [1, 0] * (iterations - 1):
        matrix = matrix / (matrix.sum(dim, keepdim=True) + c.HC_EPS)
    return matrix


def _sublayer(
    streams: Tensor, mixer: Mixer, norm: Norm, function: nn.Module, run: ForwardContext
) -> Tensor:
    fn, base, scale = mixer
    sizes = [c.STREAMS, c.STREAMS, c.STREAMS**2]
    logits = _project(streams, fn) * scale.repeat_interleave(torch.tensor(sizes))[:, None]
    pre, post, carry = (logits + base[:, None]).split_with_sizes(sizes)
    output = function(norm(_collapse(streams, pre)), run)
    carry = _sinkhorn(carry.view(c.STREAMS, c.STREAMS, -1), run.sinkhorn_iterations)
    weights = torch.cat((carry, 2 * post.sigmoid()[None])).permute(2, 1, 0).contiguous()
    with torch.autocast("cpu", enabled=False):
        return weights @ torch.cat((streams, output[:, None].float()), 1)


def _read_out(streams: Tensor, mixer: Mixer, norm: Norm, head: Tensor) -> Tensor:
    fn, base, scale = mixer
    mixed = _collapse(streams, _project(streams, fn) * scale + base[:, None])
    return nn.functional.linear(norm(mixed), head)


class Layer(nn.Module):
    def __init__(self, ratio: int, hashed: bool) -> None:
        super().__init__()
        self.hc_attn_fn, self.hc_attn_base, self.hc_attn_scale = _sublayer_mixer()
        self.attn_norm = Norm(c.HIDDEN)
        self.attn = Attention(ratio)
        self.hc_ffn_fn, self.hc_ffn_base, self.hc_ffn_scale = _sublayer_mixer()
        self.ffn_norm = Norm(c.HIDDEN)
        self.ffn = MixtureOfExperts(hashed)

    def forward(self, streams: Tensor, run: ForwardContext) -> Tensor:
        mixer = self.hc_attn_fn, self.hc_attn_base, self.hc_attn_scale
        streams = _sublayer(streams, mixer, self.attn_norm, self.attn, run)
        mixer = self.hc_ffn_fn, self.hc_ffn_base, self.hc_ffn_scale
        return _sublayer(streams, mixer, self.ffn_norm, self.ffn, run)


class Drafter(Layer):
    def __init__(self) -> None:
        super().__init__(ratio=0, hashed=False)
        self.enorm, self.hnorm = Norm(c.HIDDEN), Norm(c.HIDDEN)
        self.e_proj, self.h_proj = Matrix(c.HIDDEN, c.HIDDEN), Matrix(c.HIDDEN, c.HIDDEN)
        self.hc_head_fn, self.hc_head_base, self.hc_head_scale = _new_mixer(
            torch.zeros(c.STREAMS), 1
        )
        self.norm = Norm(c.HIDDEN, _HEAD_GAIN)


class Model(nn.Module):
    """The head shares the embedding's values: copying a token then needs no lesson per token."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = Matrix(c.VOCAB, c.HIDDEN, gain=c.HIDDEN**0.5)
        self.layers = nn.ModuleList(
            Layer(ratio, hashed=index < c.HASH_LAYERS) for index, ratio in enumerate(c.RATIOS)
        )
        self.hc_head_fn, self.hc_head_base, self.hc_head_scale = _new_mixer(
            torch.zeros(c.STREAMS), 1
        )
        self.norm = Norm(c.HIDDEN, _HEAD_GAIN)
        self.mtp = nn.ModuleList([Drafter()])

    def forward(self, run: ForwardContext) -> Tensor:
        """The streams after the last layer."""
        streams = gather(self.embed.weight, run.batch.tokens)[:, None].repeat(1, c.STREAMS, 1)
        for layer in self.layers:
            streams = layer(streams, run)
        return streams

    def logits(self, streams: Tensor) -> Tensor:
        mixer = self.hc_head_fn, self.hc_head_base, self.hc_head_scale
        return _read_out(streams, mixer, self.norm, self.embed.weight)

    def draft_logits(
        self, streams: Tensor, next_tokens: Tensor, rows: Tensor, run: ForwardContext
    ) -> Tensor:
        """At each of `rows`, predicts token t + 2 from the streams at t and token t + 1.

        No gradient reaches the trunk, so drafting costs it no accuracy.
        """
        drafter = self.mtp[0]
        assert isinstance(drafter, Drafter)
        embed = self.embed.weight.detach()
        from_token = drafter.e_proj(drafter.enorm(embed[next_tokens]))
        from_trunk = drafter.h_proj(drafter.hnorm(streams.detach()))
        streams = drafter(from_token[:, None].float() + from_trunk, run)
        mixer = drafter.hc_head_fn, drafter.hc_head_base, drafter.hc_head_scale
        return _read_out(gather(streams, rows), mixer, drafter.norm, embed)
