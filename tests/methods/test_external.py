"""Methods in a user's own file, and the papers' losses in a user's own loop."""

import json
import sys
from importlib import invalidate_caches, reload

import pytest
import torch
from helpers import build_untrained_model, load_batch, write_icon_directories

from cdfsl_core import Trainer, load_run, load_splits, preset
from cdfsl_core.data.batches import collate_episode
from cdfsl_core.errors import InputError
from cdfsl_core.methods import METHODS, registry
from cdfsl_core.training import loop

SOURCE_CODE = """
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from cdfsl_core.data.episodes import MinibatchSampler
from cdfsl_core.methods import Method
from cdfsl_core.settings import ScheduleConfig


@dataclass(frozen=True)
class MyConfig(ScheduleConfig):
    steps: int = 4
    smoothing: float = 0.1
    betas: tuple[float, float] = (1.0, 1.0)


class MyMethod(Method):
    prerequisites = ("resnet10",)
    training_splits = ("auxiliary",)
    config_class = MyConfig

    def __init__(self, context):
        super().__init__(context)
        self.classifier = torch.nn.Linear(256, self.class_counts["auxiliary"])

    def sample_batch(self, rng):
        images = MinibatchSampler(self.data.auxiliary, 8).sample_images(rng)
        return {"images": images, "scale": torch.tensor(rng.beta(*self.config.betas)).float()}

    def compute_loss(self, batch, progress):
        logits = batch["scale"] * self.classifier(self.backbone(batch["images"].items))
        labels = batch["images"].labels
        return {"loss": F.cross_entropy(logits, labels, label_smoothing=self.config.smoothing)}
"""
TRAIN = ["train", "my_module:MyMethod", "--set", "my_method.smoothing=0.2", "--out"]


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Writes my_module.py in the working directory. The result simulates a new process."""

    def forget_module():
        sys.modules.pop("my_module", None)
        registry.EXTERNAL_METHODS.clear()
        invalidate_caches()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "my_module.py").write_text(SOURCE_CODE)
    yield forget_module
    forget_module()


def test_a_method_in_the_user_s_file_trains_resumes_and_evaluates(restart, cdfsl, monkeypatch):
    def interrupt_at_step_3(model, losses, location, checkpoint):
        if location.endswith("step 3"):
            raise KeyboardInterrupt

    assert cdfsl(*TRAIN, "a/run") == ""
    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop, "check_finite", interrupt_at_step_3)
        assert cdfsl(*TRAIN, "b/run") == 130
    assert len(load_run("b/run", unfinished=True).history) == 2
    restart()
    assert cdfsl(*TRAIN, "b/run") == ""
    uninterrupted, resumed = load_run("a/run"), load_run("b/run")
    torch.testing.assert_close(
        uninterrupted.model.state_dict(), resumed.model.state_dict(), rtol=0, atol=0
    )
    assert resumed.model.config.smoothing == 0.2

    restart()
    command = ["evaluate", "b/run", "--episodes=20", "--json"]
    assert "--method my_module:MyMethod" in cdfsl(*command) and "my_module" not in sys.modules
    assert json.loads(cdfsl(*command, "--method=my_module:MyMethod"))["accuracy"] > 50


def test_predict_accepts_a_run_of_an_external_method(restart, cdfsl, tmp_path):
    cdfsl(*TRAIN, "run")
    restart()
    write_icon_directories(tmp_path)
    command = ["predict", "--model=./run", "--support=support", "queries"]
    assert "--method my_module:MyMethod" in cdfsl(*command)
    assert len(cdfsl(*command, "--method=my_module:MyMethod").splitlines()) == 1 + 4 * 8


def test_other_settings_and_edited_code_are_refused_but_a_rename_is_not(restart, cdfsl, tmp_path):
    cdfsl(*TRAIN, "run")
    assert "smoothing: 0.2 there, 0.3 here" in cdfsl(*TRAIN, "run", "--set=my_method.smoothing=0.3")
    restart()
    (tmp_path / "my_module.py").write_text(SOURCE_CODE.replace("logits", "scores"))
    assert cdfsl(*TRAIN, "run") == ""
    restart()
    (tmp_path / "my_module.py").write_text(SOURCE_CODE.replace("(logits,", "(2 * logits,"))
    assert "the code of my_module:MyMethod has changed" in cdfsl(*TRAIN, "run")


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ('("auxiliary",)', '("source",)', "Add it to its training_splits"),
        ('("resnet10",)', '("resnet18",)', 'Set family = "dapn"'),
        (
            "    config_class",
            '    config_keys = ("shot",)\n    config_class',
            "Did you mean 'shots'?",
        ),
        ('{"loss":', '{"ratio": 0.5, "loss":', '"ratio" as a scalar tensor'),
    ],
)
def test_a_mistake_in_a_method_is_named_and_can_be_corrected(
    original, replacement, message, restart, cdfsl, tmp_path
):
    (tmp_path / "my_module.py").write_text(SOURCE_CODE.replace(original, replacement))
    assert message in cdfsl(*TRAIN, "run")
    restart()
    (tmp_path / "my_module.py").write_text(SOURCE_CODE)
    assert cdfsl(*TRAIN, "run") == ""


def test_tied_weights_masks_and_values_in_a_constructor_work(restart, cdfsl, tmp_path):
    additions = """
        self.encoder = self.backbone
        self.mask = torch.nn.Buffer(torch.tensor([0, -torch.inf]))
        self.rates = [rate.item() for rate in torch.linspace(0, 1, 2)]
