"""The searched settings, and the variants that test trained weights in another way."""

import json

import pytest
import torch
from helpers import TINY, build_untrained_model

from cdfsl_core import Trainer, evaluate, load_splits, preset
from cdfsl_core.evaluation.episodic import extract_set_features, score_episodes
from cdfsl_core.experiments import records, searches
from cdfsl_core.experiments.inference import INFERENCE_VARIANTS, create_inference_model
from cdfsl_core.experiments.registry import get_experiment
from cdfsl_core.experiments.translations import decode_translations, record_translations
from cdfsl_core.methods import get_method
from cdfsl_core.methods.ours import Ours
from cdfsl_core.models.heads import prototype_logits
from scripts.search_settings import SEARCHES, Search, Searcher


@pytest.mark.parametrize("name", [name for name in SEARCHES if not name.startswith("imagenet/")])
def test_a_record_has_the_setting_that_its_search_chose(name):
    search, record = searches.read_search(name), records.read_record(SEARCHES[name].experiment)
    assert len(search["validation"]) == 3
    assert record["identity"].items() >= search["changes"].items()


@pytest.mark.parametrize(
    ("short", "full", "expected"),
    [
        ([70, 70, 70.9], {}, 1e-4),  # a lead under a point
        ([70, 70, 71], {1e-4: 80, 3e-4: 81}, 3e-4),
        ([75, 70, 71], {1e-4: 80, 3e-5: 79}, 1e-4),  # it loses with the whole schedule
    ],
)
def test_a_rate_must_win_both_rounds_to_replace_the_preset_s(short, full, expected, tmp_path):
    searcher = Searcher(SEARCHES["icons/fwt"], tmp_path)
    searcher.score_short_run = dict(zip((3e-5, 1e-4, 3e-4), short, strict=True)).__getitem__
    searcher.score_full_run = full.__getitem__
    assert searcher.create_record()["changes"] == {"st_net.lr": expected}


def test_a_search_changes_only_its_own_setting(tmp_path):
    searcher = Searcher(Search("fsl", 8, (0.25, 1), "temperature", min_gain=0), tmp_path)
    searcher.score_short_run = {8: 70.1, 32: 70}.__getitem__
    searcher.score_full_run = {8: 81, 32: 80}.__getitem__
    assert searcher.create_record()["changes"] == {"prototypes.temperature": 8}


def test_a_searched_rate_applies_only_to_the_preset_and_data_of_its_search(tmp_path, monkeypatch):
    monkeypatch.setattr(searches, "SEARCH_DIRECTORY", tmp_path)
    (tmp_path / "icons").mkdir()
    (tmp_path / "icons/fwt.json").write_text(json.dumps({"changes": {"st_net.lr": 0.5}}))
    assert get_experiment("fwt.1shot").settings.st_net.lr == 0.5
    assert get_experiment("fwt", "tutorial", {"st_net.lr": 0.2}).settings.st_net.lr == 0.2
    for other in (("fwt", "laptop"), ("fwt.paper",), ("fwt.large",), ("cars/fwt",), ("st-net",)):
        assert get_experiment(*other).settings.st_net.lr < 0.01


def test_our_recipe_s_test_steps_on_its_own_backbone_are_the_recipe():
    model = build_untrained_model("ours", {"auxiliary.images": 2}).eval()
    model.on_train_end()
    data = load_splits(model.settings)
    images = model.load_images(data.validation, torch.arange(4))
    retested = create_inference_model(model, data, "test-recipe")
    torch.testing.assert_close(retested.extract_features(images), model.extract_features(images))
    plain = create_inference_model(model, data, "test-plain").extract_features(images)
    torch.testing.assert_close(plain, torch.nn.functional.normalize(model.backbone(images)))


@pytest.mark.parametrize(
    ("method", "variant"), [("dapn", "test-recipe"), *(("me-d2n", v) for v in INFERENCE_VARIANTS)]
)
def test_an_inference_variant_scores_the_same_weights_by_prototypes(method, variant):
    model = build_untrained_model(method, {"auxiliary.images": 2}).eval()
    data, checksum = load_splits(model.settings), sum(t.sum() for t in model.state_dict().values())
    retested = create_inference_model(model, data, variant)
    images = data.validation.select_classes(data.validation.classes[:5])
    result, features = evaluate(retested, images, 20), extract_set_features(retested, images)
    expected = score_episodes(features, prototype_logits, result.sampler, 20)
    assert result.per_episode.tolist() == expected.per_episode.tolist()
    assert retested.backbone is model.backbone and not retested.transductive
    assert sum(t.sum() for t in model.state_dict().values()) == checksum
    assert get_experiment(f"{method}.{variant}").settings == get_experiment(method).settings


def test_an_inference_variant_does_not_get_the_plain_run_s_record(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "EPISODE_COUNT", 4)
    settings = preset("tutorial", get_method("joint").model.family).change(TINY)
    data = load_splits(settings)
    run = Trainer(data).train("joint", settings)
    tests = [{}, {"inference": "test-plain"}, {"inference": "test-prototypes"}]
    records.write_record("joint", records.create_record(run, data, **tests[1]), tmp_path)
    matches = [records.is_recorded("joint", run.recipe, data, test, tmp_path) for test in tests]
    assert matches == [False, True, False]

    recipe_test = {"inference": "test-recipe"}
    before = records.compute_test_fingerprint(run.recipe, data, recipe_test)
    assert records.compute_test_fingerprint(run.recipe, data, recipe_test) == before
    monkeypatch.setattr(Ours, "on_train_end", lambda model: None)  # an edit to the whitening
    assert records.compute_test_fingerprint(run.recipe, data, recipe_test) != before


def test_recorded_translations_are_the_translators_outputs():
    model = build_untrained_model("cycada").eval()
    model.to_target.output.bias.data.fill_(-100)  # it paints every image black
    grid = decode_translations(record_translations(model, load_splits(model.settings)))
    assert grid.shape == (6, 10, 32, 32, 3)
    assert [bool(row.any()) for row in grid] == [True, False, False, True, True, False]
    assert (grid[3] == grid[4]).all()  # the other translator is still the identity
