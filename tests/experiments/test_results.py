"""Accuracies, margins and verdicts."""

import json
import math

import numpy as np
import pytest

from cdfsl_core.errors import InputError
from cdfsl_core.experiments import claims
from cdfsl_core.experiments.records import compute_paired_difference, read_record
from cdfsl_core.experiments.results import Results, compute_seed_interval

EPISODE_EFFECTS = np.tile([-10.0, 10.0], 200)  # the same for every method, so pairing cancels them


def make_record(accuracy):
    score = {"per_episode": (accuracy + EPISODE_EFFECTS).tolist()}
    return {"title": "synthetic", "novel": score, "source": score}


def make_results(**accuracies):
    """Synthetic records, including three seeds of "a" with a standard deviation of 1."""
    accuracies = {"a": 49, "a.seed1": 50, "a.seed2": 51} | accuracies
    return Results({name: make_record(accuracy) for name, accuracy in accuracies.items()})


def load_results(*names):
    return Results({name: read_record(name) for name in names})


def test_difference_between_two_records_is_paired():
    first = {"novel": {"per_episode": [50, 92, 70, 82]}}
    second = {"novel": {"per_episode": [50, 90, 70, 80]}}
    assert compute_paired_difference(first, second) == pytest.approx((1, 1.96 * 1 / 2))


def test_seeds_are_averaged_and_widen_the_interval_of_a_margin():
    results = make_results(b=53)
    expected = {"title": "synthetic", "accuracy": 50, "ci95": 1.96 * 10 / 20, "seeds": 3}
    assert results.compute_score("a") == pytest.approx(expected)
    assert results.compute_margin("b", "a") == pytest.approx((3, 1.96 * (1 + 1 / 3) ** 0.5))


def test_two_paths_of_one_student_are_paired_within_each_seed():
    results = make_results()
    for record, difference in zip(results.get_seed_records("a"), (1.9, 2.0, 2.1), strict=True):
        per_episode = np.subtract(record["novel"]["per_episode"], difference).tolist()
        record["gates"] = {"novel": {"no gate": {"per_episode": per_episode}}}
    assert results.compute_margin("a", "a:STD") == pytest.approx(
        (2, 4.303 * 0.1 / 3**0.5), abs=1e-3
    )


@pytest.mark.parametrize(
    ("name", "split", "message"),
    [
        ("me-d2m", "novel", "Unknown experiment 'me-d2m'. Did you mean 'me-d2n'"),
        ("zzz", "novel", "Unknown experiment 'zzz'. figures/experiments.csv"),
        ("fsl", "novel", "'fsl' has no record. Run it with: cdfsl experiments"),
        ("me-d2n:std", "novel", "Unknown path 'std'"),
        ("dapn:STD", "novel", "'dapn' has no scores for single paths"),
        ("me-d2n", "test", "Unknown split 'test'"),
    ],
)
def test_a_name_without_a_score_raises_input_error(name, split, message):
    results = load_results("me-d2n", "dapn")
    for compute in (
        results.get_episode_accuracies,
        results.compute_accuracy,
        results.compute_score,
    ):
        with pytest.raises(InputError, match=message):
            compute(name, split)
    with pytest.raises(InputError, match=message):
        results.compute_margin("me-d2n", name, split)
    with pytest.raises(InputError, match=message):
        results.select_best(["me-d2n", name], split)


def test_load_prefers_the_given_directory_and_rejects_a_missing_one(tmp_path):
    (tmp_path / "me.json").write_text(json.dumps(make_record(12)))
    results = Results.load(tmp_path)
    assert results.compute_accuracy("me") == 12
    assert results.records["fsl"] == read_record("fsl")
    with pytest.raises(InputError, match="no directory .*missing"):
        Results.load(tmp_path / "missing")


def test_one_seed_gives_no_interval():
    results = load_results("me-d2n", "m-base")
    with pytest.raises(InputError, match="at least 2 seeds"):
        compute_seed_interval(np.array([3.0]))
    with pytest.raises(InputError, match="at least 2 seeds"):
        results.compute_margin("me-d2n:STD", "me-d2n:DSG")
    with pytest.raises(InputError, match="no experiment has 3 seeds"):
        results.compute_margin("me-d2n", "m-base")


def test_one_seed_gives_margins_but_no_verdicts_in_the_scorecard():
    results = load_results("me-d2n", "m-base")
    rows = {(row["claim"], row["shots"]): row for row in claims.build_scorecard(results)}
    assert {row["verdict"] for row in rows.values()} == {"not measured", "no interval"}
    assert {row["ci95"] for row in rows.values()} == {None}
    expected = results.compute_accuracy("me-d2n") - results.compute_accuracy("m-base")
    assert rows["ME-D2N beats M-base", 5]["our_margin"] == pytest.approx(expected)
    assert rows["The STD path beats the DSG path", 5]["verdict"] == "no interval"
    assert rows["The target gets most of block 4", 5]["verdict"] == "no interval"


def test_no_records_give_no_verdicts():
    assert {row["verdict"] for row in claims.build_scorecard(Results({}))} == {"not measured"}


@pytest.mark.parametrize(("margin", "ci95"), [(5, math.nan), (math.nan, 1), (5, math.inf)])
@pytest.mark.parametrize("non_inferiority", [False, True])
def test_a_verdict_requires_finite_values(margin, ci95, non_inferiority):
    with pytest.raises(InputError, match="finite"):
        claims.get_verdict(margin, ci95, non_inferiority)


def test_weights_that_are_tested_in_two_ways_count_once_in_the_seed_variance():
    retested = {"a.test-plain": 40, "a.test-plain.seed1": 45, "a.test-plain.seed2": 50}
    assert make_results(**retested).seed_std["novel"] == pytest.approx(1)


def test_records_without_source_scores_have_only_novel_statistics():
    results = make_results(b=53)
    for record in results.records.values():
        del record["source"]
    assert results.seed_std == pytest.approx({"novel": 1})
    assert results.compute_margin("b", "a")[0] == pytest.approx(3)
    with pytest.raises(InputError, match="source has no test classes"):
        results.compute_accuracy("a", "source")
    claim = claims.Claim("me-d2n", "b beats a", "b", "a", split="source")
    assert claim.evaluate(results).verdict == "not measured"


@pytest.mark.parametrize(
    ("accuracy", "non_inferiority", "expected"),
    [
        (56, False, "holds"),
        (54, False, "no difference"),
        (54, True, "holds"),
        (49, True, "reversed"),
    ],
)
def test_a_claim_is_evaluated_against_the_best_baseline(accuracy, non_inferiority, expected):
    claim = claims.Claim("dapn", "b beats both", "b", "a c", non_inferiority=non_inferiority)
    row = claim.evaluate(make_results(b=accuracy, c=52))
    assert (row.verdict, row.compared) == (expected, "b - c")


def test_a_claim_distinguishes_an_unrecorded_experiment_from_an_unknown_one():
    results = make_results()
    assert claims.Claim("dapn", "", "a", "fsl").evaluate(results).verdict == "not measured"
    with pytest.raises(InputError, match="Unknown experiment 'fls'"):
        claims.Claim("dapn", "", "a", "fsl fls").evaluate(results)


def test_published_margins_match_the_text_of_the_paper():
    margins = {claim.text: claim.compute_published_margin() for claim in claims.list_claims()}
    assert margins["On the source, ME-D2N beats St-Net"] == pytest.approx(2.94, abs=0.011)
    assert margins["Two teachers help"] == pytest.approx(3.95, abs=0.011)
