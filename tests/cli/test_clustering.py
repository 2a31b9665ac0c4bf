import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_iris

from kmeans_accel import KMeans, load
from kmeans_accel.cli import clustering

IRIS = load_iris().data
COLUMNS = ["sl", "sw", "pl", "pw"]


def test_iris_needs_no_other_flag(run):
    status, out, err = run("fit iris.csv -k 3 --truth Species --plot iris.png")
    assert (status, err) == (0, "")
    assert "Used 150 rows of 4 columns: sl, sw, pl, pw\nLeft out Id: an ID\n" in out
    lines = [line.split()[1:] for line in out.splitlines()]
    assert ["50", "5.006", "3.428", "1.462", "0.246"] in lines
    assert ["0", "48", "14"] in lines and "SSE 78.851" in out
    assert Image.open("iris.png").width > 1000


def test_json_gives_what_the_library_computes(run):
    options = "--seed 4 --init random --tol 0 --max-iter 2 --no-refine --threads 1 --backend cpu"
    report = run(f"fit iris.csv -k 5 --json {options}").json()
    model = KMeans(5, random_state=4, init="random", tol=0, max_iter=2).fit(IRIS)
    assert report.pop("seconds") > 0
    assert report == {
        "n_rows": 150,
        "columns": COLUMNS,
        "left_out": {"Id": "an ID", "Species": "text"},
        "n_missing": 0,
        "notes": [],
        "k": 5,
        "sse": model.inertia_,
        "sizes": np.bincount(model.labels_).tolist(),
        "centers": model.cluster_centers_.tolist(),
        "n_iter": 2,
        "backend": "cpu",
    }


def test_fits_are_refined_and_repeatable_by_default(run):
    expected = KMeans(9, random_state=0, refine=True).fit(IRIS).inertia_
    assert run("fit iris.csv -k 9 --json").json()["sse"] == expected


def test_a_sweep_of_iris_says_three(run):
    report = run("sweep iris.csv --json --plot elbow.svg").json()
    assert (report["ks"], report["best_k"], report["elbow_k"]) == (list(range(1, 11)), 3, 3)
    assert report["sse"][2] == pytest.approx(78.8514, abs=1e-4)
    assert "<svg" in Path("elbow.svg").read_text(encoding="utf-8")
    assert "best_k = 3" in run("sweep iris.csv -k 2..4,6").out


def test_auto_picks_k_or_says_why_it_cannot(run):
    assert run("fit iris.csv -k auto --json").json()["k"] == 3
    np.save("noise.npy", np.random.default_rng(0).normal(size=(300, 4)))
    status, _, err = run("fit noise.npy -k 1..6 -o labels.npy")
    assert status == 1 and "Give -k a number" in err and not Path("labels.npy").exists()


def test_scaled_centres_are_reported_in_the_files_units(run):
    report = run("fit iris.csv -k 3 --scale --json -o labels.npy --model model.npz").json()
    labels = np.load("labels.npy")
    np.testing.assert_allclose(report["centers"], [IRIS[labels == i].mean(0) for i in range(3)])
    np.testing.assert_array_equal(
        load("model.npz").predict(pd.DataFrame(IRIS, columns=COLUMNS)), labels
    )


def test_a_column_that_holds_nearly_all_the_variance_is_named(run):
    Path("data.csv").write_text("mass,size\n3000,1\n5000,2\n4100,1\n")
    assert "mass holds 100.0% of the variance" in run("fit data.csv -k 2").out
    assert "holds" not in run("fit data.csv -k 2 --scale").out


def test_weights_count_and_incomplete_rows_stay_unlabelled(run):
    Path("data.csv").write_text("id,x,w\n01,0.0,3\n02,NA,1\n03,4.0,1\n")
    report = run("fit data.csv -k 1 --weights w -o out.csv --json").json()
    assert (report["centers"], report["n_rows"], report["n_missing"]) == ([[1]], 2, 1)
    assert Path("out.csv").read_text() == "id,x,w,cluster\n01,0.0,3,0\n02,NA,1,\n03,4.0,1,0\n"


