"""The controls of the comparison: searched settings, and equal steps at test time."""

from cdfsl_core.experiments.registry import RETESTED_METHODS, get_name_at_shots
from cdfsl_core.experiments.results import Results
from cdfsl_core.experiments.searches import list_searches, read_search
from cdfsl_core.methods import get_method
from cdfsl_core.reports.charts import Panels, Rows
from cdfsl_core.reports.tables import RECIPE_METHODS, Table, tabulate_margins

HIGH_RATE_PAIRS = [
    ("protonet.high-lr", "protonet"),
    ("dapn.high-lr", "dapn"),
    ("dapn", "protonet.high-lr"),
]


def get_test_name(method: str, shots: int, with_recipe_steps: bool) -> str:
    """Returns the experiment that tests `method` at 1 or 5 `shots`, with or without those steps."""
    suffix = ".test-1shot" if shots == 1 else ""
    is_recipe = method in RECIPE_METHODS.values()
    if is_recipe and not with_recipe_steps:
        return f"{method}.test-plain{suffix}"
    if not is_recipe and with_recipe_steps:
        return f"{method}.test-recipe{suffix}"
    return get_name_at_shots(shots, method)


def create_test_rows(with_recipe_steps: bool) -> Rows:
    """Returns the 5-shot experiments of the retested methods and of our recipe, tested alike."""
    methods = {get_method(method).title: method for method in RETESTED_METHODS}
    methods |= {"Our recipe, ResNet-10": "ours", "Our recipe, ResNet-18": "ours-18"}
    return {title: get_test_name(method, 5, with_recipe_steps) for title, method in methods.items()}


TEST_PANELS: Panels = {
    "One view, no whitening": create_test_rows(with_recipe_steps=False),
    "Eight views, block 3, whitening": create_test_rows(with_recipe_steps=True),
}


def tabulate_equal_tests(results: Results) -> Table:
    """Returns our recipe's margins in `results` over the best retested method, tested alike.

    There is a row for each backbone, at 5 shots and at 1, without and with our recipe's test steps.
    """
    pairs = []
    for shots in (5, 1):
        for with_recipe_steps in (False, True):
            for paper, recipe in RECIPE_METHODS.items():
                baselines = [
                    get_test_name(method, shots, with_recipe_steps)
                    for method in RETESTED_METHODS
                    if get_method(method).model.family == paper
                ]
                name = get_test_name(recipe, shots, with_recipe_steps)
                pairs.append((name, results.select_best(baselines)))
    return tabulate_margins(results, pairs)


def tabulate_searches(group: str, setting: str = "lr") -> Table:
    """Returns a row for each value of `setting` in each search of `group`, with its accuracies."""
    table = []
    for method in list_searches(group):
        search = read_search(f"{group}/{method}")
        chosen_value = search["changes"][f"{get_method(method).model.schedule_key}.{setting}"]
        for value, accuracy in search["validation"].items():
            row = {
                "target": search["target"],
                "method": method,
                setting: value,
                "short_run": accuracy,
                "full_run": search.get("full_validation", {}).get(value),
                "chosen": "yes" if float(value) == chosen_value else "",
            }
            table.append(row)
    return table
