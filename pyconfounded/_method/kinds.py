"""What `composition="auto"` would take, for those who judge a correction."""

import numpy as np
import pandas as pd
import torch

from .._data.families import Logs
from .._data.profile import Profile
from .._data.sampling import Sample
from .._design.coding import Coding, Term
from .._design.design import Design
from .._options.options import Options
from .._runtime.devices import plain_torch
from .bulk.location import fit_location
from .bulk.profiles import Profiles
from .fit import study_of


@plain_torch()
def holds_same_kinds(logs: np.ndarray, *, batch: np.ndarray, groups: np.ndarray, seed: int) -> bool:
    """Whether the batches of these bulk samples hold the same kinds, given their `groups`."""
    design = Design(batch=pd.DataFrame({"batch": batch}), protect=pd.DataFrame({"group": groups.astype(str)}))
    sample = Sample(rows=np.arange(len(logs)), matrix=logs, design=design)
    coding = Coding(["batch"], protected=[Term.fit("group", design.protect)], removed=[])
    scale = Logs.fit(logs, Profile.of(logs))
    study = study_of(sample, scale, coding, Options(random_state=seed), torch.device("cpu"))
    return fit_location(Profiles.of(study), study).uneven_types[0] < 0.5