@pytest.mark.parametrize("scale", ["", "--scale"])
def test_predict_matches_columns_by_name(run, scale):
    run(f"fit iris.csv -k 3 --model model.npz -o fitted.npy {scale}")
    frame = pd.read_csv("iris.csv").iloc[:, ::-1].assign(extra=1.5).rename(columns={"sl": "SL"})
    frame.to_csv("new.tsv", sep="\t")
    assert run("predict model.npz new.tsv -o out.csv --json").json()["n_rows"] == 150
    np.testing.assert_array_equal(pd.read_csv("out.csv")["cluster"], np.load("fitted.npy"))
    run("predict model.npz new.tsv --columns pw,pl,sw,sl -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.load("fitted.npy"))
    frame.drop(columns="pw").to_csv("fewer.csv")
    assert "no column 'pw'" in run("predict model.npz fewer.csv").err


def test_predict_takes_an_array_by_position(run):
    run("fit iris.csv -k 3 --model model.npz -o fitted.npy")
    np.save("same.npy", IRIS)
    np.save("narrow.npy", IRIS[:, :3])
    assert run("predict model.npz same.npy -o out.npy").status == 0
    np.testing.assert_array_equal(np.load("out.npy"), np.load("fitted.npy"))
    assert "model has 4 columns" in run("predict model.npz narrow.npy").err


def test_odd_names_stay_text_in_options_reports_and_pictures(run):
    names = ["[bold]a, b[/bold]", "$\\oops$ 'c' *", "\x1b[2Jd"]
    frame = pd.DataFrame(IRIS[:, :3], columns=names).assign(kind="$\\x$\x1b[31m")
    frame.to_csv("[x]*'$.csv", index=False)
    options = "fit [x]*'$.csv -k 2 --truth kind --plot [y]*'$.svg -o [z]*'$.parquet --exclude"
    status, out, err = run(options, names[2], "--columns", ",".join(names))
    assert (status, err) == (0, "")
    assert f"columns: {names[0]}, {names[1]}\nLeft out \\x1b[2Jd: excluded" in out
    assert "\x1b" not in out
    picture = Path("[y]*'$.svg").read_text(encoding="utf-8")
    assert names[1] in picture and "\x1b" not in picture


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv -k 3", "absent.csv: No such file"),
        ("absent.parquet -k 3", "absent.parquet: No such file"),
        (". -k 3", "Is a directory"),
        ("header.csv -k 3", "no rows"),
        ("cut.csv -k 3", "cut off"),
        ("latin.csv -k 3", "--encoding"),
        ("iris.csv -k 3 --encoding unheard", "no text encoding"),
        ("iris.csv -k 151", "only 150 complete rows"),
        ("iris.csv -k 0", "-k takes"),
        ("iris.csv -k 3 --columns Species", "line 2, column 'Species': 'setosa'"),
        ("iris.csv -k 3 --init best", "'best'"),
        ("iris.csv -k 3 --backend tpu", "'tpu'"),
    ],
)
def test_bad_input_gets_one_line_and_touches_no_output(run, arguments, cause):
    Path("header.csv").write_text("x,y\n")
    Path("cut.csv").write_text(Path("iris.csv").read_text()[:-16])
    Path("latin.csv").write_bytes(b"\xe9,y\n1,2\n")
    Path("out.csv").write_text("old")
    before = set(Path().iterdir())
    status, out, err = run(f"fit {arguments} -o out.csv --model model.npz --json")
    assert (status, out, err.count("\n")) == (1, "", 1) and cause in err
    assert Path("out.csv").read_text() == "old" and set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o iris.csv", "it is the input"),
        ("-o link.csv", "it is the input"),
        ("--model ./iris.csv", "it is the input"),
        ("-o out.csv --model out.csv", "twice"),
        ("-o absent/out.csv", "folder does not exist"),
        ("--model .", "is a folder"),
        ("-o out.xlsx", "must end in"),
        ("--plot out.csv", "must end in"),
        ("-o out.csv --label-column species", "already has a column"),
    ],
)
def test_a_bad_output_is_refused_before_the_fit(run, monkeypatch, arguments, cause):
    monkeypatch.delattr(clustering, "_fit")
    os.link("iris.csv", "link.csv")
    status, _, err = run(f"fit iris.csv -k 3 {arguments}")
    assert status == 1 and cause in err


def test_a_warning_is_one_line_beside_clean_json(run):
    Path("same.csv").write_text("x\n1\n1\n1\n")
    status, out, err = run("fit same.csv -k 2 --json")
    assert status == 0 and '"sizes": [3, 0]' in out
    assert err.startswith("warning: Number of distinct clusters") and err.count("\n") == 1
