import gzip
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmdr_service.client import ServiceError
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.formats import chunk_store
from kmdr_service.service.datasets import Datasets
from kmdr_service.service.errors import Conflict
from kmdr_service.service.preview import preview_rows
from kmdr_service.service.records import DatasetRecord
from kmdr_service.service.settings import Settings
from kmdr_service.service.store import Store
from tests.support.processes import wait_until
from tests.support.servers import blobs, npz, ok, refusal

pytest_plugins = ["tests.support.servers"]

TABLE = b"id,size,colour,kind,w\n1,0.5,red,a,1\n2,1.5,blue,b,2\n3,-2,red,a,1\n4,4,green,a,1\n"
OPTIONS = {"label": "kind", "drop": ["id"], "categorical": ["colour"], "weight": "w"}
UNDERSTOOD = {
    "state": "ready",
    "filename": "t.csv",
    "rows": 4,
    "features": 4,
    "columns": ["size", "colour"],
    "label": "kind",
    "classes": ["a", "b"],
    "class_counts": [3, 1],
    "low": [-2, 0, 0, 0],
    "high": [4, 1, 1, 1],
}


def stored(server):
    folders = [path for name in ("datasets", "incoming") for path in (server.data_dir / name).iterdir()]
    return sorted(folders), [record["id"] for record in server.client.records("datasets")]


@pytest.mark.parametrize("way", ["body", "form", "client", "import"])
def test_every_way_in_shows_what_was_understood(server, import_dir, way):
    (import_dir / "t.csv").write_bytes(TABLE)
    record = {
        "body": lambda: server.upload(TABLE, filename="t.csv", **OPTIONS),
        "form": lambda: ok(server.http.post("/v1/datasets", files={"file": ("t.csv", TABLE)}, data=OPTIONS), 201),
        "client": lambda: server.client.upload(import_dir / "t.csv", **OPTIONS),
        "import": lambda: server.client.import_data("t.csv", **OPTIONS),
    }[way]()
    assert {name: record[name] for name in UNDERSTOOD} == UNDERSTOOD
    assert sorted(record["feature_names"]) == ["colour=blue", "colour=green", "colour=red", "size"]
    assert server.client.dataset(record["id"]) == record
    assert server.client.sample(record["id"]) == {
        "columns": ["size", "colour"],
        "rows": [[0.5, "red"], [1.5, "blue"], [-2, "red"], [4, "green"]],
        "labels": ["a", "b", "a", "a"],
    }


def test_a_large_form_arrives_whole(server):
    X, y = blobs(250_000)
    record = ok(server.http.post("/v1/datasets", files={"file": ("a.npz", npz(X, y))}), 201)
    assert (record["rows"], record["high"]) == (len(X), X.max(axis=0).tolist())


def test_a_row_number_column_is_pointed_out(server):
    record = server.upload(b"row,x,y\n" + b"".join(b"%d,%d,%d\n" % (i, i * i % 7, i % 2) for i in range(1, 60)))
    assert any("'row' looks like a row number" in warning for warning in record["warnings"])


def test_a_sample_keeps_rows_with_their_labels_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_store, "CHUNK_BYTES", 500 * 16)
    rows = np.arange(20_000)
    dataset = chunk_store.write_dataset(tmp_path / "set", [Chunk(rows[:, None].astype(float), rows)], Columns())
    assert dataset.n_chunks == 40
    sample = preview_rows(dataset, 1_000)
    assert [row[0] for row in sample.rows] == sample.labels == sorted(set(sample.labels))
    assert len(sample.labels) == 1_000 and sample.labels[0] < 500 and sample.labels[-1] >= 19_500
    assert {label % 2 for label in sample.labels} == {0, 1}


