import pytest


def test_bench_times_each_thread_count_and_scikit_learn_from_one_start(run):
    runs = run("bench iris.csv -k 3 --threads 2,1 --json").json()["runs"]
    names = [(timing["name"], timing["threads"]) for timing in runs]
    assert names == [("cpu", 1), ("cpu", 2), ("scikit-learn", 1), ("scikit-learn", 2)]
    assert len({timing["n_iter"] for timing in runs}) == 1
    assert [timing["sse"] for timing in runs] == pytest.approx([78.8557] * 4, abs=1e-2)
    assert all(timing["seeding_seconds"] > 0 < timing["fit_seconds"] for timing in runs)


def test_a_seeding_that_scikit_learn_lacks_has_no_time(run):
    rows = [line.split() for line in run("bench iris.csv -k 3 --init first").out.splitlines()]
    assert [row[2] for row in rows if row[:1] == ["scikit-learn"]] == ["-"]


def test_an_unknown_backend_is_refused(run):
    status, _, err = run("bench iris.csv -k 3 --backend cpu,tpu")
    assert status == 1 and "'tpu'" in err
