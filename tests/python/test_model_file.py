"""A model file may come from anyone. It runs no code, is checked whole, and holds all that applying needs."""

import json
import sys
import types
from dataclasses import fields
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
import torch
from helpers import dense
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import pyconfounded as pc
from pyconfounded._method import settings
from pyconfounded._method.hide import settings as hide_settings
from pyconfounded._store import file, schema
from pyconfounded._store.entries import Record

FIXTURES = Path(__file__).with_name("fixtures") / "v3"
NAMES = ["formula", "labels", "drift", "hidden_cells", "hidden_bulk", "paper", "format_2"]
MARK = 73.125
RAN = []
pytestmark = pytest.mark.filterwarnings("ignore")


def _watch(event, args):
    if event == "exec" and isinstance(args[0], types.CodeType) and MARK in args[0].co_consts:
        RAN.append(args[0])


sys.addaudithook(_watch)


class Opened:
    """A fixture in the current format, whose changes get a valid checksum."""

    def __init__(self, name, folder):
        self.path, self.stored = folder / name, ad.read_h5ad(FIXTURES / f"{name}.h5ad")
        pc.Confounded.load(FIXTURES / f"{name}.safetensors").save(self.path)
        self.tensors = {name: tensor.clone() for name, tensor in load_file(self.path).items()}
        with safe_open(self.path, "pt") as opened:
            self.metadata = opened.metadata()

    def changed(self, tensors=None, text=None):
        tensors, text = tensors or self.tensors, text or self.metadata["document"]
        checksum = file._checksum(file.VERSION, text, tensors)
        save_file(tensors, self.path, self.metadata | {"document": text, "sha256": checksum})
        return pc.Confounded.load(self.path)

    def applied(self, model):
        design = {role: self.stored.obs[list(columns)] for role, columns in self.stored.uns["design"].items()}
        return dense(model.transform(self.stored.X, **design))


@pytest.mark.parametrize("name", NAMES)
def test_each_damaged_tensor_is_refused(name, tmp_path):
    opened = Opened(name, tmp_path)
    assert opened.applied(opened.changed()).shape == opened.stored.shape
    for place, tensor in opened.tensors.items():
        damaged = [{f"{place}x": tensor.clone()}]
        if tensor.is_floating_point() and tensor.numel() and not place.endswith("training_losses"):
            damaged.append({place: torch.full_like(tensor, torch.nan)})
        if "old_route" not in place and "discriminator" not in place:
            damaged.append({place: tensor[None]})
        for change in damaged:
            with pytest.raises(ValueError, match="damaged"):
                opened.changed(opened.tensors | change)


def test_the_checksum_covers_the_names_and_the_version(tmp_path):
    opened = Opened("formula", tmp_path)
    renamed = {f"{name}x": tensor for name, tensor in opened.tensors.items()}
    for tensors, metadata in ((renamed, {}), (opened.tensors, {"version": "3"})):
        save_file(tensors, opened.path, opened.metadata | metadata)
        with pytest.raises(ValueError, match=r"damaged.*checksum"):
            pc.Confounded.load(opened.path)


def _places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node[:2]) if isinstance(node, list) else ():
        yield node, key
        yield from _places(value)


@pytest.mark.parametrize("name", NAMES)
def test_drawn_damage_gives_a_result_or_a_clear_error(name, tmp_path):
    opened, rng, refused = Opened(name, tmp_path), np.random.default_rng(0), 0
    odd = [None, -1, 0, 3, 10**12, float("nan"), "text", [], [[]], {}, True, f"~ I({MARK})"]
    for _ in range(60):
        document, tensors = json.loads(opened.metadata["document"]), dict(opened.tensors)
        places = list(_places(document["model"] if rng.random() < 0.7 else document))
        node, key = places[rng.integers(len(places))]
        if key == "tensor" and tensors[node[key]].ndim:
            tensor = tensors[node[key]]
            tensors[node[key]] = (tensor[1:] if rng.random() < 0.5 else tensor[..., :1]).contiguous()
        elif rng.random() < 0.2:
            del node[key]
        else:
            node[key] = odd[rng.integers(len(odd))]
        try:
            assert opened.applied(opened.changed(tensors, json.dumps(document))).shape == opened.stored.shape
        except (ValueError, TypeError) as error:
            assert str(error).endswith(".")  # as ours do, with their remedy
            refused += 1
    assert refused > 20
    assert not RAN


def test_drawn_formulas_in_a_file_are_never_run(tmp_path):
    opened, rng, outcomes = Opened("formula", tmp_path), np.random.default_rng(0), set()
    words = ["rin", "rin", f"I(rin + {MARK})", "log(", "I(", "bs(", ")", ")", "+", "*", "**", ":", ",", "`", "\\`", "'"]
    words += ['"', "{", "}", "[", "]", ".real", f"open({MARK})", f"(lambda: {MARK})()", "__import__('os')", "9", "|"]
    drawn = ["~ " + "".join(rng.choice(words, rng.integers(1, 7))) for _ in range(150)]
    for formula in [f"~ I(rin + {MARK})", f"~ I(rin + ('\\`' == `rin` + open({MARK}) + '`'))", *drawn]:
        document = json.loads(opened.metadata["document"])
        document["model"]["design"]["removed_terms"][0]["formula"] = formula
        try:
            outcomes.add(np.isfinite(opened.applied(opened.changed(text=json.dumps(document)))).all())
        except ValueError as error:
            outcomes.add(str(error)[-1])
    assert outcomes == {True, "."}
    assert not RAN


@pytest.mark.parametrize("name", NAMES)
def test_no_setting_changes_what_a_stored_model_does(name, tmp_path, monkeypatch):
    opened = Opened(name, tmp_path)
    before = opened.applied(opened.changed())
    for module in (settings, hide_settings):
        for setting, value in vars(module).items():
            if setting.isupper() and isinstance(value, int | float):
                monkeypatch.setattr(module, setting, value * 2)
    np.testing.assert_array_equal(opened.applied(opened.changed()), before)


def test_the_file_has_every_field_under_a_name_of_its_own():
    for record in vars(schema).values():
        if isinstance(record, Record) and record.kind is not pc.Paper:
            own = {field.name for field in fields(record.kind)} - {"weighs_samples"}  # which is set for one call
            assert own == {field for field, _ in record.entries.values()}
            assert not own & record.entries.keys()
