"""The notebooks run at a small size, and their stored copies are executed and fit to publish."""

import json
import re
import sys

import pytest

from tests.support.processes import ROOT, clean_environment

FOLDER = ROOT / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
MACHINE_PATH = re.compile(r"(?<![\w</.])/[\w.-]+/[\w.-]|[A-Z]:\\\w")


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def check_outputs(notebook, sizes):
    cells = code_cells(notebook)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    texts = []
    for cell in cells:
        plots = sum("image/png" in output.get("data", {}) for output in cell["outputs"])
        assert plots == "".join(cell["source"]).count("plt.show()")
        for output in cell["outputs"]:
            assert output["output_type"] != "error" and output.get("name") != "stderr", output
            texts.append("".join(output.get("text") or output["data"]["text/plain"]))
    assert re.match(rf"Device: \S.*\nHost: +\S.*\nSize: +({sizes}) ", "".join(texts))
    assert not MACHINE_PATH.findall("\n".join(texts))


def test_the_notebooks_are_those_that_their_page_lists():
    listed = re.findall(r"\((\w+\.ipynb)\)", (FOLDER / "README.md").read_text(encoding="utf-8"))
    assert listed and sorted(listed) == [path.name for path in NOTEBOOKS]


@each_notebook
def test_it_runs(path, tmp_path):
    nbclient = pytest.importorskip("nbclient")
    import nbformat

    # A kernel of our own, since the user's "python3" may be another environment's.
    kernel = tmp_path / "kernels" / "under-test"
    kernel.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "", "language": "python"}))

    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    client = nbclient.NotebookClient(notebook, kernel_name=kernel.name)
    client.create_kernel_manager().kernel_spec_manager.kernel_dirs = [str(kernel.parent)]
    environment = clean_environment(KMDR_NOTEBOOK_SIZE="small", IPYTHONDIR=tmp_path, MPLBACKEND="")
    check_outputs(client.execute(cwd=FOLDER, env=environment), "small")


@each_notebook
def test_the_stored_copy_is_executed(path):
    check_outputs(json.loads(path.read_text(encoding="utf-8")), "medium|full")


@each_notebook
def test_its_links_resolve(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    prose = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    assert [link for link in re.findall(r"\]\(([^):#]+)[#)]", prose) if not (FOLDER / link).exists()] == []
