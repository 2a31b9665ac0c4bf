"""CSV files for the races of the commands, made by DuckDB from a formula."""

from pathlib import Path
from typing import NamedTuple

BLOBS = 16
DECIMAL, INTEGER = "round({}, 6)", "round(1000 * {})::INTEGER"
KIND = ("'kind ' || i % 7 AS kind",)
CUSTOMER = (
    "TIMESTAMP '2024-01-01' + to_seconds(hash(i) % 30000000) AS seen",
    "md5(i::VARCHAR)[:8] || '@example.com' AS email",
    "['Lyon', 'Köln', 'Austin, TX', 'New York', 'Osaka'][1 + (hash(i) % 5)::INTEGER] AS city",
    "if(hash(i) % 3 = 0, 'yes', 'no') AS member",
)


class Table(NamedTuple):
    """An ID, `d` columns of numbers in which the blobs overlap, and columns of text."""

    name: str
    n: int
    d: int
    cell: str = DECIMAL
    """SQL that spells the value `{}`."""
    texts: tuple[str, ...] = KIND
    """SQL for each column of text."""
    blobs: int = BLOBS

    def path(self, folder: Path) -> Path:
        """The file, which is made at first use."""
        path = folder / f"{self.name}-{self.n}.csv"
        if not path.exists():
            import duckdb

            folder.mkdir(parents=True, exist_ok=True)
            cells = [f"{self.cell.format(self._value(j))} AS x{j}" for j in range(self.d)]
            rows = f"SELECT i AS id, {', '.join([*cells, *self.texts])} FROM range({self.n}) t(i)"
            duckdb.sql(rows).write_csv(str(draft := path.with_suffix(".part")))
            draft.replace(path)
        return path

    def _value(self, j: int) -> str:
        noise = " + ".join(f"hash(i * 1000 + {3 * j + term}) / 2 ** 64" for term in range(3))
        return f"(hash(i % {self.blobs} * 1000 + {j}) % 1000 / 100 + 8 * ({noise}))"