@pytest.mark.parametrize(
    ("content", "query", "status", "words"),
    [
        (b"", {}, 422, ["empty"]),
        (b"1 1:2\n-1 1:3 2:\n", {}, 422, ["line 2"]),
        (b"1 1:nan\n-1 1:1\n", {}, 422, ["line 1"]),
        (b"1 4294967297:1\n-1 1:1\n", {}, 422, ["line 1", "limit"]),
        (b"2,4 1:1\n1 1:2\n", {}, 422, ["multi-label"]),
        (b"a,b,y\n1,2,0\n3,?,1\n5,6,1\n", {"strict": True}, 422, ["line 3", "strict"]),
        (TABLE, {"label": "nothing"}, 422, ["nothing"]),
        (TABLE, {"lable": "kind"}, 422, ["lable", "no such"]),
        (TABLE, {"filename": "n" * 300}, 413, ["255"]),
        (gzip.compress(b"1 1:1\n" * 4_000_000, mtime=0), {"filename": "a.gz"}, 413, ["limit"]),
        (b"1 1:1\n" * 1_500_000, {}, 413, ["KMDR_MAX_UPLOAD_BYTES"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refused_upload_names_the_cause_and_stores_nothing(server, content, query, status, words):
    before = stored(server)
    response = server.http.post("/v1/datasets", params=query, content=content)
    detail = refusal(response, status)
    assert all(word.lower() in detail.lower() for word in words), detail
    assert str(server.data_dir) not in detail
    assert stored(server) == before


def test_an_upload_of_undeclared_length_stops_at_the_limit(server):
    before = stored(server)
    response = server.http.post("/v1/datasets", content=(b"1 1:1\n" * 100_000 for _ in range(20)))
    assert "8,388,608" in refusal(response, 413)
    assert stored(server) == before


def test_broken_forms_are_refused(server):
    post = server.http.post
    assert "more than one" in refusal(post("/v1/datasets", files=[("a", ("a", TABLE)), ("b", ("b", TABLE))]), 422)
    assert "no complete file" in refusal(post("/v1/datasets", files={"label": (None, "kind")}), 422)
    assert "cannot be read" in refusal(post("/v1/datasets", headers={"Content-Type": "multipart/form-data"}), 422)


def test_a_file_name_is_only_text(server):
    name = "../../<img src=x onerror=alert(1)>'; DROP TABLE jobs--.csv"
    record = server.upload(b"x,y\n1,0\n2,1\n", filename=name)
    assert server.client.dataset(record["id"])["filename"] == name
    assert not list(server.data_dir.parent.rglob("*onerror*"))


def test_a_parquet_folder_is_imported_in_the_background(server, import_dir):
    (import_dir / "parts").mkdir()
    for part in range(3):
        X, y = blobs(200, seed=part)
        pq.write_table(pa.table({"a": X[:, 0], "b": X[:, 1], "y": y}), import_dir / "parts" / f"{part}.parquet")
    response = server.http.post("/v1/datasets", json={"path": str(import_dir / "parts")})
    assert ok(response, 201)["state"] == "importing"
    wait_until(lambda: ok(server.http.get(response.headers["location"]))["state"] != "importing")
    record = ok(server.http.get(response.headers["location"]))
    assert (record["state"], record["rows"], record["feature_names"]) == ("ready", 600, ["a", "b"])
    assert server.train(record)["report"]["rows"] == 600


def test_a_failed_import_keeps_its_reason(server, import_dir):
    (import_dir / "bad.txt").write_text("1 1:2\n-1 1:nan\n")
    with pytest.raises(ServiceError, match="line 2"):
        server.client.import_data("bad.txt")
    record = next(server.client.records("datasets"))
    assert record["state"] == "failed"
    assert "line 2" in refusal(server.http.post("/v1/jobs", json={"dataset_id": record["id"]}), 409)
    server.client.delete("datasets", record["id"])


def test_an_interrupted_import_resumes_and_a_deleted_one_stops(tmp_path):
    (tmp_path / "t.csv").write_bytes(TABLE)
    with closing(Store(tmp_path / "data")) as store:
        for name in ("deleted", "kept"):
            store.datasets.put(DatasetRecord(id=name, state="importing", path="t.csv", options=OPTIONS))
        with closing(Datasets(store, Settings(import_dir=tmp_path))) as datasets:
            with datasets._lock:  # no import can finish meanwhile
                datasets.start()
                datasets.delete("deleted")
                with pytest.raises(Conflict, match="still being imported"), datasets.using("kept"):
                    pass
            wait_until(lambda: datasets.get("kept").state != "importing")
        [record], _ = store.datasets.page(10, None)
    assert (record.id, record.state, record.class_counts) == ("kept", "ready", [3, 1])
    assert [path.name for path in (tmp_path / "data").glob("*/*")] == ["kept"]


def test_imports_stay_inside_their_directory(server, import_dir, tmp_path):
    outside = tmp_path / "outside.csv"
    outside.write_bytes(TABLE)
    (import_dir / "link.csv").symlink_to(outside)
    (import_dir / "linked").mkdir()
    (import_dir / "linked" / "0.parquet").symlink_to(outside)
    for path in (outside, tmp_path / "absent.csv", f"../{tmp_path.name}/outside.csv", "link.csv", "linked"):
        assert "outside" in refusal(server.http.post("/v1/datasets", json={"path": str(path)}), 403)
    for path in ("absent.csv", "a\0b", "n" * 5_000):
        assert "no file" in refusal(server.http.post("/v1/datasets", json={"path": path}), 422)


def test_pages_neither_skip_nor_repeat_while_records_come_and_go(server):
    for _ in range(5):
        server.upload(b"1 1:1\n-1 1:2\n")
    everything = [record["id"] for record in server.client.records("datasets")]
    page = ok(server.http.get("/v1/datasets", params={"limit": 2}))
    seen = [record["id"] for record in page["items"]]
    server.upload(b"1 1:1\n-1 1:2\n")
    server.client.delete("datasets", seen[-1])
    while page["next"]:
        page = ok(server.http.get(page["next"]))
        assert 1 <= len(page["items"]) <= 2
        seen += [record["id"] for record in page["items"]]
    assert seen == everything
    assert not (server.data_dir / "datasets" / everything[1]).exists()
    assert everything[1] in refusal(server.http.get(f"/v1/datasets/{everything[1]}"), 404)
