import anndata as ad
import matplotlib.image
import numpy as np
from helpers import difference

from pyconfounded._cli import main


def test_demo_writes_a_corrected_example_and_a_picture(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path / "out")]) == 0
    assert "warning: 'label' is spread unevenly" in capsys.readouterr().err
    result = ad.read_h5ad(tmp_path / "out" / "bladder_confounded.h5ad")
    cancer = result[result.obs["label"] == "Cancer"]
    late = cancer.obs["batch"] == "5"
    before, after = (np.square(difference(values, late)).sum() for values in (cancer.X, cancer.layers["confounded"]))
    assert after < 0.65 * before
    assert matplotlib.image.imread(tmp_path / "out" / "before_after.png").std() > 0


def test_an_error_is_one_line(tmp_path, capsys):
    (tmp_path / "taken").touch()
    assert main(["demo", "-o", str(tmp_path / "taken")]) == 1
    assert capsys.readouterr().err.count("\n") == 1
