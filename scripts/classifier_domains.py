"""The images on which `measure_classifier.py` scores the classifier."""

from dataclasses import dataclass
from pathlib import Path

from scipy.io import loadmat
from timm.data import ImageNetInfo

from cdfsl_core.data.directories import find_class_files

ClassFiles = list[tuple[str, list[str]]]  # each class's name and sorted files
MAX_CLASSES = 30
AUXILIARY_CLASSES = 60
AUXILIARY_IMAGES_PER_CLASS = 5


@dataclass(frozen=True)
class Domain:
    """A data set.

    Attributes:
        directory: Its path below the data directory.
        image_count: The number of images of each class that episodes sample from.
        is_split_by_index: Whether only every fourth class is novel, as in docs/data.md.
        has_auxiliary: Whether it is also measured with auxiliary images.
    """

    directory: str
    image_count: int = 15
    is_split_by_index: bool = False
    has_auxiliary: bool = False


DOMAINS = {
    "cars": Domain("cars", is_split_by_index=True, has_auxiliary=True),
    "cub": Domain("cub2010/images", is_split_by_index=True, has_auxiliary=True),
    "sketches": Domain("tu-berlin", is_split_by_index=True, has_auxiliary=True),
    "flowers": Domain("flowers102", is_split_by_index=True),
    "mini-imagenet": Domain("mini-imagenet/test"),
    "steel": Domain("far-domains/steel-defects", 40),
    "textures": Domain("far-domains/textures", 30),
    "brain-mri": Domain("far-domains/brain-mri", 40),
    "pacs": Domain("far-domains/pacs", 40),
}


def list_all_classes(name: str, directory: Path) -> ClassFiles:
    """Returns every class of the domain `name`, which is in `directory`."""
    if name == "cars":
        rows = loadmat(directory / "devkit/cars_train_annos.mat", squeeze_me=True)["annotations"]
        class_names = loadmat(directory / "devkit/cars_meta.mat", squeeze_me=True)["class_names"]
        files = [str(directory / "cars_train" / filename) for filename in rows["fname"]]
        pairs = sorted(zip(files, rows["class"], strict=True))
        return [
            (class_name, [file for file, label in pairs if label == index])
            for index, class_name in enumerate(class_names, start=1)
        ]
    if name == "pacs":  # each class alternates between the four styles
        styles = [find_class_files(style) for style in sorted(directory.iterdir())]
        return [
            (
                key,
                [
                    file
                    for row in zip(*(style[key] for style in styles), strict=True)
                    for file in row
                ],
            )
            for key in styles[0]
        ]
    classes = list(find_class_files(directory).items())
    if name == "mini-imagenet":  # its directories are WordNet ids
        describe = ImageNetInfo().label_name_to_description
        return [(describe(wordnet_id).split(",")[0], files) for wordnet_id, files in classes]
    return classes


def list_classes(name: str, data_directory: Path) -> tuple[ClassFiles, ClassFiles]:
    """Returns the scored and the auxiliary classes of the domain `name` in `data_directory`."""
    domain = DOMAINS[name]
    classes = list_all_classes(name, data_directory / domain.directory)
    novel = classes[3::4] if domain.is_split_by_index else classes
    auxiliary = classes[0::2] if domain.has_auxiliary else []
    return (
        [(key, files[: domain.image_count]) for key, files in novel[:MAX_CLASSES]],
        [(key, files[:AUXILIARY_IMAGES_PER_CLASS]) for key, files in auxiliary[:AUXILIARY_CLASSES]],
    )
