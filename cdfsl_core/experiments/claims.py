"""The claims in the papers' results and ablations, and a verdict on each from our records."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cdfsl_core.errors import InputError
from cdfsl_core.experiments.registry import get_name_at_shots
from cdfsl_core.experiments.results import Results, TooFewSeedsError, compute_seed_interval
from cdfsl_core.methods import get_method
from cdfsl_core.published import compute_published_average

PAPER_TITLES = {"me-d2n": "ME-D2N", "dapn": "DAPN"}
FEW_SHOT_METHODS = "matchingnet-18 relationnet-18 ppa sgm protonet metaoptnet baseline++"
ADAPTATION_METHODS = "adda cycada afn cdan m-adda"
COMBINED_METHODS = "cdan+protonet cdan+metaoptnet"
MERGED_DATA_METHODS = "m-fwt m-lrp m-ata m-wave-san meta-fdmixup"
TABLE_4_TITLES = {  # experiment -> its row in ME-D2N's Table 4
    "me-d2n.gates1": "1 gated block",
    "me-d2n": "2 gated blocks",
    "me-d2n.gates3": "3 gated blocks",
    "me-d2n.gates4": "4 gated blocks",
    "me-d2n:STD": "STD path",
    "me-d2n:DSG": "DSG path",
}


class ScorecardRow(NamedTuple):
    """One row of scorecard.csv. Margins are in percentage points.

    Besides the results of `get_verdict`, `verdict` is "not measured" if a record is missing, and
    "no interval" if there are too few seeds for `ci95`.
    """

    paper: str
    claim: str
    shots: int
    published_margin: float | None
    our_margin: float | None = None
    ci95: float | None = None
    seeds: int | None = None
    verdict: str = "not measured"
    compared: str = ""


def get_verdict(margin: float, ci95: float, non_inferiority: bool = False) -> str:
    """Tests the claim that a margin is positive.

    Args:
        margin: The measured difference.
        ci95: The half-width of its 95% interval.
        non_inferiority: Whether the claim is only that the margin is not negative.

    Returns:
        "holds", "no difference" or "reversed".

    Raises:
        InputError: `margin` or `ci95` is NaN or infinite.
    """
    if not (math.isfinite(margin) and math.isfinite(ci95)):
        raise InputError(f"A verdict needs a finite margin and ci95, not {margin} ± {ci95}.")
    if margin < -ci95:
        return "reversed"
    if margin > ci95 or non_inferiority:
        return "holds"
    return "no difference"


@dataclass(frozen=True)
class Claim:
    """A paper's claim that `first` is more accurate than `second`.

    Attributes:
        paper: A key of `PAPER_TITLES`.
        text: The claim as the scorecard states it.
        first: Space-separated experiment names, of which the most accurate is compared.
        second: The same for the other side.
        table: The paper's table with these accuracies, or None if it only plots them.
        shots: 1 or 5.
        split: "novel" or "source".
        non_inferiority: Whether the paper only claims "as good as".
    """

    paper: str
    text: str
    first: str
    second: str
    table: int | None = None
    shots: int = 5
    split: str = "novel"
    non_inferiority: bool = False

    def compute_published_margin(self) -> float | None:
        """Returns the paper's margin, averaged over its data sets, or None without a `table`."""
        table = self.table
        if table is None:
            return None

        def compute_average(name: str) -> float:
            title = TABLE_4_TITLES[name] if table == 4 else get_method(name).title
            return compute_published_average(self.paper, table, title, self.shots)

        first = max(map(compute_average, self.first.split()))
        second = max(map(compute_average, self.second.split()))
        return first - second

    def evaluate(self, results: Results) -> ScorecardRow:
        """Returns the claim's scorecard row from `results`.

        Raises:
            InputError: The claim names an unknown experiment.
        """
        paper_title = PAPER_TITLES[self.paper]
        row = ScorecardRow(paper_title, self.text, self.shots, self.compute_published_margin())
        first_names = [get_name_at_shots(self.shots, name) for name in self.first.split()]
        second_names = [get_name_at_shots(self.shots, name) for name in self.second.split()]
        is_recorded = [results.has_score(name, self.split) for name in first_names + second_names]
        if not all(is_recorded):
            return row

        first = results.select_best(first_names, self.split)
        second = results.select_best(second_names, self.split)
        row = row._replace(seeds=results.count_seeds(first, second), compared=f"{first} - {second}")
        try:
            margin, ci95 = results.compute_margin(first, second, self.split)
        except TooFewSeedsError:
            margin = results.compute_accuracy(first, self.split) - results.compute_accuracy(
                second, self.split
            )
            return row._replace(our_margin=margin, verdict="no interval")
        verdict = get_verdict(margin, ci95, self.non_inferiority)
        return row._replace(our_margin=margin, ci95=ci95, verdict=verdict)


