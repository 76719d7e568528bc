"""Bytes are flipped, zeroed and cut in every kind of stored file. An answer is then right, or names the file."""

import shutil
import sqlite3
from contextlib import closing, contextmanager

import numpy as np
import pytest

from kmdr_service.cli import main
from kmdr_service.data.array_file import ArrayFile, write_array
from kmdr_service.errors import Damaged, InvalidInput
from kmdr_service.formats.chunk_store import StoredDataset
from kmdr_service.formats.models.files import read_model, save_model
from kmdr_service.service import check as check_module
from kmdr_service.service import store as store_module
from kmdr_service.service.check import check_directory, repair_records
from kmdr_service.service.store import Store
from tests.support.in_process import cluster_of, ended, served
from tests.support.made_models import TASKS, made_model
from tests.support.made_tables import as_csv, graded_customers
from tests.support.processes import ROOT, wait_until
from tests.support.servers import ok, refusal

PARAMS = {"n_subsamples": 2, "subsample_size": 64, "scaling": "numeric", "random_state": 0}
WAYS = ["flip", "zero", "cut", "empty", "remove"]


@contextmanager
def damaged(path, way, generator):
    whole = path.read_bytes()
    at = int(generator.choice(np.flatnonzero(np.frombuffer(whole, np.uint8))))
    rest = {
        "flip": bytes([whole[at] ^ 1 << generator.integers(8)]) + whole[at + 1 :],
        "zero": bytes(len(whole[at : at + 4096])) + whole[at + 4096 :],
    }
    path.unlink()
    if way != "remove":
        path.write_bytes(b"" if way == "empty" else whole[:at] + rest.get(way, b""))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        path.write_bytes(whole)


@pytest.fixture(scope="module")
def cluster():
    with cluster_of(1) as it:
        yield it


@pytest.fixture(scope="module")
def original(tmp_path_factory, cluster):
    """A stopped server's directory, and the ids of two sets of a data set, a model and a scoring job."""
    folder, items = tmp_path_factory.mktemp("original"), []
    with served(folder, cluster) as http:
        for seed in range(2):
            frame = graded_customers(200, seed).assign(w=np.arange(200) % 5, family=np.arange(200) // 2)
            query = {"label": "grade", "weight": "w", "group": "family", "order": "visit"}
            content = as_csv(frame.assign(visit=np.arange(200)))
            data = ok(http.post("/v1/datasets", params=query, content=content), 201)["id"]
            model = run(http, dataset_id=data, params=PARAMS)["model_id"]
            ok(http.put(f"/v1/aliases/name{seed}", json={"model_id": model}))
            items.append((data, model, run(http, kind="predict", dataset_id=data, model_id=model)["id"]))
    return folder, items


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "data")


def run(http, **request):
    answer = http.post("/v1/jobs", json=request)
    return ended(http, answer.json()) if answer.is_success else {"error": refusal(answer, 409)}


def answers(http, data, model, job):
    """What each route that reads a file gives: bytes, or the text of an error."""

    def content(answer):
        return answer.content if answer.is_success else refusal(answer, 409)

    scoring = run(http, kind="predict", dataset_id=data, model_id=model)
    return [
        content(http.get(f"/v1/datasets/{data}/sample")),
        content(http.get(f"/v1/models/{model}/file")),
        content(http.post(f"/v1/models/{model}/evaluate", json={"dataset_id": data})),
        content(http.get(f"/v1/jobs/{job}/result")),
        scoring["error"] or content(http.get(f"/v1/jobs/{scoring['id']}/result")),
    ]


def trained(http, data):
    job = run(http, dataset_id=data, params=PARAMS)
    return job["error"] or [job["report"]["out_of_bag"], job["report"]["support_vectors"]]


def test_a_damaged_file_costs_only_its_item(original, folder, cluster):
    (victim, other), generator = original[1], np.random.default_rng(0)
    files = [*sorted((folder / "datasets" / victim[0]).iterdir()), *folder.glob(f"models/{victim[1]}*")]
    files += folder.glob(f"results/{victim[2]}*")
    assert len(files) == 11
    with served(folder, cluster) as http:
        right, others = [*answers(http, *victim), trained(http, victim[0])], answers(http, *other)
        assert not any(isinstance(answer, str) for answer in right + others)
        for number, path in enumerate(files):
            name = f"{path.parent.name}/{path.name}"
            with damaged(path, WAYS[number % 3], generator):
                found = [*answers(http, *victim), trained(http, victim[0])]
                assert found != right
                for answer, expected in zip(found, right, strict=True):
                    assert answer == expected or (isinstance(answer, str) and f"{name} is damaged" in answer)
        for path in files:
            path.write_bytes(b"")
        assert answers(http, *other) == others
        assert http.delete("/v1/aliases/name0").is_success
        for kind, item in zip(("datasets", "models", "jobs"), victim, strict=True):
            assert http.delete(f"/v1/{kind}/{item}").is_success
    assert not check_directory(folder).faults


