"""Replays a trial through the bridge's rule in memory, with bench/similar-replay."""

import json
import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from ragweir_bench.similar.questions import Vectors
from ragweir_bench.similar.scoring import Documents, Replay
from ragweir_bench.similar.trials import Trial


def replay(program: Path, trial: Trial, due: dict[str, Documents], vectors: Vectors, *, seed: int) -> Replay:
    rows = np.array([vectors[question] for question in trial.questions])
    with NamedTemporaryFile() as file:
        # As Redis stores them.
        np.round(rows * 127 / np.abs(rows).max(axis=1, keepdims=True)).astype(np.int8).tofile(file.name)
        order = {
            "questions": [(question, due[question]) for question in trial.questions],
            "vectors": file.name,
            "max_mismatch": trial.max_mismatch,
            "seed": seed,
        }
        report = json.loads(subprocess.check_output(program, input=json.dumps(order), text=True))
    served = [None if place is None else due[trial.questions[place]] for place in report["sources"]]
    return Replay(trial, served, [due[question] for question in trial.questions], report["questions_to_open"])
