"""Threads, child processes, signals and limits around a fit on the CPU."""

import _thread
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info

import kmeans_accel
from kmeans_accel import KMeans
from tests.estimators.checks import WIDTHS, assert_exact, blobs, fit_bits

ROOT = Path(__file__).parents[2]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, /proc or affinity")


def outcome(d=12, n_threads=2, dtype=np.float32, weighted=False):
    """The bits of a fit and of its answers, on enough rows to be shared among threads."""
    X = blobs(400_000 // (d + 4), d, k=20, dtype=dtype)
    weights = np.random.default_rng(0).random(len(X)) if weighted else None
    model = KMeans(40, max_iter=8, random_state=0, backend="cpu", n_threads=n_threads)
    model.fit(X, sample_weight=weights)
    answers = model.predict(X).tobytes(), model.transform(X).tobytes(), model.score(X)
    return joblib.hash((fit_bits(model), answers))


def in_new_process(function, **environment):
    """Run one of this module's functions in a new interpreter."""
    code = f"import tests.estimators.test_process as module; module.{function.__name__}()"
    variables = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    done = subprocess.run([sys.executable, "-Pc", code], env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("d", WIDTHS)
@pytest.mark.parametrize(("dtype", "weighted"), [("f4", False), ("f8", False), ("f8", True)])
def test_any_thread_count_gives_the_same_bits(d, dtype, weighted):
    assert len({outcome(d, n_threads, dtype, weighted) for n_threads in (1, 2, 7)}) == 1


def fit_from_eight_threads():
    widths = (WIDTHS * 3)[:8]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(outcome, widths))
    alone = {d: outcome(d) for d in WIDTHS}
    assert together == [alone[d] for d in widths]


def fit_and_then_fit_in_a_fork():
    expected = outcome()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert pool.submit(outcome).result() == expected
    assert outcome() == expected


def fork_while_another_thread_loads_kernels():
    first_fit = threading.Thread(target=outcome)
    first_fit.start()
    time.sleep(0.1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(outcome).get(timeout=600) == outcome()
    first_fit.join()


@on_linux
def test_a_fork_during_another_threads_first_fit_can_fit():
    in_new_process(fork_while_another_thread_loads_kernels)


FIRST_IMPORT_IN_A_FORK = """
import os, numba, numpy as np
numba.njit(parallel=True)(lambda x: x.sum())(np.ones(9))
if not os.fork():
    from tests.estimators.test_process import outcome
    outcome()
    os._exit(0)
assert os.wait()[1] == 0
"""


@on_linux
def test_a_fork_of_a_program_that_uses_numba_can_be_the_first_to_fit():
    subprocess.run([sys.executable, "-c", FIRST_IMPORT_IN_A_FORK], cwd=ROOT, check=True)


def fit_in_threads_and_forks():
    fit_from_eight_threads()
    fit_and_then_fit_in_a_fork()


@on_linux
@pytest.mark.parametrize("layer", ["default", "omp", "workqueue"])
def test_python_threads_and_forks_give_the_same_bits_on_each_of_numbas_layers(layer):
    if layer == "omp":
        pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    in_new_process(fit_in_threads_and_forks, NUMBA_THREADING_LAYER=layer)


def test_one_model_predicts_from_eight_threads():
    X = blobs(20_000, 12)
    model = KMeans(30, max_iter=3, random_state=0).fit(X)
    with ThreadPoolExecutor(8) as pool:
        for labels in pool.map(model.predict, [X] * 16):
            assert_array_equal(labels, model.labels_)


def test_a_spawned_process_gives_the_same_bits():
    X, model = blobs(20_000, 12), KMeans(20, max_iter=5, random_state=0)
    expected = fit_bits(model.fit(X))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert fit_bits(pool.submit(model.fit, X).result()) == expected


def test_joblib_workers_give_the_same_results():
    X, model = blobs(20_000, 12), KMeans(20, max_iter=5, random_state=0)
    expected = fit_bits(model.fit(X))
    fitted = joblib.Parallel(n_jobs=2)(joblib.delayed(model.fit)(X) for _ in range(2))
    assert [fit_bits(each) for each in fitted] == [expected] * 2
    serial, parallel = (
        GridSearchCV(model, {"n_clusters": [2, 9]}, cv=2, n_jobs=jobs).fit(X).cv_results_
        for jobs in (1, 2)
    )
    assert_array_equal(parallel["mean_test_score"], serial["mean_test_score"])


@pytest.mark.parametrize("d", [2, 256])
@pytest.mark.parametrize("init", ["first", "k-means++"])
def test_ctrl_c_stops_a_long_fit_and_harms_no_later_one(init, d):
    X = np.random.default_rng(0).random((100_000, d), np.float32)
    before = outcome(d)
    pressed = []

    def press():
        pressed.append(time.process_time())
        _thread.interrupt_main()

    timer = threading.Timer(0.4, press)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        for _ in range(20):
            KMeans(30_000, init=init, tol=0, n_threads=2).fit(X)
    timer.join()
    # A second of both threads' processor time, so that a busy machine cannot fail the test.
    assert time.process_time() - pressed[0] < 2
    assert outcome(d) == before


def threads_started_by(work):
    before = set(Path("/proc/self/task").iterdir())
    work()
    return len(set(Path("/proc/self/task").iterdir()) - before)


def fit_tiny_and_then_larger_input():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
    X = blobs(150, 4)
    assert threads_started_by(lambda: KMeans(3, n_threads=2).fit(X).predict(X)) == 0
    assert threads_started_by(lambda: outcome(n_threads=1)) == 0
    assert threads_started_by(lambda: outcome(n_threads=2)) > 0
    after = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
    assert pools.items() <= after.items()


@on_linux
def test_threads_start_only_for_enough_work_and_other_libraries_keep_their_counts():
    in_new_process(fit_tiny_and_then_larger_input)


def fit_under_each_limit_and_then_none():
    def default_fit():
        outcome(n_threads=None)

    cores = os.sched_getaffinity(0)
    os.environ["OMP_NUM_THREADS"] = "1"
    assert threads_started_by(default_fit) == 0
    del os.environ["OMP_NUM_THREADS"]
    os.sched_setaffinity(0, [min(cores)])
    assert threads_started_by(default_fit) == 0
    os.sched_setaffinity(0, cores)
    assert threads_started_by(default_fit) > 0


def fit_under_a_quota_of_one_core():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda cores: 1)
        assert threads_started_by(lambda: outcome(n_threads=None)) == 0


@on_linux
@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
@pytest.mark.parametrize("fit", [fit_under_each_limit_and_then_none, fit_under_a_quota_of_one_core])
def test_the_default_thread_count_obeys_the_limits_on_the_process(fit):
    in_new_process(fit)


def fit_from_a_copy_of_the_package():
    assert not Path(kmeans_accel.__file__).is_relative_to(ROOT / "kmeans_accel")
    X = blobs(100, 2)
    assert_exact(KMeans(3, init="first").fit(X), X)


def test_a_fit_works_where_no_cache_can_be_written(tmp_path):
    """Files stand where the cache folders would go, since permissions do not stop root."""
    package = tmp_path / "kmeans_accel"
    shutil.copytree(ROOT / "kmeans_accel", package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(package.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    unwritable = str(package / "__pycache__" / "home")
    in_new_process(
        fit_from_a_copy_of_the_package,
        PYTHONPATH=os.pathsep.join([str(tmp_path), str(ROOT)]),
        HOME=unwritable,
        XDG_CACHE_HOME=unwritable,
        NUMBA_CACHE_DIR="",
    )
