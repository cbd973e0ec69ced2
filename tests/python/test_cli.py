import anndata as ad
import matplotlib.image
from helpers import forest_auc

from pyconfounded._cli import main


def test_demo_writes_a_corrected_example_and_a_picture(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path / "out")]) == 0
    assert "warning: 'label' is spread unevenly" in capsys.readouterr().err
    result = ad.read_h5ad(tmp_path / "out" / "bladder_confounded.h5ad")
    cancer = result[result.obs["label"] == "Cancer"]
    late = cancer.obs["batch"] == "5"
    assert forest_auc(cancer.X, late) > 0.9 > 0.8 > forest_auc(cancer.layers["confounded"], late)
    assert matplotlib.image.imread(tmp_path / "out" / "before_after.png").std() > 0


def test_an_error_is_one_line(tmp_path, capsys):
    (tmp_path / "taken").touch()
    assert main(["demo", "-o", str(tmp_path / "taken")]) == 1
    assert capsys.readouterr().err.count("\n") == 1