def test_check_names_each_damaged_file(original, folder, capsys):
    (folder / "checkpoints/job-1").mkdir()
    write_array(folder / "checkpoints/job-1/beta-0.v2.npy", np.arange(300.0))
    assert main(["check", str(folder)]) == 0 and "7 sound, 0 damaged" in capsys.readouterr().err
    generator = np.random.default_rng(1)
    for path in sorted(path for path in folder.glob("*/**/*") if path.is_file() and original[1][1][0] not in str(path)):
        for way in WAYS[: 4 if "checkpoints" in path.parts else 5]:
            with damaged(path, way, generator):
                [fault] = check_directory(folder).faults
                assert f"{path.parent.name}/{path.name} is damaged" in fault
    with damaged(path, "cut", generator):
        assert main(["check", str(folder)]) == 1 and path.name in capsys.readouterr().out
    assert main(["check", str(folder / "models")]) == 1 and "not a data directory" in capsys.readouterr().err


def test_a_job_whose_data_set_is_damaged_does_not_stop_the_start(original, folder, cluster):
    data = original[1][0][0]
    with cluster_of(0) as idle, served(folder, idle) as http:
        job = ok(http.post("/v1/jobs", json={"dataset_id": data}), 202)
    with damaged(folder / "datasets" / data / "dataset.json", "cut", np.random.default_rng(0)):  # noqa: SIM117
        with served(folder, cluster) as http:
            assert f"{data}/dataset.json is damaged" in ended(http, job)["error"]


def test_nor_does_one_whose_data_set_cannot_be_read(original, folder, cluster):
    data = original[1][0][0]
    with cluster_of(0) as idle, served(folder, idle) as http:
        job = ok(http.post("/v1/jobs", json={"dataset_id": data}), 202)
    (folder / "datasets" / data / "dataset.json").unlink()
    (folder / "datasets" / data / "dataset.json").mkdir()  # an OSError, as from a bad sector
    with served(folder, cluster) as http:
        assert f"{data}/dataset.json" in ended(http, job)["error"]


def test_what_a_server_removes_during_a_check_is_not_damaged(original, folder, cluster, monkeypatch):
    verify, data = check_module._verify, original[1][0][0]

    def verify_after_deletions(path, record):
        http.delete(f"/v1/datasets/{data}")
        shutil.rmtree(folder / "checkpoints/job-1", ignore_errors=True)
        return verify(path, record)

    monkeypatch.setattr(check_module, "_verify", verify_after_deletions)
    with served(folder, cluster) as http:
        (folder / "checkpoints/job-1").mkdir()
        write_array(folder / "checkpoints/job-1/beta-0.v2.npy", np.arange(3.0))
        found = check_directory(folder)
    assert (found.faults, found.sound) == ([], 5)


def test_tables_that_other_tools_add_are_no_damage(original, folder):
    with closing(sqlite3.connect(folder / "records.sqlite")) as database:
        database.executescript("ANALYZE; CREATE TABLE replication (position INTEGER)")
    assert not check_directory(folder).faults
    with closing(Store(folder)) as store:
        assert store.datasets.get(original[1][0][0]).rows == 200


