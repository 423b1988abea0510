"""Each mixer against its paper's equations, written as loops over frames."""

import math

import pytest
import torch
import torch.nn.functional as F
from speechbrain.lobes.models.transformer.Transformer import PositionalEncoding
from speechbrain.nnet.hypermixing import HyperMixing
from speechbrain.nnet.quantisers import RandomProjectionQuantizer
from torch.testing import assert_close

from sweep.models import mamba
from sweep.models.fastformer import Fastformer
from sweep.models.hypermixing import LinearHyperMixing
from sweep.models.mixing import Sinusoids
from sweep.models.paper_summarymixing import PaperSummaryMixing
from sweep.models.quantiser import RandomProjectionQuantiser
from sweep.models.selective_scan import CHUNK, selective_scan
from sweep.models.summarymixing import SummaryMixing

WIDTH, FRAMES = 8, 2 * CHUNK + 5


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(FRAMES, WIDTH, dtype=torch.float64)


def test_fastformer(x):
    layer = Fastformer(WIDTH, heads=2).double()
    size = WIDTH // 2

    def pool(vectors, w):
        scores = [(w @ vector / math.sqrt(size)).exp() for vector in vectors]
        return sum(score * v for score, v in zip(scores, vectors, strict=True)) / sum(scores)

    heads = []
    for head, (q, k) in enumerate(
        zip(layer.query(x).split(size, 1), layer.key(x).split(size, 1), strict=True)
    ):
        global_query = pool(list(q), layer.w_q[head])
        global_key = pool([global_query * k_i for k_i in k], layer.w_k[head])
        heads.append(torch.stack([global_key * v_i for v_i in q]))
    assert_close(layer(x[None])[0], layer.transform(torch.cat(heads, dim=1)) + layer.query(x))


def test_summarymixing(x):
    layer = SummaryMixing(WIDTH, projection=6).double()
    summary = sum(layer.summary(frame) for frame in x) / FRAMES
    expected = [layer.combine(torch.cat([layer.local(frame), summary])) for frame in x]
    assert_close(layer(x[None])[0], torch.stack(expected))


def test_the_papers_summarymixing(x):
    layer = PaperSummaryMixing(WIDTH, 6, 10).double()
    summary = F.layer_norm(sum(layer.summary(frame) for frame in x) / FRAMES, [WIDTH])
    local = [F.layer_norm(layer.local(frame), [6]) for frame in x]
    expected = [layer.combine(torch.cat([each, summary])) for each in local]
    assert_close(layer(x[None])[0], torch.stack(expected))


def slow_mamba(block, x):
    u, gate = block.in_proj(x).chunk(2, dim=-1)
    taps, A = block.conv.weight[:, 0], -block.A_log.exp()
    h, outputs = torch.zeros_like(A), []
    for t in range(len(x)):
        u_t = F.silu(block.conv.bias + sum(taps[:, 3 - k] * u[t - k] for k in range(4) if k <= t))
        low_rank, B, C = block.x_proj(u_t).split([1, 16, 16])
        delta = F.softplus(block.dt_proj(low_rank))
        h = (delta[:, None] * A).exp() * h + torch.outer(delta * u_t, B)
        outputs.append(block.out_proj((h @ C + block.D * u_t) * F.silu(gate[t])))
    return torch.stack(outputs)


def test_mamba_and_its_gradients(x):
    layer = mamba.BiMamba(WIDTH).double()
    leaves = [x.requires_grad_(), *layer.parameters()]
    ours = layer(x[None])[0]
    slow = slow_mamba(layer.forwards, x) + slow_mamba(layer.backwards, x.flip(0)).flip(0)
    assert_close(ours, slow)
    direction = torch.randn_like(slow)
    gradients = [torch.autograd.grad(y, leaves, direction) for y in (ours, slow)]
    assert_close(*gradients, rtol=1e-9, atol=1e-12)


def test_mamba_hands_mamba_ssm_what_its_interface_documents(x, monkeypatch):
    def stand_in(u, delta, A, B, C, D, z):  # channels, or state, before frames
        return (selective_scan(u.mT, delta.mT, A, B.mT, C.mT).mT + D[:, None] * u) * F.silu(z)

    monkeypatch.setattr(mamba, "_fused_scan", lambda: stand_in)
    block = mamba.Mamba(WIDTH, kernel="mamba_ssm").double()
    assert_close(block(x[None])[0], slow_mamba(block, x))
    assert block.implementation == "mamba-ssm's scan kernel"


def test_mamba_ssm_is_an_error_where_it_is_missing(monkeypatch):
    monkeypatch.setattr(mamba, "_fused_scan", lambda: None)
    with pytest.raises(ValueError, match="mamba-ssm cannot be imported"):
        mamba.Mamba(WIDTH, kernel="mamba_ssm")


def test_hypermixing_equals_speechbrains(x):
    ours, theirs = (kind(WIDTH, 16, num_heads=2) for kind in (LinearHyperMixing, HyperMixing))
    ours.load_state_dict(theirs.state_dict())
    batch = torch.stack([x, x.flip(0)]).float()
    padding = torch.arange(FRAMES) >= torch.tensor([[FRAMES], [20]])
    expected, _ = theirs(batch, batch, batch, key_padding_mask=padding)
    assert_close(ours(batch, padding), expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Fastformer(WIDTH, 2),
        lambda: SummaryMixing(WIDTH, 6),
        lambda: PaperSummaryMixing(WIDTH, 6, 10),
        lambda: mamba.BiMamba(WIDTH),
        lambda: LinearHyperMixing(WIDTH, 16, num_heads=2),
    ],
    ids=["fastformer", "summarymixing", "the paper's summarymixing", "mamba", "hypermixing"],
)
def test_padded_frames_change_no_real_frame(make, x):
    layer, real = make().double(), 40
    padded = torch.cat([x[:real], 100 * x[real:]])[None]
    padding = (torch.arange(FRAMES) >= real)[None]
    assert_close(layer(padded, padding)[:, :real], layer(x[None, :real]))


def test_sinusoids_equal_speechbrains(x):
    assert_close(Sinusoids()(x[None]), PositionalEncoding(WIDTH)(x[None]))


def test_quantiser_equals_speechbrains(x):
    ours, theirs = RandomProjectionQuantiser(WIDTH, 4, 50), RandomProjectionQuantizer(WIDTH, 4, 50)
    theirs.P, theirs.CB = ours.projection, ours.codebook
    assert torch.equal(ours(x[None].float()), theirs(x[None].float()))
