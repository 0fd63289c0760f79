"""Architectures that people write themselves from torch.nn, and that neither library has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from subjects import Input, Shape, Subject
from torch import nn
from torch.nn.utils import parametrizations

MODELS: dict[str, Callable[[], Subject]] = {}


class Model(nn.Module):
    def __init__(self, forward: Any, parts: dict[str, Any]) -> None:
        super().__init__()
        self.forward = forward.__get__(self)
        for key, part in parts.items():
            setattr(self, key, nn.Parameter(torch.randn(part)) if isinstance(part, tuple) else part)


def model(*inputs: Input, **parts: Callable[[], nn.Module] | Shape) -> Callable[[Any], None]:
    """Lists a `forward`. A part is a function that makes a module, or a parameter's shape."""

    def add(forward: Any) -> None:
        MODELS[forward.__name__] = lambda: Subject(
            Model(forward, {key: it() if callable(it) else it for key, it in parts.items()}),
            dict(zip(forward.__code__.co_varnames[1:], inputs, strict=False)),
        )

    return add


def below(end: int, *shape: int | str) -> Input:
    return Input(shape, lambda sizes: torch.randint(end, sizes))


def dense(inner: int, outer: int) -> Callable[[], nn.Module]:
    return lambda: nn.Linear(inner, outer)


IMAGE, SEQUENCE, TOKENS = Input(("b", 3, 16, 16)), Input(("b", "s", 8)), below(20, "b", "s")
NODES, EDGES = Input(("f", 8)), below(20, 2, "n")
LENGTHS = Input(("b",), lambda sizes: torch.randint(2, 7, sizes))


@model(NODES, EDGES, first=dense(8, 8), last=dense(8, 3))
def graph_convolution(m, x, edges):
    source, target = edges
    degree = x.new_ones(x.shape[0]).index_add_(0, target, x.new_ones(target.shape[0]))
    scale = degree.pow(-0.5)
    messages = m.first(x)[source] * (scale[source] * scale[target]).unsqueeze(1)
    return m.last(torch.zeros_like(x).index_add(0, target, messages).relu()).log_softmax(1)


@model(NODES, EDGES, first=dense(8, 8), score=dense(16, 1), last=dense(8, 3))
def graph_attention(m, x, edges):
    h, target = m.first(x), edges[1]
    score = F.leaky_relu(m.score(torch.cat([h[edges[0]], h[target]], 1)), 0.2).squeeze(1)
    top = score.new_zeros(x.size(0)).scatter_reduce(0, target, score, "amax", include_self=False)
    weight = (score - top[target]).exp()
    weight = weight / torch.zeros_like(top).scatter_add_(0, target, weight)[target]
    out = torch.zeros_like(h)
    out.scatter_add_(0, target[:, None].expand(-1, 8), weight[:, None] * h[edges[0]])
    return m.last(F.elu(out))


@model(
    Input(("b", "s", 3)),
    edge=lambda: nn.Sequential(nn.Conv2d(6, 8, 1), nn.BatchNorm2d(8), nn.LeakyReLU(0.2, True)),
    last=dense(8, 3),
)
def point_cloud(m, points):
    near = torch.cdist(points, points).topk(4, largest=False).indices
    around = points[torch.arange(points.shape[0])[:, None, None], near]
    centre = points.unsqueeze(2).expand_as(around)
    h = m.edge(torch.cat([around - centre, centre], -1).permute(0, 3, 1, 2))
    return m.last(h.max(-1)[0].amax(-1))


@model(
    IMAGE,
    Input(("b", 4)),
    encode=lambda: nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.Flatten(), nn.Linear(64, 8)),
    decode=lambda: nn.Sequential(
        nn.Linear(4, 64), nn.Unflatten(1, (4, 4, 4)), nn.ConvTranspose2d(4, 3, 4, 4)
    ),
)
def variational_autoencoder(m, x, noise):
    mean, spread = m.encode(x).chunk(2, 1)
    posterior = torch.distributions.Normal(mean, F.softplus(spread), validate_args=False)
    z = mean + posterior.scale * noise
    error = F.binary_cross_entropy_with_logits(m.decode(z), x.sigmoid(), reduction="sum")
    return error / x.shape[0] + posterior.log_prob(z).mean() - posterior.entropy().mean()


@model(IMAGE, encode=lambda: nn.Conv2d(3, 4, 2, 2), codes=(9, 4), decode=dense(4, 3))
def vector_quantizer(m, x):
    z = m.encode(x).movedim(1, -1)
    chosen = F.one_hot(torch.cdist(z.flatten(0, 2), m.codes).argmin(1), 9).to(z.dtype)
    code = (chosen @ m.codes).view_as(z)
    return m.decode(z + (code - z).detach()), F.mse_loss(code, z.detach())


