import json
import re

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.display.listings import json_tree, listing_of
from chunkwell.display.rows import Row
from chunkwell.read.column_view import view_of_column


@pytest.fixture
def pages(column):
    def read(kind, value):
        row = Row(view_of_column(column(kind, value)), 0)
        found = [listing_of(row, "x")]
        while found[-1]["stop"] < found[-1]["count"]:
            found.append(listing_of(row, "x", found[-1]["stop"]))
        return [page["content"] for page in found]

    return read


@pytest.mark.parametrize(
    "shape", [(7,), (5001,), (700, 3), (3, 1500), (2, 3, 40, 30), (1, 1001, 1)]
)
def test_each_page_of_a_tensor_is_what_its_index_gives(pages, shape):
    values, listed = np.arange(np.prod(shape)).reshape(shape), []
    for page in pages(cw.Tensor("int64"), values):
        index, text = re.fullmatch(r"(?:at (.*?)\n)?(.*)", page, re.DOTALL).groups()
        assert json.loads(text) == eval(f"values{index or ''}").tolist()
        listed += np.ravel(json.loads(text)).tolist()
    assert listed == values.ravel().tolist()


def test_the_pages_of_every_other_kind_add_up_to_its_value(pages):
    text, data = "é😀\n" * 9000, bytes(range(256)) * 5
    assert len(found := pages(cw.Text(), text)) == 3 and "".join(found) == text
    assert bytes.fromhex("".join(pages(cw.Bytes(), data))) == data
    assert "".join(pages(cw.Labels(["a", "b"]), [0, 1] * 300)) == ", ".join("ab" * 300)
    classes = np.arange(600).reshape(20, 30)
    assert "".join(pages(cw.Mask("uint16"), classes)) == f"values: {str(list(range(600)))[1:-1]}"
    boxes = np.arange(2000.0).reshape(500, 4)
    lines = [line for page in pages(cw.Boxes(), boxes) for line in page]
    assert np.float32(lines).tolist() == [[n, *box] for n, box in enumerate(boxes)]
    records = np.zeros(7, fields := [("n", "i8"), ("wide", "i4", (1500,))])
    records["n"], records["wide"] = range(7), range(1500)
    lines = [line for page in pages(cw.Records(fields), records) for line in page]
    assert [list(map(json.loads, line)) for line in lines] == [
        [n, list(range(1500))] for n in range(7)
    ]


def test_a_tree_leads_to_every_value_exactly():
    value = {"2": [2**70, 0.1, None, 'a"\n' * 9000], "1": {"deep": {"l": [*range(450)]}}, "": []}

    def whole(node, path):
        content = node["content"]
        while node.get("stop") != node.get("count"):
            content += (node := json_tree(value, path, node["stop"]))["content"]
        if isinstance(content, str):
            return json.loads(content)
        children = {key: whole(child, [*path, at]) for at, (key, child) in enumerate(content)}
        return children if node["form"] == "object" else list(children.values())

    assert json.dumps(whole(json_tree(value), [])) == json.dumps(value)
    for path, start in ([0, 4], 0), ([0], 5):
        with pytest.raises(cw.UsageError, match="no such part"):
            json_tree(value, path, start)