# The text, first and second of the claims that share a table.
ME_D2N_TARGET_CLAIMS = [
    ("ME-D2N beats the plain few-shot methods", "me-d2n", "matchingnet relationnet st-net"),
    ("ME-D2N beats its target teacher", "me-d2n", "tt-net"),
    ("ME-D2N beats M-base", "me-d2n", "m-base"),
    ("ME-D2N beats M-FWT", "me-d2n", "m-fwt"),
    ("ME-D2N beats M-LRP", "me-d2n", "m-lrp"),
    ("ME-D2N beats M-ATA", "me-d2n", "m-ata"),
    ("ME-D2N beats M-waveSAN", "me-d2n", "m-wave-san"),
    ("ME-D2N beats Meta-FDMixup", "me-d2n", "meta-fdmixup"),
    ("M-base beats the source-only competitors", "m-base", "fwt lrp ata wave-san"),
    ("Auxiliary images help FWT", "m-fwt", "fwt"),
    ("Auxiliary images help LRP", "m-lrp", "lrp"),
    ("Auxiliary images help ATA", "m-ata", "ata"),
    ("Auxiliary images help wave-SAN", "m-wave-san", "wave-san"),
    ("M-waveSAN is the best competitor", "m-wave-san", "m-fwt m-lrp m-ata meta-fdmixup"),
]
ME_D2N_SOURCE_CLAIMS = [
    ("On the source, ME-D2N beats St-Net", "me-d2n", "st-net"),
    ("On the source, ME-D2N beats M-base", "me-d2n", "m-base"),
    ("On the source, ME-D2N beats its competitors", "me-d2n", MERGED_DATA_METHODS),
    ("On the source, merging the data harms", "st-net", "m-base"),
    ("On the source, Tt-Net is behind M-base", "m-base", "tt-net"),
]
DAPN_TARGET_CLAIMS = [
    ("DAPN beats the few-shot methods", "dapn", FEW_SHOT_METHODS),
    ("DAPN beats the adaptation methods", "dapn", ADAPTATION_METHODS),
    ("DAPN beats their combinations", "dapn", COMBINED_METHODS),
]


def list_claims() -> list[Claim]:
    """Returns both papers' claims about accuracy, in the scorecard's order."""
    claims = []
    for shots in (5, 1):
        claims += [Claim("me-d2n", *claim, table=1, shots=shots) for claim in ME_D2N_TARGET_CLAIMS]
    claims += [Claim("me-d2n", *claim, table=2, split="source") for claim in ME_D2N_SOURCE_CLAIMS]
    claims += [
        Claim("me-d2n", "Two teachers help", "me", "m-base", table=3),
        Claim("me-d2n", "The gates help", "me-d2n", "me", table=3),
        Claim("me-d2n", "Two gated blocks beat one", "me-d2n", "me-d2n.gates1", table=4),
        Claim("me-d2n", "Two gated blocks beat three", "me-d2n", "me-d2n.gates3", table=4),
        Claim("me-d2n", "Two gated blocks beat four", "me-d2n", "me-d2n.gates4", table=4),
        Claim("me-d2n", "The STD path beats the DSG path", "me-d2n:STD", "me-d2n:DSG", table=4),
        Claim("me-d2n", "Both paths beat STD alone", "me-d2n", "me-d2n:STD", table=4),
    ]
    for table, shots in ((2, 5), (1, 1)):
        claims += [Claim("dapn", *claim, table, shots) for claim in DAPN_TARGET_CLAIMS]
        text = "Adaptation is as good as few-shot learning"
        sides = (ADAPTATION_METHODS, FEW_SHOT_METHODS)
        claims.append(Claim("dapn", text, *sides, table, shots, non_inferiority=True))
    claims += [
        Claim("dapn", "DAA alone beats FSL alone", "dapn.daa", "fsl"),
        Claim("dapn", "FSL and DAA beat either alone", "dapn.no-arw", "dapn.daa fsl"),
        Claim("dapn", "Adaptive re-weighting helps", "dapn", "dapn.no-arw"),
        Claim("dapn", "Domain confusion helps", "fsl-dc", "dapn.no-daa"),
        Claim("dapn", "Domain discrimination helps", "dapn", "fsl-dc"),
    ]
    return claims


def evaluate_filter_claim(results: Results) -> ScorecardRow:
    """Returns the row, from `results`, for the claim that the target gets most filters of block 4.

    The margin is the target's percentage of the filters minus 50. The paper reports about 60%.
    """
    row = ScorecardRow("ME-D2N", "The target gets most of block 4", shots=5, published_margin=10.0)
    if not results.has_score("me-d2n"):
        return row
    records = results.get_seed_records("me-d2n")
    counts = np.array([record["filters"]["block 4"] for record in records])  # (seeds, 2)
    margins = 100 * counts[:, 1] / counts.sum(1) - 50
    margin = float(margins.mean())
    row = row._replace(our_margin=margin, seeds=len(records), compared="its share - 50%")
    try:
        ci95 = compute_seed_interval(margins)
    except TooFewSeedsError:
        return row._replace(verdict="no interval")
    return row._replace(ci95=ci95, verdict=get_verdict(margin, ci95))


def build_scorecard(results: Results) -> list[dict[str, Any]]:
    """Returns every claim's `ScorecardRow` from `results` as a dict, with ME-D2N's first."""
    rows = [claim.evaluate(results) for claim in list_claims()]
    rows.append(evaluate_filter_claim(results))
    rows.sort(key=lambda row: row.paper != "ME-D2N")
    return [row._asdict() for row in rows]
