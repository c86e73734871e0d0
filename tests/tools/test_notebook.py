import json

import nbformat
import pytest
from nbformat import v4

from graphcoder.errors import ActionError
from graphcoder.tools.edit import EDIT, NOTEBOOK_EDIT, REPLACE_LINES, WRITE
from graphcoder.tools.read import READ
from tests.support.file_tools import Caller
from tests.support.repositories import fill


def saved_by_jupyter():
    picture = {"image/png": "QUJD" * 500, "text/plain": "<Figure>"}
    outputs = [
        v4.new_output("stream", text="héllo\n"),
        v4.new_output("display_data", data=picture),
        v4.new_output("error", ename="E", evalue="", traceback=["\x1b[31mE\x1b[0m: bad"]),
    ]
    cells = [
        v4.new_markdown_cell("# Títle", id="one"),
        v4.new_code_cell("a = 1\nb = 2\nc = 3", id="two", metadata={"tags": ["keep"]}),
        v4.new_code_cell("show()", id="three", outputs=outputs, execution_count=7),
    ]
    return nbformat.writes(v4.new_notebook(cells=cells, metadata={"scale": 1.5})) + "\n"


@pytest.fixture
def use(project):
    return Caller(project)


@pytest.fixture
def path(use):
    return use.having_read("n.ipynb", saved_by_jupyter())


def edit(use, **arguments):
    return use(NOTEBOOK_EDIT, notebook_path="n.ipynb", **arguments)


def cells_of(path):
    """Also checks that Jupyter would save the very same bytes."""
    nbformat.validate(json.loads(path.read_text()))
    notebook = nbformat.read(path, 4)
    assert nbformat.writes(notebook) + "\n" == path.read_text()
    return notebook.cells


def test_read_shows_cells_and_outputs(use, path):
    assert [line.partition("\t")[2] for line in use.lines(READ, file_path="n.ipynb")] == [
        *("[markdown cell, id one]", "# Títle"),
        *("[code cell, id two]", "a = 1", "b = 2", "c = 3"),
        *("[code cell, id three]", "show()"),
        *("[output]", "héllo", "<Figure>", "[image/png, not shown]", "E: bad"),
    ]
    with pytest.raises(ActionError, match="line numbers"):
        use(REPLACE_LINES, file_path="n.ipynb", start_line=4, end_line=4, content="a = 5")


def test_changing_a_line_and_inserting_a_cell_cause_no_churn(use, path):
    before = cells_of(path)
    edit(use, cell_id="two", new_source="a = 1\nb = 20\nc = 3")
    assert path.read_text() == saved_by_jupyter().replace("b = 2", "b = 20")

    diff = edit(use, cell_id="two", new_source="x\ny", edit_mode="insert").diff
    after = cells_of(path)
    assert "\n-" not in diff
    assert (after[0], after[2].source, after[3]) == (before[0], "x\ny", before[2])
    assert after[2].id in diff


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text), indent=2).encode(),
        lambda text: json.dumps(json.loads(text), indent="\t", ensure_ascii=False).encode(),
        lambda text: json.dumps(json.loads(text)).encode(),
    ],
)
def test_another_editors_style_is_kept(use, save):
    path = use.having_read("n.ipynb", save(saved_by_jupyter()))
    edit(use, cell_id="one", new_source="# Títles")
    assert path.read_bytes() == save(saved_by_jupyter().replace("Títle", "Títles"))


def test_outputs_go_with_the_old_source_and_types_can_change(use, path):
    assert "already" in edit(use, cell_id="three", new_source="show()").content
    edit(use, cell_id="three", new_source="")
    edit(use, cell_id="cell-0", new_source="1", cell_type="code")
    edit(use, cell_id="two", new_source="Words", cell_type="markdown")
    one, two, three = cells_of(path)
    assert (one.cell_type, two.cell_type, two.metadata.tags) == ("code", "markdown", ["keep"])
    assert (three.source, three.outputs, three.execution_count) == ("", [], None)


def test_deleting_every_cell_and_starting_again(use, path):
    for name, left in (("two", ["one", "three"]), ("one", ["three"]), ("three", [])):
        edit(use, cell_id=name, edit_mode="delete")
        assert [cell.id for cell in cells_of(path)] == left
    edit(use, new_source="last", edit_mode="insert", cell_type="raw")
    edit(use, new_source="first", edit_mode="insert")
    assert [cell.source for cell in cells_of(path)] == ["first", "last"]


def test_a_notebook_from_before_ids_gains_none(use):
    old = json.loads(saved_by_jupyter()) | {"nbformat_minor": 4}
    for cell in old["cells"]:
        del cell["id"]
    path = use.having_read("n.ipynb", json.dumps(old, indent=1, ensure_ascii=False) + "\n")
    assert "id cell-1]" in use(READ, file_path="n.ipynb").content
    edit(use, cell_id="cell-1", new_source="new", edit_mode="insert")
    assert cells_of(path)[2].source == "new"
    assert '"id"' not in path.read_text()


def test_calls_that_cannot_work_change_nothing(use, path, project):
    with pytest.raises(ActionError, match="The ids: one, two, three"):
        edit(use, cell_id="four", new_source="x")
    with pytest.raises(ActionError, match="Give new_source"):
        edit(use, cell_id="two")
    assert path.read_text() == saved_by_jupyter()

    fill(project, {"n.ipynb": "<<<<<<< HEAD\n" + saved_by_jupyter()})
    with pytest.raises(ActionError, match="changed since"):
        edit(use, cell_id="two", new_source="x")
    assert use.lines(READ, file_path="n.ipynb")[0] == "1\t<<<<<<< HEAD"
    with pytest.raises(ActionError, match="not a Jupyter notebook"):
        edit(use, cell_id="two", new_source="x")


def test_the_other_editing_tools_cannot_damage_a_notebook(use, path):
    before = path.read_bytes()
    pasted = {"old_string": '"nbformat": 4', "new_string": 'print("a")'}
    for tool, arguments in ((EDIT, pasted), (WRITE, {"content": "[code cell, id a]\nx = 1\n"})):
        with pytest.raises(ActionError, match="Use NotebookEdit"):
            use(tool, file_path=path.name, **arguments)
    assert path.read_bytes() == before
