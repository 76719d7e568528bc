"""Every version of the records' schema opens whole, and a list reads only the records that it shows."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from kmdr_service.service import listing
from kmdr_service.service.check import check_directory, repair_records
from kmdr_service.service.records import DatasetRecord
from kmdr_service.service.store import Store
from tests.support.in_process import cluster_of, served
from tests.support.processes import ROOT
from tests.support.servers import ok

TABLES = ("datasets", "jobs", "models")


@pytest.fixture(scope="module")
def cluster():
    with cluster_of(0) as it:
        yield it


def copy_of(version, tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / f"records-v{version}", tmp_path / "data")


@pytest.mark.parametrize("is_repaired", [False, True])
@pytest.mark.parametrize("version", [2, 3])
def test_stored_records_open_whole_and_can_be_found(version, is_repaired, cluster, tmp_path):
    folder = copy_of(version, tmp_path)
    with closing(sqlite3.connect(folder / "records.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (version,)
        stored = {it: [json.loads(text) for (text,) in database.execute(f"SELECT record FROM {it}")] for it in TABLES}
    if is_repaired:
        repair_records(folder)
    with served(folder, cluster) as http:
        for table, records in stored.items():
            found = ok(http.get(f"/v1/{table}?q=pets.CSV&sort=created_at"))["items"]
            assert len(found) == len(records) > 0
            for now, before in zip(found, records, strict=True):
                assert {key: now[key] for key in before if key != "params"}.items() <= before.items()
                assert now.get("params", {}).items() >= before.get("params", {}).items()
        assert ok(http.get("/v1/datasets?task=classification"))["items"]
        assert ok(http.get("/v1/models/live"))["id"] == stored["models"][1]["id"]
        if version >= 3:
            assert len(ok(http.get("/v1/models?q=WÜRFEL&tag=kept"))["items"]) == 1
            assert ok(http.post("/v1/aliases/live/rollback"))["model_id"] == stored["models"][0]["id"]
    assert not check_directory(folder).faults


def test_the_upgrade_leaves_a_damaged_record_damaged(tmp_path):
    folder = copy_of(2, tmp_path)
    with closing(sqlite3.connect(folder / "records.sqlite")) as database, database:
        database.execute("UPDATE models SET record = replace(record, 'rbf', 'rbg') WHERE number = 1")
    with closing(Store(folder)) as store:
        assert len(store.models.page(10, None, listing.Query(sort="name"))[0]) == 1
    assert len(check_directory(folder).faults) == 1


def test_a_search_of_many_records_reads_only_its_index(tmp_path):
    with closing(Store(tmp_path)) as store:
        with store.transaction():
            for number in range(10_000):
                store.datasets.put(DatasetRecord(id=f"data-{number}", state="ready", name=f"N{number}", rows=number))
        query = listing.Query("n99", sort="-rows")
        records, end = store.datasets.page(2, None, query)
        assert [it.rows for it in records + store.datasets.page(1, end, query)[0]] == [9999, 9998, 9997]
        for table, sorts in listing.SORTS.items():
            for sort in sorts:
                query = listing.Query("a b", ["c"], "data-1", "ready", "regression", sort)
                statement, values = query.as_sql(table, 50, listing.Position(1, "1"))
                assert "COVERING INDEX" in store.execute(f"EXPLAIN QUERY PLAN {statement}", *values)[0][-1]
