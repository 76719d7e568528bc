"""An upload whose sender hangs up after the last byte, and before the answer."""

import asyncio

from tests.support.in_process import cluster_of, served
from tests.support.made_models import NARROW_LIBSVM_MODEL
from tests.support.servers import ok


async def send_and_hang_up(app, path, body):
    messages, answers = [{"type": "http.disconnect"}, {"type": "http.request", "body": body}], asyncio.Queue()

    async def receive():
        return messages.pop()

    await app(
        {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": []}, receive, answers.put
    )
    return answers.get_nowait()["status"]


def test_nothing_is_kept(tmp_path):
    with cluster_of(0) as cluster, served(tmp_path, cluster) as http:
        for kind, body in (("datasets", "a,y\n1,0\n2,1\n"), ("models", NARROW_LIBSVM_MODEL)):
            assert asyncio.run(send_and_hang_up(http.app, f"/v1/{kind}", body.encode())) == 400
            assert ok(http.get(f"/v1/{kind}"))["items"] == list(tmp_path.glob("*/*")) == []
