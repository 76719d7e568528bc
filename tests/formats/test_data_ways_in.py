"""A file means the same through Python, the command line and REST."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest

from kmdr_service import InvalidInput, KMDRClassifier, load_model, read_dataset
from kmdr_service.cli import main
from tests.support.data_files import write

pytest_plugins = ["tests.support.servers"]

LINEAR = {"kernel": "linear", "C": 1}
RBF = {"kernel": "rbf", "gamma": 1, "C": 10}


class Local:
    def __init__(self, folder):
        self.model = folder / "model.kmdr"

    def stored(self):
        return set(self.model.parent.iterdir())


class Python(Local):
    def train(self, path, params, **options):
        data = read_dataset(path, **options)
        KMDRClassifier(random_state=1, **params).fit(data.X, data.y, columns=data.columns).save(self.model)

    def predict(self, path):
        X, model = read_dataset(path, like=self.model).X, load_model(self.model)
        return list(map(str, model.predict(X))), model.decision_function(X)


class CommandLine(Local):
    def __init__(self, folder, capsys):
        super().__init__(folder)
        self.capsys = capsys

    def run(self, *words):
        self.capsys.readouterr()
        status = main(list(map(str, words)))
        out, err = self.capsys.readouterr()
        if status:
            raise InvalidInput(err)
        return out

    def train(self, path, params, **options):
        flags = [word for name, value in (params | options).items() for word in (f"--{name}", value)]
        self.run("train", path, "-o", self.model, "--seed", 1, *flags)

    def predict(self, path):
        scores = self.run("predict", self.model, path, "--output", "scores")
        return self.run("predict", self.model, path).split(), np.loadtxt(io.StringIO(scores), delimiter=",", ndmin=1)


class Rest:
    def __init__(self, server):
        self.server, self.client = server, server.client

    def stored(self):
        kinds = ("datasets", "jobs", "models")
        records = {record["id"] for kind in kinds for record in self.client.records(kind)}
        return records | {path for name in ("datasets", "models") for path in (self.server.data_dir / name).iterdir()}

    def train(self, path, params, **options):
        try:
            dataset = self.client.upload(path, **options)
        except InvalidInput as error:
            assert 400 <= error.status < 500
            raise
        self.model = self.server.train(dataset, {"n_subsamples": 128, "subsample_size": 1024} | params)["model_id"]

    def predict(self, path):
        answer = self.client.predict(self.model, path)
        return list(map(str, answer["predictions"])), np.array(answer["scores"])


@pytest.fixture(params=["python", "command line", "rest"])
def way(request, tmp_path, capsys):
    if request.param == "rest":
        return Rest(request.getfixturevalue("server"))
    return Python(tmp_path) if request.param == "python" else CommandLine(tmp_path, capsys)


def scores(way, folder, text):
    return way.predict(write(folder, text, "test"))[1].tolist()


def test_the_index_base_is_kept_in_the_model(way, tmp_path):
    way.train(write(tmp_path, "1 0:2 1:1\n-1 0:-2 1:1\n"), LINEAR)
    assert scores(way, tmp_path, "1 1:5\n") == pytest.approx([0], abs=1e-3)


def test_narrower_and_wider_rows(way, tmp_path):
    way.train(write(tmp_path, "1 1:1 2:0\n-1 1:0 2:0\n"), RBF)
    assert scores(way, tmp_path, "1 1:1\n") == pytest.approx([1], abs=1e-3)
    with pytest.raises(InvalidInput, match="'3:1' is feature 3, and the model has only 2"):
        scores(way, tmp_path, "1 1:1 3:1\n")
    with pytest.raises(InvalidInput, match="4 columns, and the model needs 2"):
        scores(way, tmp_path, "1,0,0,1\n")


@pytest.mark.parametrize(
    "text",
    [
        "# head\n1 qid:7 1:2 # note 9:9\n-1 qid:7 2:3\n",
        "\ufeff1  1:2 \r\n\r\n-1\t2:3\r\n",
        "\ufeff2,0,1\r\n\r\n0,3,-1\r\n",
    ],
)
def test_comments_and_windows_text(way, tmp_path, text):
    way.train(write(tmp_path, text), LINEAR)
    assert scores(way, tmp_path, "2,0\n0,3\n0,0\n") == pytest.approx([1, -1, 5 / 13], abs=1e-3)


@pytest.mark.parametrize(
    ("written", "predicted"),
    [
        (["+1", "1", "1.0", "-1"], ["1", "1", "1", "-1"]),
        (["2", "2", "2", "4"], None),
        (["cat", "cat", "cat", "dog"], None),
        ([str(2**53 + 1)] * 3 + [str(2**53)], None),
        ([str(10**30 + 1)] * 3 + [str(10**30)], None),
    ],
)
def test_labels_are_predicted_as_given(way, tmp_path, written, predicted):
    path = write(tmp_path, "".join(f"{label} 1:{x}\n" for label, x in zip(written, (2, 4, 3, -2), strict=True)))
    way.train(path, LINEAR)
    assert way.predict(path)[0] == (predicted or written)


def test_columns_in_another_order(way, tmp_path):
    way.train(write(tmp_path, "a,b,y\n2,0,1\n0,3,-1\n"), LINEAR)
    assert scores(way, tmp_path, "y,b,a\n1,0,2\n-1,3,0\n") == pytest.approx([1, -1], abs=1e-3)
    assert scores(way, tmp_path, "B;A\n0;2\n3;0\n") == pytest.approx([1, -1], abs=1e-3)
    with pytest.raises(InvalidInput, match="needs the column 'b'"):
        scores(way, tmp_path, "a,y\n2,1\n")


def test_categories_are_kept_in_the_model(way, tmp_path):
    path = write(tmp_path, "id,colour,y\n1,red,1\n2,blue,-1\n")
    way.train(path, LINEAR, drop="id", categorical="colour")
    assert scores(way, tmp_path, "colour\nblue\n") == pytest.approx([-1], abs=1e-3)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("1 1:1\n-1 20000000:1\n", "line 2: '20000000:1' has an index past the limit of 16,777,216"),
        ("1 3:4 1:2\n-1 2:1\n", "line 1: '1:2'"),
        ("1 2:1 2:5\n-1 1:1\n", "line 1: '2:5'"),
        ("1 1:2\n-1 1:3 2:\n", "line 2: '2:'"),
        ("1 1:nan\n-1 1:1\n", "line 1: '1:nan'"),
        ("1 4294967297:1\n-1 1:1\n", "line 1: '4294967297:1'"),
        ("2,4 1:1\n2 1:2\n", "line 1.*multi-label"),
        ("a,b,y\n1,2,0\n3,inf,1\n#REF!,4,1\n", "(?s)line 4, column 'a'.*line 3, column 'b'.*numeric"),
        ("a,b,y\n1,2,0\n3,4,\n", "line 3, column 'y'.*skip.unlabelled"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(way, tmp_path, text, reason):
    path = write(tmp_path, text)
    before = way.stored()
    with pytest.raises(InvalidInput, match=reason):
        way.train(path, LINEAR)
    assert way.stored() == before


def test_a_group_and_an_order_are_not_asked_of_new_rows(way, tmp_path):
    text = "shop,a,y,day\nnorth,-1,0,2021-01-01\nsouth,1,1,2021-01-02\n"
    way.train(write(tmp_path, text), LINEAR, group="shop", order="day")
    assert (
        scores(way, tmp_path, "a\n2\n")
        == scores(way, tmp_path, "day,a,shop\n,2,east\n")
        == pytest.approx([2], abs=1e-3)
    )


def test_what_training_stores_is_seen(way, tmp_path):
    path = write(tmp_path, "1 1:1\n-1 1:-1\n")
    before = way.stored()
    way.train(path, LINEAR)
    assert way.model in way.stored() - before


def test_one_table_in_every_format_trains_to_one_model(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3)).round(6)
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(y=np.where(X[:, 0] * X[:, 1] > 0, 1, -1))
    sparse = "".join(f"{y:+} 1:{a!r} 2:{b!r} 3:{c!r}\n" for a, b, c, y in frame.itertuples(index=False))
    savers = {
        "clean.csv": lambda path: frame.to_csv(path, index=False),
        "european.csv": lambda path: frame.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
        "bare.tsv.xz": lambda path: frame.to_csv(path, sep="\t", header=False, index=False),
        "numpy.txt": lambda path: np.savetxt(path, frame),
        "sparse.gz": lambda path: path.write_bytes(gzip.compress(sparse.encode())),
        "frame.parquet": frame.to_parquet,
        "arrays.npz": lambda path: np.savez(path, X=X, y=frame["y"]),
        "array.npy": lambda path: np.save(path, frame),
        "book.xlsx": lambda path: frame.to_excel(path, startrow=2),
    }
    pytest.importorskip("openpyxl")
    models = {}
    for name, save in savers.items():
        save(tmp_path / name)
        data = read_dataset(tmp_path / name)
        model = KMDRClassifier(n_subsamples=4, subsample_size=100, random_state=1).fit(data.X, data.y)
        models[name] = (model.support_vectors_.tolist(), model.dual_coef_.tolist(), model.classes_.tolist())
    assert [name for name in models if models[name] != models["clean.csv"]] == []