@model(
    Input(("b", 4)),
    make=lambda: nn.Sequential(
        nn.ConvTranspose2d(4, 8, 4), nn.BatchNorm2d(8), nn.ReLU(True), nn.PixelShuffle(2)
    ),
    judge=lambda: parametrizations.spectral_norm(nn.Conv2d(2, 4, 3, padding_mode="reflect")),
    old=lambda: nn.utils.spectral_norm(nn.Linear(4, 1)),
    norm=lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
)
def adversarial_pair(m, z):
    return m.old(m.norm(m.judge(m.make(z[..., None, None]).tanh())).relu().std((2, 3)))


@model(IMAGE, locate=dense(768, 6), last=lambda: nn.Conv2d(3, 2, 3, padding="same", dilation=2))
def spatial_transformer(m, x):
    theta = m.locate(x.flatten(1)).view(-1, 2, 3) * 0.2 + torch.eye(2, 3)
    return m.last(F.grid_sample(x, F.affine_grid(theta, x.size(), False), align_corners=False))


@model(
    SEQUENCE,
    filter=lambda: parametrizations.weight_norm(nn.Conv1d(8, 16, 3, dilation=2, padding=4)),
    last=lambda: nn.utils.weight_norm(nn.Conv1d(8, 2, 1)),
)
def causal_convolution(m, x):
    x = x.transpose(1, 2)
    return m.last(x + F.glu(m.filter(x)[..., :-4].contiguous(), 1))


@model(
    below(20, "b", 7),
    LENGTHS,
    embed=lambda: nn.Embedding(20, 8, padding_idx=0),
    rnn=lambda: nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True),
    score=dense(8, 1),
)
def attentive_lstm(m, tokens, lengths):
    states, (last, _) = m.rnn(m.embed(tokens))
    padding = torch.arange(tokens.shape[1]) >= lengths[:, None]
    weights = m.score(states).squeeze(-1).masked_fill(padding, -torch.inf).softmax(1)
    return torch.einsum("bt,btd->bd", weights, states) + torch.cat([last[-2], last[-1]], -1)


@model(Input(("b", 6, 8)), rnn=lambda: nn.LSTM(8, 4, 2, batch_first=True), last=dense(4, 3))
def last_state_classifier(m, x):
    _, (state, cell) = m.rnn(x)
    return m.last(state[-1] + cell.mean(0)).log_softmax(-1)


@model(
    Input(("b", 6, 8)),
    Input(("b", 4, 8)),
    encode=lambda: nn.GRU(8, 4, batch_first=True),
    decode=lambda: nn.GRU(8, 4, batch_first=True),
)
def recurrent_translator(m, source, target):
    states, last = m.encode(source)
    out, _ = m.decode(target, last)
    return torch.bmm(torch.bmm(out, states.mT).softmax(2), states) + last.squeeze(0)[:, None]


@model(Input(("b", 5, 8)), below(4, "b", 5), emit=dense(8, 4), moves=(4, 4))
def conditional_random_field(m, x, tags):
    emitted = m.emit(x)
    path = emitted.gather(2, tags[..., None]).sum((1, 2))
    path += m.moves[tags[:, :-1], tags[:, 1:]].sum(1)
    total = emitted[:, 0]
    for step in emitted.unbind(1)[1:]:
        total = torch.logsumexp(total[:, :, None] + m.moves, 1) + step
    return (total.logsumexp(1) - path).mean()


@model(Input(("b", 4, 8)), cell=lambda: nn.LSTMCell(8, 8), last=dense(8, 2))
def unrolled_decoder(m, x):
    state, out = None, x.new_zeros(x.size(0), 4, 2)
    for step in range(4):
        state = m.cell(x[:, step], state)
        out[:, step] = m.last(state[0])
    return out


@model(
    TOKENS,
    embed=lambda: nn.Embedding(20, 8),
    layers=lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu"), 2),
    pool=lambda: nn.MultiheadAttention(4, 2, kdim=8, vdim=8, add_bias_kv=True, add_zero_attn=True),
    query=(1, 1, 4),
)
def padded_encoder(m, tokens):
    places = torch.arange(tokens.size(1)).float()[:, None] * torch.logspace(0, -2, 4)
    waves = torch.zeros(tokens.size(1), 8)
    waves[:, 0::2], waves[:, 1::2] = places.sin(), places.cos()
    h = m.layers((m.embed(tokens) + waves).transpose(0, 1), src_key_padding_mask=tokens < 4)
    return m.pool(m.query.repeat(1, tokens.size(0), 1), h, h, key_padding_mask=tokens < 4)


@model(SEQUENCE, mix=dense(8, 24), norm=lambda: nn.RMSNorm(8))
def complex_rotary_attention(m, x):
    q, k, v = m.mix(m.norm(x)).unflatten(-1, (3, 2, 4)).unbind(2)
    angles = torch.outer(torch.arange(x.shape[1]), torch.tensor([1.0, 0.1]))
    turns = torch.polar(torch.ones_like(angles), angles).view(1, -1, 1, 2)
    q, k = (torch.view_as_complex(it.reshape(*it.shape[:-1], 2, 2)) * turns for it in (q, k))
    q, k = (torch.view_as_real(it).flatten(3).transpose(1, 2) for it in (q, k))
    return F.scaled_dot_product_attention(q, k, v.transpose(1, 2), is_causal=True)


