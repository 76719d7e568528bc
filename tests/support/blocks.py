"""Small blocks, so that a few hundred rows are solved in rounds, as a few hundred thousand are."""

from kmdr_service.backends import get_backend


def shrink_blocks(monkeypatch, device, limit, **shape):
    """A QP of more than `limit` variables takes rounds, with shrinking. `shape` replaces fields of `Costs`."""
    backend = get_backend(device)
    costs = backend.costs
    monkeypatch.setattr(backend, "block_limit", limit)
    monkeypatch.setattr(backend, "costs", lambda rows: costs(rows)._replace(value=1e-7, **shape))