def test_a_newer_releases_records_are_not_repaired(folder):
    with closing(sqlite3.connect(folder / "records.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    before = (folder / "records.sqlite").read_bytes()
    with pytest.raises(InvalidInput, match="newer release"):
        repair_records(folder)
    assert (folder / "records.sqlite").read_bytes() == before


def test_check_names_records_that_cannot_be_opened(folder):
    (folder / "records.sqlite-wal").mkdir()
    [fault] = check_directory(folder).faults
    assert "records.sqlite cannot be read" in fault


def test_damaged_records_are_right_or_named_and_can_be_repaired(original, folder):
    def records(store):
        for data, model, _ in original[1]:
            for table, item in ((store.datasets, data), (store.models, model)):
                try:
                    yield table.get(item)
                except Damaged as error:
                    yield str(error)

    with closing(Store(folder)) as store:
        right = list(records(store))
    generator, outcomes = np.random.default_rng(2), set()
    for way in WAYS + WAYS[:3] * 8:
        with damaged(folder / "records.sqlite", way, generator):
            try:
                with closing(Store(folder)) as store:
                    found = list(records(store))
            except InvalidInput as error:
                found = [str(error)] * len(right)
            for record, expected in zip(found, right, strict=True):
                assert record == expected or "records.sqlite" in record
            outcomes.add(sum(isinstance(record, str) for record in found))
            assert found == right or check_directory(folder).faults
            repair_records(folder)
            assert not check_directory(folder).faults
            with closing(Store(folder)) as store:
                assert [(it.id, it.columns) for it in records(store)] == [(it.id, it.columns) for it in right]
    assert {1, len(right)} <= outcomes


def test_a_damaged_record_can_be_deleted_and_the_others_are_listed(original, folder, cluster):
    victim, other = original[1]
    with closing(sqlite3.connect(folder / "records.sqlite")) as database, database:
        for kind, item in zip(("datasets", "models", "jobs"), victim, strict=True):
            database.execute(f"UPDATE {kind} SET record = replace(record, '\"20', '\"19') WHERE id = ?", [item])
        database.execute("UPDATE aliases SET model_id = 'model-0' WHERE name = 'name0'")
    assert len(check_directory(folder).faults) == 4
    with served(folder, cluster) as http:
        assert "records.sqlite" in refusal(http.get("/v1/models/name0"), 409)
        for kind, item, kept in zip(("datasets", "models", "jobs"), victim, other, strict=True):
            assert "records.sqlite" in refusal(http.get(f"/v1/{kind}/{item}"), 409)
            assert kept in [record["id"] for record in ok(http.get(f"/v1/{kind}"))["items"]]
            assert http.delete(f"/v1/{kind}/{item}").is_success
        with pytest.raises(InvalidInput, match="another server"):
            repair_records(folder)


def test_a_released_directory_is_sound_until_a_file_is_cut(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/0.1.0/data-directory", tmp_path / "data")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    found = check_directory(folder)
    assert not found.faults and sum("no checksum" in note for note in found.notes) == found.sound == 6
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    generator = np.random.default_rng(3)
    for path in sorted(folder.glob("*/*/*")):
        with damaged(path, "cut", generator):
            assert [path.name in fault for fault in check_directory(folder).faults] == [True]
    aliases = repair_records(folder)[3]
    assert aliases == "aliases: 1 kept" and not check_directory(folder).faults


def test_no_flipped_bit_in_a_model_file_is_believed(tmp_path):
    path, generator = tmp_path / "five.kmdr", np.random.default_rng(4)
    save_model(made_model(**TASKS["five classes"], vectors_a_class=1), path)
    whole, right = path.read_bytes(), vars(read_model(path))
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << generator.integers(8)]) + whole[at + 1 :])
        try:
            np.testing.assert_equal(vars(read_model(path)), right)
        except InvalidInput as error:
            assert path.name in str(error)


@pytest.mark.parametrize("width", [1, 3, 64, 200])
def test_only_the_rows_that_are_read_are_verified(tmp_path, width):
    path, generator = tmp_path / "0.X.npy", np.random.default_rng(width)
    X = generator.normal(size=(400, width))
    write_array(path, X)
    np.testing.assert_array_equal(np.load(path), X)
    whole = path.read_bytes()
    for at in generator.integers(200 * width * 8, X.nbytes, 20):
        content, row = bytearray(whole), at // (width * 8)
        content[whole.index(X[0].tobytes()) + at] ^= 1
        path.write_bytes(content)
        np.testing.assert_array_equal(ArrayFile(path)[np.array([90, 3])], X[[90, 3]])
        for rows in (np.array([row, 3]), slice(row, row + 1)):
            with pytest.raises(Damaged, match=path.name):
                ArrayFile(path)[rows]


def test_groups_and_times_are_verified(original, folder):
    data = folder / "datasets" / original[1][0][0]
    for part, read in (("groups", StoredDataset.groups), ("times", StoredDataset.order)):
        assert len(read(StoredDataset(data))) == 200
        with damaged(data / f"0.{part}.npy", "flip", np.random.default_rng(5)), pytest.raises(Damaged, match=part):
            read(StoredDataset(data))


def test_records_soon_leave_the_log_whose_damage_sqlite_would_not_report(original, folder, monkeypatch):
    monkeypatch.setattr(store_module, "_SETTLE_SECONDS", 0.01)
    with closing(Store(folder)) as store:
        store.datasets.delete(original[1][0][0])
        wait_until(lambda: not (folder / "records.sqlite-wal").stat().st_size)
        with closing(sqlite3.connect(shutil.copy(folder / "records.sqlite", folder / "alone"))) as alone:
            assert alone.execute("SELECT id FROM datasets").fetchall() == [(original[1][1][0],)]