@model(Input(("b", 6, 6, 4)), first=dense(4, 4), filter=(6, 4, 4, 2))
def fourier_filter(m, x):
    spectrum = torch.fft.rfft2(m.first(x), dim=(1, 2), norm="ortho")
    return torch.fft.irfft2(spectrum * torch.view_as_complex(m.filter), (6, 6), (1, 2), "ortho")


@model(
    below(20, "b", 4),
    embed=lambda: nn.Embedding(20, 6),
    pair=lambda: nn.Bilinear(6, 6, 1),
    deep=lambda: nn.Sequential(nn.Linear(24, 8), nn.BatchNorm1d(8), nn.PReLU(8), nn.Linear(8, 1)),
)
def factorization_machine(m, fields):
    e = m.embed(fields)
    crossed = (e.sum(1) ** 2 - (e**2).sum(1)).sum(1, keepdim=True) / 2
    return torch.sigmoid(0.1 * crossed + m.pair(e[:, 0], e[:, 1]) + m.deep(e.view(-1, 24)))


@model(Input(("b", 8)), Input(("b", 8)), left=dense(8, 4), right=dense(8, 4), heat=())
def contrastive_towers(m, a, b):
    z = F.normalize(torch.cat([m.left(a), m.right(b)]))
    scores = z @ z.T * m.heat.exp().clamp(max=10)
    scores.fill_diagonal_(-1e4)
    return F.cross_entropy(scores, torch.arange(z.shape[0]).roll(a.shape[0]))


@model(
    Input(("b", 2, 4, 8, 8)),
    body=lambda: nn.Sequential(
        nn.Conv3d(2, 4, 3, padding=1, padding_mode="circular"),
        nn.BatchNorm3d(4),
        nn.MaxPool3d((1, 2, 2)),
        nn.LocalResponseNorm(2),
        nn.Upsample(scale_factor=1.5, mode="trilinear"),
        nn.ConvTranspose3d(4, 2, 2, 2),
        nn.AdaptiveMaxPool3d(2),
    ),
)
def volume(m, x):
    return m.body(x)


@model(IMAGE, first=lambda: nn.Conv2d(3, 4, 3, padding=1), last=lambda: nn.Conv2d(4, 2, 1))
def unpooling_segmenter(m, x):
    h, places = F.max_pool2d(m.first(x), 2, return_indices=True)
    patches = F.unfold(F.lp_pool2d(h, 2, 1), 3, padding=1).softmax(1)
    return m.last(F.max_unpool2d(h * F.fold(patches, 8, 3, padding=1), places, 2))


@model(Input(("b", 3)), field=lambda: nn.Sequential(dense(12, 8)(), nn.ReLU(), dense(8, 4)()))
def radiance_field(m, rays):
    depths = torch.linspace(0.1, 2, 5)
    points = (rays[:, None] * depths[:, None])[..., None] * 2 ** torch.arange(2)
    colour, density = m.field(torch.cat([points.sin(), points.cos()], -1).flatten(2)).split(3, -1)
    alpha = 1 - torch.exp(-F.softplus(density[..., 0]) * depths.diff(append=depths[-1:] + 1))
    light = torch.cumprod(F.pad(1 - alpha, (1, 0), value=1), 1)[:, :-1]
    return ((alpha * light)[..., None] * colour.sigmoid()).sum(1)


@model(SEQUENCE, route=dense(8, 3), experts=lambda: nn.ModuleList(dense(8, 8)() for _ in "abc"))
def sparse_experts(m, x):
    rows = x.reshape(-1, 8)
    weights, chosen = m.route(rows).softmax(-1).topk(2)
    out = torch.zeros_like(rows)
    for number, expert in enumerate(m.experts):
        row, rank = torch.where(chosen == number)
        out.index_add_(0, row, expert(rows[row]) * weights[row, rank, None])
        out[chosen[:, 0] == number] += 1
    return out.view_as(x)


@model(Input(("b", 4)), mix=(4, 4), couple=dense(2, 4))
def normalizing_flow(m, x):
    mix = m.mix.tril(-1) + torch.diag(m.mix.diagonal().exp())
    kept, moved = (x @ mix).flip(1).tensor_split(2, 1)
    scale, shift = m.couple(kept).tanh().chunk(2, 1)
    z = torch.hstack([kept, moved * scale.exp() + shift])
    return z.square().sum(1) / 2 - scale.sum(1) - m.mix.trace()


NAMES = list(MODELS)
IN_TRAIN_MODE = "point_cloud adversarial_pair factorization_machine volume"


def build(name: str, train: bool) -> Subject:
    return MODELS[name]()
