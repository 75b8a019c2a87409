"""Accuracy on the validation classes during training, and the weights that scored best."""

import logging

from torch import Tensor

from cdfsl_core.data.splits import Splits
from cdfsl_core.errors import InputError
from cdfsl_core.evaluation.episodic import create_test_sampler, evaluate
from cdfsl_core.methods import Method
from cdfsl_core.runs.checkpoints import History, find_kept_row
from cdfsl_core.runs.config import RunConfig
from cdfsl_core.runs.run import create_model
from cdfsl_core.utils.progress import tqdm
from cdfsl_core.utils.torch_state import fork_generators, seed_generators

log = logging.getLogger(__name__)


def check_validation_settings(model: Method, data: Splits) -> None:
    """Raises an InputError unless `data` allows the validation in the model's settings."""
    config = model.settings.validation
    if config.keep_best and not config.count:
        raise InputError("validation.keep_best needs validation. Set validation.count above 0.")
    if not config.count:
        return
    try:
        create_test_sampler(model, data.validation)
    except InputError as error:
        # In `cdfsl train`, --queries sets the training episodes.
        reason = str(error).replace("--queries ", "--set test_queries=")
        setting = "validation.keep_best=false" if config.keep_best else "validation.count=0"
        raise InputError(f"Cannot validate. {reason} Or train with {setting}.") from None


class Validator:
    """Adds the key "validation" to `validation.count` evenly spaced rows of a history.

    It scores a copy of the model, so training computes the same weights with and without it.
    Unless it selects the weights, an error ends only the validation, with a warning.

    Args:
        config: The run.
        data: Its splits.
        best_weights: With `validation.keep_best`, it is filled with the best copy's state dict.
    """

    def __init__(self, config: RunConfig, data: Splits, best_weights: dict[str, Tensor]) -> None:
        self.config = config
        self.data = data
        self.best_weights = best_weights
        self.has_failed = False

    def __call__(self, model: Method, history: History) -> None:
        """Validates `model` if that is due at the last row of `history`."""
        settings = self.config.settings.validation
        previous_step = history[-2]["step"] if len(history) > 1 else 0
        previous_count = previous_step * settings.count // model.schedule.steps
        count = history[-1]["step"] * settings.count // model.schedule.steps
        if count == previous_count or self.has_failed:
            return
        try:
            self.score_model(self.create_finished_copy(model), history)
        except Exception as error:  # such as a damaged image, or a fault in a user's test code
            if settings.keep_best:
                raise
            self.has_failed = True
            with tqdm.external_write_mode():  # clears the progress bar's line
                log.warning("Validation failed, and training continues without it: %r", error)

    def score_model(self, finished_model: Method, history: History) -> None:
        """Adds the scores of `finished_model` to the last row of `history`, and may keep it."""
        settings, images = self.config.settings, self.data.validation
        result = evaluate(
            finished_model,
            images,
            settings.validation.episodes,
            ways=settings.ways,
            shots=settings.shots,
            test_queries=settings.test_queries,
            protocol="blind",
        )
        scores: dict[str, float] = {
            "accuracy": round(result.accuracy, 3),
            "ci95": round(result.ci95, 3),
        }
        history[-1]["validation"] = scores
        with tqdm.external_write_mode():
            log.info("After step %d: %s %% on %s", history[-1]["step"], result, images.name)
        if not settings.validation.keep_best:
            return
        kept_row = find_kept_row(history)
        if kept_row and kept_row["validation"]["accuracy"] > scores["accuracy"]:
            return
        if kept_row:
            del kept_row["validation"]["kept"]
        scores["kept"] = True
        for name, tensor in finished_model.state_dict().items():
            self.best_weights[name] = tensor.cpu()

    def create_finished_copy(self, model: Method) -> Method:
        """Returns the model that the run would give if it ended with the weights of `model`."""
        config = self.config
        copy = create_model(config.method, config.settings, config.classes, self.data)
        copy.load_state_dict(model.state_dict())
        copy.to(model.device).eval()
        copy.teachers = model.teachers
        with fork_generators(model.device):
            seed_generators(config.settings.seed, model.device)
            copy.on_train_end()
        return copy
