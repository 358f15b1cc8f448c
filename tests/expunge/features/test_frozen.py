import copy
import hashlib

import numpy as np
import pytest
import torch
from safetensors.torch import save_model

from expunge.arrays import GRID
from expunge.errors import InputError
from expunge.features.frozen import FrozenModule
from expunge.features.images import cell_of
from expunge.features.pretrained import ModuleColumn
from expunge.features.transformers import ModuleEncoder

FACTORY = """
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten(), nn.Tanh())
"""
IMAGES = np.random.default_rng(0).integers(0, 256, (20, 4, 4), dtype=np.uint8)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    (tmp_path / "tiny_encoder.py").write_text(FACTORY)
    monkeypatch.syspath_prepend(tmp_path)
    torch.manual_seed(0)
    module = __import__("tiny_encoder").build()
    weights = tmp_path / "weights.safetensors"
    save_model(module, str(weights))
    digest = hashlib.sha256(weights.read_bytes()).hexdigest()
    return module, ModuleColumn(
        name="scan",
        factory="tiny_encoder:build",
        weights=str(weights),
        sha256=digest,
        size=8,
        height=4,
        width=4,
    )


def test_the_features_are_the_modules_and_the_module_is_unchanged(saved):
    module, column = saved
    before = copy.deepcopy(module)
    inputs = IMAGES[:, None] / 255
    features = ModuleEncoder(module).fit_transform(inputs)
    assert module.training
    assert all(p.requires_grad and p.dtype == torch.float32 for p in module.parameters())
    assert all(torch.equal(value, before.state_dict()[key]) for key, value in module.state_dict().items())
    expected = (before.double().eval()(torch.tensor(inputs)).detach().numpy() + 1) / 2
    assert np.abs(features - expected).max() <= GRID / 2 + 1e-12
    cells = [cell_of(image) for image in IMAGES]
    assert np.array_equal(column.encode(cells) * GRID, features)
    assert np.array_equal(np.vstack([column.encode([cell]) for cell in cells]) * GRID, features)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sha256": "0" * 64}, "not the file that the schema names"),
        ({"weights": "absent.safetensors"}, "cannot be read"),
        ({"factory": "tiny_encoder:other"}, "cannot be imported"),
        ({"factory": "builtins:dict"}, "returns a torch.nn.Module"),
        ({"factory": "torch.nn:Identity"}, "does not fit"),
        ({"size": 9}, "gives 8 features"),
    ],
)
def test_a_column_that_names_the_wrong_thing_is_refused(saved, change, cause):
    with pytest.raises(InputError, match=cause):
        saved[1].model_copy(update=change).encode([cell_of(IMAGES[0])])


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, batch):
        return self.function(batch)


def test_padding_cannot_make_a_text_depend_on_its_batch():
    padded = Calling(lambda texts: torch.tensor([[len(t) / max(map(len, texts)), len(t) / 4] for t in texts]))
    assert (FrozenModule(padded, low=0).encode(["a", "a long text"]) * GRID).tolist() == [[1, 0.25], [1, 1]]


@pytest.mark.parametrize(
    ("function", "cause"),
    [(torch.rand_like, "different outputs"), (torch.log, "not finite"), (lambda x: (x, x), "one tensor")],
)
def test_an_unusable_module_is_refused(function, cause):
    with pytest.raises(InputError, match=cause):
        FrozenModule(Calling(function)).encode(np.zeros((2, 16)))
