"""Block diagrams of the methods."""

from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from cdfsl_core.plots.canvas import add_arrows, add_box
from cdfsl_core.plots.style import BLUE, GRAY, GREEN, ORANGE, PURPLE, RED, create_panels

Box = tuple[float, float, str, ColorType]  # column, row, text, colour


def draw_diagram(boxes: dict[str, Box], chains: list[str]) -> Figure:
    """Draws boxes on a grid, connected by arrows.

    Args:
        boxes: Name -> (column, row, text, colour).
        chains: Paths of arrows through the named boxes, such as "a > b > c".
    """
    column_count = max(column for column, _, _, _ in boxes.values()) + 1
    row_count = max(row for _, row, _, _ in boxes.values()) + 1
    figure, (ax,) = create_panels(1.9 * column_count, 0.8 * row_count)
    ax.set(xlim=(-0.5, column_count - 0.5), ylim=(row_count - 0.5, -0.5))
    ax.set_axis_off()
    nodes = {name: add_box(ax, *box) for name, box in boxes.items()}
    for chain in chains:
        add_arrows(ax, *(nodes[name] for name in chain.split(" > ")))
    return figure


def draw_problem_setting() -> Figure:
    """Draws the training and test data of cross-domain few-shot learning."""
    boxes: dict[str, Box] = {
        "source": (0, 0, "Source classes\nmany images each", BLUE),
        "auxiliary": (0, 1, "Auxiliary target classes\na few images each", ORANGE),
        "network": (1.3, 0.5, "Train\na network", GRAY),
        "episode": (2.5, 0.5, "Novel target classes\nK labelled images each", ORANGE),
        "prediction": (3.7, 0.5, "Classify their\nother images", GREEN),
    }
    chains = ["source > network > episode > prediction", "auxiliary > network"]
    return draw_diagram(boxes, chains)


def draw_teachers() -> Figure:
    """Draws the training stages that lead to ME-D2N's two teachers."""
    boxes: dict[str, Box] = {
        "pretrain": (0, 0.5, "Pre-train the backbone\nsource images", BLUE),
        "head": (1.25, 0.5, "Warm up the graph head\nfrozen source features", BLUE),
        "st": (2.5, 0, "St-Net\nsource episodes", BLUE),
        "tt": (2.5, 1, "Tt-Net\nauxiliary episodes", ORANGE),
        "student": (3.6, 0.5, "Student\nnotebook 03", GREEN),
    }
    chains = ["pretrain > head > st > student", "head > tt > student"]
    return draw_diagram(boxes, chains)


def draw_student() -> Figure:
    """Draws one training step of ME-D2N's student, for either domain."""
    boxes: dict[str, Box] = {
        "episode": (0, 1, "Episode from\none domain", GRAY),
        "shared": (1, 0.5, "Blocks 1 to 3", GRAY),
        "dsg": (2.15, 0, "DSG path\ngate, block 4, gate", GREEN),
        "std": (2.15, 1, "STD path\nblock 4", GRAY),
        "head": (3.3, 0.5, "Graph head and\nglobal classifier", GRAY),
        "teacher": (2.15, 2, "That domain's teacher\nfrozen", PURPLE),
        "loss": (4.3, 1.3, "Three losses\nfor each path", RED),
    }
    chains = [
        "episode > shared > dsg > head > loss",
        "shared > std > head",
        "episode > teacher > loss",
    ]
    return draw_diagram(boxes, chains)


def draw_classifier() -> Figure:
    """Draws the inference pipeline of `FewShotClassifier`."""
    boxes: dict[str, Box] = {
        "query": (0, 1.5, "Query\nimage", GRAY),
        "features": (0.85, 1.5, "Groups of features\nfrozen backbones\nand colours", GRAY),
        "names": (2, 0.5, "Cosines to the\nclass names", ORANGE),
        "prototypes": (2, 1.5, "Cosines to each\ngroup's prototypes", BLUE),
        "similarity": (2, 2.5, "Mean cosine to\na class's supports", BLUE),
        "weights": (3.15, 0, "Weights from\nheld-out supports", PURPLE),
        "sum": (3.15, 1.2, "Weighted sum\nand softmax", GRAY),
        "threshold": (3.15, 2.5, "Threshold from\nheld-out supports", PURPLE),
        "prediction": (4.15, 1.2, "Label and\nconfidence", GREEN),
        "rejection": (4.15, 2.5, "Familiar or\nrejected", GREEN),
    }
    chains = [
        "query > features > prototypes > sum > prediction",
        "features > names > sum",
        "weights > sum",
        "features > similarity > threshold > rejection",
    ]
    return draw_diagram(boxes, chains)


def draw_dapn() -> Figure:
    """Draws DAPN's modules and its four losses."""
    boxes: dict[str, Box] = {
        "images": (0, 0, "Source and\nauxiliary episodes", GRAY),
        "backbone": (1.1, 0, "ResNet-18\n$\\tilde f$", GRAY),
        "embedding": (2.2, 0, "Embedding module\n$f$", GRAY),
        "prototypes": (3.4, 0, "Prototypes\n$L_{ps}$, $L_{pd}$", BLUE),
        "ds": (1.1, 1.3, "Discriminator $\\tilde D$\n$L_{ds}$: separation", PURPLE),
        "reversal": (2.2, 1.3, "Gradient\nreversal", RED),
        "dc": (3.4, 1.3, "Discriminator $D$\n$L_{dc}$: confusion", GREEN),
    }
    chains = [
        "images > backbone > embedding > prototypes",
        "backbone > ds",
        "embedding > reversal > dc",
    ]
    return draw_diagram(boxes, chains)
