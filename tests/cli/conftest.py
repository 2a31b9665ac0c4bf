import json
from typing import NamedTuple

import pytest
from sklearn.datasets import load_iris

from kmeans_accel import cli


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert (self.status, self.err) == (0, "")
        return json.loads(self.out)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in a folder that holds iris.csv. Arguments after the first are not split."""
    monkeypatch.chdir(tmp_path)
    iris = load_iris()
    rows = zip(iris.data, iris.target_names[iris.target], strict=True)
    lines = [f"{i + 1:04d},{','.join(map(str, row))},{name}" for i, (row, name) in enumerate(rows)]
    (tmp_path / "iris.csv").write_text("\n".join(["Id,sl,sw,pl,pw,Species", *lines, ""]))

    def run(command, *more):
        with pytest.raises(SystemExit) as end:
            cli.run([*command.split(), *more])
        return Outcome(end.value.code, *capsys.readouterr())

    return run
