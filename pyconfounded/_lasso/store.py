"""A study's folder: study.json with its settings, and a Parquet file for each finished split and optimizer."""

import hashlib
import json
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from .._runtime.files import PathLike, atomic
from .._runtime.messages import listed

FORMAT, VERSION = "confounded-study", 1
KEYS = ["target", "optimizer", "seed", "fold"]


class Store:
    def __init__(self, path: PathLike) -> None:
        self.folder = Path(path).expanduser()
        self.index = self.folder / "study.json"

    def manifest(self) -> dict[str, Any]:
        try:
            content = json.loads(self.index.read_text("utf-8"))
        except (FileNotFoundError, ValueError) as error:
            raise ValueError(
                f"{self.folder} holds no study, or its study.json is damaged. Give another folder."
            ) from error
        if not isinstance(content, dict) or (content.get("format"), content.get("version")) != (FORMAT, VERSION):
            raise ValueError(f"{self.index} is of another or a newer format. Upgrade pyconfounded.")
        return content

    def begin(self, settings: dict[str, Any], targets: dict[str, str]) -> None:
        """`targets` has a hash of each label. Further targets and optimizers may join a study; nothing else changes."""
        if self.index.exists() or any(self.folder.glob("parts/*")):
            old = self.manifest()
            changed = [name for name, value in settings.items() if old["settings"].get(name) != value]
            changed += [
                f"label {name}" for name, digest in targets.items() if old["targets"].get(name, digest) != digest
            ]
            if changed:
                raise ValueError(
                    f"The study in {self.folder} was run with other {listed(changed)}, and results must not mix. "
                    "Use the same again, or another folder."
                )
            targets = old["targets"] | targets
        (self.folder / "parts").mkdir(parents=True, exist_ok=True)
        with atomic(self.index) as scratch:
            content = {"format": FORMAT, "version": VERSION, "settings": settings, "targets": targets}
            scratch.write_text(json.dumps(content, indent=1), "utf-8")

    def part(self, *key: object) -> Path:
        return (
            self.folder
            / "parts"
            / f"{hashlib.sha256(json.dumps(list(map(str, key))).encode()).hexdigest()[:24]}.parquet"
        )

    def add(self, table: pd.DataFrame) -> None:
        with atomic(self.part(*table[KEYS].iloc[0])) as scratch:
            table.to_parquet(scratch)

    def read(self, part: Path) -> pd.DataFrame:
        try:
            return pd.read_parquet(part)
        except pa.ArrowException as error:
            raise ValueError(f"{part} is damaged. Delete it, and run the study again to fit that part.") from error

    def tables(self) -> list[pd.DataFrame]:
        return [self.read(part) for part in self.folder.glob("parts/*.parquet")]
