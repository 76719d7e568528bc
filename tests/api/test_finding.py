"""Names and tags, and lists that are searched, filtered and sorted."""

import pytest

from kmdr_service import ServiceError
from tests.support.made_models import NARROW_LIBSVM_MODEL
from tests.support.servers import SMALL, blobs, csv, npz, ok, refusal

pytest_plugins = ["tests.support.servers"]

ODD = "Größe'; DROP TABLE jobs; -- <b> 100%_\\"


def table(rows=60):
    X, y = blobs(rows)
    return csv("a,b,y", *X.T, y)


def names(server, kind, **query):
    return [record["name"] for record in server.client.records(kind, **query)]


def test_every_way_of_creating_takes_a_name_and_tags(server, import_dir, tmp_path):
    client, naming = server.client, {"name": ODD, "tags": [" ways ", ODD, "ways", ""]}
    (import_dir / "named.csv").write_bytes(table())
    (tmp_path / "narrow.model").write_text(NARROW_LIBSVM_MODEL)
    dataset = client.upload(import_dir / "named.csv", **naming)
    job = client.wait(client.submit(dataset["id"], params=SMALL, **naming)["id"])
    records = [
        dataset,
        client.import_data("named.csv", **naming),
        ok(server.http.post("/v1/datasets", data=naming, files={"file": table()}), 201),
        job,
        client.model(job["model_id"]),
        client.wait(client.submit_prediction(job["model_id"], dataset["id"], **naming)["id"]),
        client.upload_model(tmp_path / "narrow.model", **naming),
    ]
    assert [(record["name"], record["tags"]) for record in records] == [(ODD, ["ways", ODD])] * 7
    for kind, count in (("datasets", 3), ("jobs", 2), ("models", 2)):
        assert names(server, kind, q=ODD.upper()) == names(server, kind, tag=["ways", ODD]) == [ODD] * count
        assert names(server, kind, tag="way") == names(server, kind, q="größe%drop") == []


def test_an_accent_is_found_however_it_is_spelled(server):
    ids = [server.upload(table(), filename=name)["id"] for name in ("Cre\u0300me.csv", "Cr\u00e8me.csv")]
    for word in ("cre\u0300me", "CR\u00c8ME"):
        assert [it["id"] for it in server.client.records("datasets", q=word, sort="created_at")] == ids


def test_a_change_touches_only_what_it_names(server, pet_model):
    client, dataset = server.client, server.upload(table(), name="first", tags="one")
    assert client.update("datasets", dataset["id"], name="second") == dataset | {"name": "second"}
    assert client.update("datasets", dataset["id"], tags=[]) == dataset | {"name": "second", "tags": []}
    assert client.update("datasets", dataset["id"], name=" ")["name"] is None
    lines = [{"name": "a\nb"}, {"tags": ["a\u2028b"]}]
    for body in (*lines, {"name": "a" * 256}, {"tags": ["a" * 65]}, {"tags": list("a" * 33)}, {"id": "a"}):
        assert refusal(server.http.patch(f"/v1/models/{pet_model}", json=body), 422).startswith(next(iter(body)))
    with pytest.raises(ServiceError, match="no job"):
        client.update("jobs", "job-0", name="a")


def test_a_running_job_keeps_a_new_name(server):
    dataset = server.upload(npz(*blobs(5_000, spread=9)))
    job = server.client.submit(dataset["id"], params={"n_subsamples": 60_000, "subsamples_per_task": 100})["id"]
    assert server.client.update("jobs", job, name="renamed in flight")["name"] == "renamed in flight"
    server.client.cancel(job)
    assert [it["id"] for it in server.client.records("jobs", q="in flight", state="cancelled")] == [job]


def test_jobs_and_models_follow_their_data_sets_name_and_outlive_it(server):
    client, dataset = server.client, server.upload(table(), filename="soon-gone.csv")
    job = server.train(dataset)
    assert job["dataset_name"] == client.model(job["model_id"])["dataset_name"] == "soon-gone.csv"
    client.update("datasets", dataset["id"], name="Quarterly")
    client.delete("datasets", dataset["id"])
    for kind in ("jobs", "models"):
        [found] = client.records(kind, q="quarterly", dataset_id=dataset["id"])
        assert found["dataset_name"] == "Quarterly"


def test_a_name_is_part_of_an_idempotent_request(server, pets):
    first = server.client.submit(pets["id"], params=SMALL, idempotency_key="named", name="a")
    assert server.client.submit(pets["id"], params=SMALL, idempotency_key="named", name="a")["id"] == first["id"]
    with pytest.raises(ServiceError, match="different job"):
        server.client.submit(pets["id"], params=SMALL, idempotency_key="named", name="b")


def test_a_sorted_list_is_paged_while_its_records_are_deleted(server):
    for name, rows in (("b", 30), ("A", 50), ("c", 30), ("B", 20)):
        server.upload(table(rows), name=name, tags=["sorted", "twice"])
    query = {"tag": ["sorted", "twice"], "limit": 1}
    orders = {"name": "AbBc", "-name": "cBbA", "rows": "BbcA", "-rows": "AcbB", "created_at": "bAcB", None: "BcAb"}
    assert {sort: "".join(names(server, "datasets", sort=sort, **query)) for sort in orders} == orders
    assert "sort" in refusal(server.http.get("/v1/datasets?sort=score"), 422)
    assert "`next`" in refusal(server.http.get("/v1/datasets?sort=rows&cursor=3&after=x"), 422)
    seen = ""
    for record in server.client.records("datasets", sort="rows", **query):
        server.client.delete("datasets", record["id"])
        seen += record["name"]
    assert seen == "BbcA"


def test_models_without_a_score_come_last_either_way(server):
    for name, spread in (("fair", 3), ("good", 0.5)):
        server.train(server.upload(npz(*blobs(300, spread=spread))), name=name, tags="scored")
    ok(server.http.post("/v1/models?name=none&tags=scored", content=NARROW_LIBSVM_MODEL), 201)
    assert names(server, "models", tag="scored", sort="-score", limit=1) == ["good", "fair", "none"]
    assert names(server, "models", tag="scored", sort="score", limit=1) == ["fair", "good", "none"]
    assert names(server, "models", tag="scored", task="regression") == []


def test_a_data_set_says_which_task_its_labels_suggest(server):
    X, y = blobs(300)
    for labels, task in ((y, "classification"), (18 + abs(9 * X[:, 0] + X[:, 1]).astype(int), "regression")):
        assert server.upload(npz(X, labels))["task"] == task
    assert server.upload(table(), no_label=True)["task"] == "one_class"


def test_a_refused_table_lists_its_columns(server):
    assert ok(server.http.post("/v1/datasets", content=b"a,b,y\n1,2,x\n3,4,\n"), 422)["columns"] == ["a", "b", "y"]


def test_aliases_are_found_by_their_words_and_their_models(server):
    model = ok(server.http.post("/v1/models?name=Tawny owl", content=NARROW_LIBSVM_MODEL), 201)["id"]
    for name in ("Night-1", "night-2"):
        server.client.set_alias(name, model)
    found = {q: [it["name"] for it in server.client.records("aliases", q=q)] for q in ("NIGHT-1", "owl night", "lark")}
    assert found == {"NIGHT-1": ["Night-1"], "owl night": ["Night-1", "night-2"], "lark": []}
    assert next(server.client.records("aliases", q="night-2")) == {"name": "night-2", "model_id": model}
