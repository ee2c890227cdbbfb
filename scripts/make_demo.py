"""Make the demo's scores from Fashion-MNIST.

apt-get install dataset-fashion-mnist && pip install scikit-learn
python scripts/make_demo.py /usr/share/datasets/fashion-mnist
"""

import csv
import gzip
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import jointwise as jw

DEMO = Path(__file__).parent.parent / "src" / "jointwise" / "app" / "demo"
TRAIN, DEV, TEST = 10_000, 1_000, 2_000
# Department, item and weather for each class, in the data set's order.
CLASSES = np.array(
    [
        ("tops", "t-shirt", "warm"),
        ("bottoms", "trousers", "any"),
        ("tops", "pullover", "cold"),
        ("dresses", "dress", "warm"),
        ("tops", "coat", "cold"),
        ("shoes", "sandal", "warm"),
        ("tops", "shirt", "any"),
        ("shoes", "sneaker", "any"),
        ("bags", "bag", "any"),
        ("shoes", "ankle boot", "cold"),
    ],
    object,
)


def read_split(folder: Path, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    def body(name: str, header: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((folder / f"{prefix}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )

    return body("images-idx3", 16).reshape(-1, 28 * 28) / 255, CLASSES[body("labels-idx1", 8)]


def write_table(path: Path, columns: Iterable[str], ids: list[str], rows: Iterable[Iterable[str]]) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", *columns])
        writer.writerows([name, *row] for name, row in zip(ids, rows, strict=True))


def main(folder: Path) -> None:
    schema = jw.Schema.load(DEMO / "schema.yaml")
    (images, gold), (test_images, test_gold) = read_split(folder, "train"), read_split(folder, "t10k")
    models = {
        "department": RandomForestClassifier(100, random_state=0),
        "item": LogisticRegression(C=0.1, max_iter=1000),
        "weather": make_pipeline(PCA(50, random_state=0), MLPClassifier(early_stopping=True, random_state=0)),
    }
    for column, model in enumerate(models.values()):
        own = slice(column * TRAIN, (column + 1) * TRAIN)
        model.fit(images[own], gold[own, column])
    splits = {
        "dev": ([f"train{number}" for number in range(len(images) - DEV, len(images))], images[-DEV:], gold[-DEV:]),
        "test": ([f"test{number}" for number in range(TEST)], test_images[:TEST], test_gold[:TEST]),
    }
    for split, (ids, pictures, right) in splits.items():
        write_table(DEMO / split / "gold.csv", models, ids, right)
        for name, model in models.items():
            labels = schema.labels(name)
            scores = model.predict_proba(pictures)[:, [list(model.classes_).index(label) for label in labels]]
            write_table(DEMO / split / f"{name}.csv", labels, ids, ([f"{p:.3g}" for p in row] for row in scores))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
