"""The GPU checks, benchmarks and experiments, at a tiny size on the CPU."""

import json
from dataclasses import replace

import pytest
from helpers import TINY, make_test_settings

from benchmarks import gpu
from cdfsl_core.experiments import records, runner
from cdfsl_core.experiments.registry import GPU_EXPERIMENTS, get_experiment
from scripts.check_gpu import Check, plan_checks, run_checks


def test_a_failure_or_a_timeout_does_not_hide_the_other_checks(tmp_path):
    failing = Check("failing", ["-c", "raise SystemExit('the cause')"])
    blocking = Check("hanging", ["-c", "import time; time.sleep(600)"], timeout=0.5)
    passing = Check("passing", ["-c", "import os; print(os.environ['CDFSL_DEVICE'])"])
    assert not run_checks([[failing, blocking], [passing]], tmp_path, "a card")
    summary = json.loads((tmp_path / "summary.json").read_bytes())
    outcomes = [check["outcome"] for check in summary["checks"].values()]
    assert summary["gpu"] == "a card" and outcomes == ["failed", "timed out", "passed"]
    assert "the cause" in (tmp_path / "failing.log").read_text()
    assert (tmp_path / "passing.log").read_text() == "cuda\n"


def test_the_quick_checks_time_out_within_eight_minutes():
    assert sum(max(check.timeout for check in group) for group in plan_checks(quick=True)) < 480


def test_the_gpu_benchmarks_run():
    student, dapn = make_test_settings("me-d2n"), make_test_settings("dapn")
    for measurements in (gpu.time_student_step(student, 1), gpu.time_dapn_step(dapn, 1)):
        ratio = measurements["baseline_seconds"] / measurements["accelerated_seconds"]
        assert measurements["accelerated_ratio"] == pytest.approx(ratio)
    hours = gpu.project_pipeline(student, 1)
    assert hours["accelerated_total_hours"] > hours["accelerated_me-d2n_hours"] > 0
    accuracy = gpu.compare_accuracy("dapn", dapn, episodes=50)
    assert accuracy["accelerated_accuracy"] == pytest.approx(accuracy["plain_accuracy"], abs=5)


def test_the_gpu_experiments_are_recorded_one_by_one_and_not_repeated(tmp_path, monkeypatch):
    def get_tiny_experiment(name):
        experiment = get_experiment(name)
        settings = experiment.settings.change(TINY | {"images.size": 28, "test_queries": 2})
        return replace(
            experiment, settings=settings, source="icons", target="icons", auxiliary=None
        )

    monkeypatch.setattr(runner, "get_experiment", get_tiny_experiment)
    monkeypatch.setattr(records, "EPISODE_COUNT", 2)
    runner.run_experiments(GPU_EXPERIMENTS[:2], tmp_path, accelerate=True)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("records/*/*.json")}
    runner.run_experiments(GPU_EXPERIMENTS, tmp_path, accelerate=True)
    assert len(written) == 2 and all(path.stat().st_mtime_ns == written[path] for path in written)
    protocols = set()
    for name in GPU_EXPERIMENTS:
        record = records.read_record(name, tmp_path / "records")
        if record["identity"]["method"] == "me-d2n":
            protocols.add((record["identity"]["protocol"], record["protocol"]))
    assert len(protocols) == 4