"""
    call = "super().__init__(context)"
    (tmp_path / "my_module.py").write_text(SOURCE_CODE.replace(call, call + additions))
    assert cdfsl(*TRAIN, "run") == ""
    assert not load_run("run").recipe.code[-1].startswith("unknown")


def test_a_reloaded_edit_counts_even_where_the_probe_does_not_reach(restart, cdfsl, tmp_path):
    edited = SOURCE_CODE.replace("(logits,", "(logits * (1 + (0.1 < progress < 0.3)),")
    (tmp_path / "my_module.py").write_text(edited)
    cdfsl(*TRAIN, "run")
    (tmp_path / "my_module.py").write_text(edited.replace("0.3", "0.45"))
    reload(sys.modules["my_module"])
    assert "the code of my_module:MyMethod has changed" in cdfsl(*TRAIN, "run")


def test_a_run_opens_after_a_setting_is_removed(restart, cdfsl, tmp_path):
    cdfsl(*TRAIN, "run")
    restart()
    (tmp_path / "my_module.py").write_text(SOURCE_CODE.replace("    smoothing: float = 0.1\n", ""))
    assert load_run("run", method="my_module:MyMethod").history[-1]["step"] == 4


def test_opening_or_searching_runs_imports_nothing(restart, cdfsl, tmp_path):
    cdfsl(*TRAIN, "runs/mine")
    restart()
    with pytest.raises(InputError, match="imports no code"):
        load_run("runs/mine")
    settings = preset("tutorial", "me-d2n").change({"head.steps": 1})
    Trainer(load_splits(settings)).train("graph-head", settings, "runs/other")
    assert "my_module" not in sys.modules


def test_an_installed_entry_point_names_a_method(restart, cdfsl, tmp_path):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    entry_points = "[cdfsl.methods]\nmine = my_module:MyMethod\n"
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(entry_points)
    sys.path.append(str(tmp_path))
    assert cdfsl("train", "mine", "--out", "run") == ""
    restart()
    assert "MyMethod on icons" in cdfsl("evaluate", "run", "--episodes=5")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("my_modul:MyMethod", "Cannot import my_modul:MyMethod"),
        ("my_module:MyMetod", "Did you mean 'MyMethod'?"),
        ("my_module:MyConfig", "is not a subclass"),
        ("my_module:Method", "has no schedule"),
        ("my_module:MyMethod --set my_method.smothing=1", "Did you mean 'my_method.smoothing'?"),
        ("my_module:MyMethod --set my_method.smoothing=high", "my_method.smoothing=high is wrong"),
    ],
)
def test_invalid_method_names_get_clear_errors(arguments, message, restart, cdfsl):
    assert message in cdfsl("train", *arguments.split(), "--out", "run")


@pytest.mark.parametrize("method", METHODS)
def test_no_attribute_appears_after_construction_and_there_is_one_base_class(method):
    model = build_untrained_model(method)
    names = {name: set(vars(module)) for name, module in model.named_modules()}
    loop.fit(model)
    assert {name: set(vars(module)) for name, module in model.named_modules()} == names
    assert all(len(cls.__bases__) == 1 for cls in type(model).__mro__[:-1])


@pytest.mark.parametrize("method", ["me-d2n", "dapn"])
def test_a_collated_episode_gives_the_sampled_episode_s_loss(method):
    model = build_untrained_model(method).eval()
    sampled = load_batch(model)
    collated = {}
    for name, episode in sampled.items():
        samples = list(zip(episode.items, episode.global_labels, strict=True))
        collated[name] = collate_episode(samples, episode.shots)
        assert torch.equal(collated[name].classes, episode.classes)
        assert not torch.equal(collated[name].labels, collated[name].labels.sort().values)
    key = "cls" if method == "me-d2n" else "loss"  # the graph head depends on the queries' order
    torch.testing.assert_close(model(collated)[key], model(sampled)[key], rtol=1e-4, atol=0)


def test_collating_unequal_classes_is_refused():
    with pytest.raises(InputError, match=r"These classes have \[2, 3\]"):
        collate_episode([(torch.zeros(1), label) for label in (0, 0, 1, 1, 1)], shots=1)
