import re
from xml.etree import ElementTree

import numpy as np
import pytest

import workbench as wb

NASTY = """</div><script>alert("x")</script> & 'q'"""
SCENE = f"""
import tempfile, pathlib

def scene(folder):
    for shift in (0, 1):
        @wb.op(name={NASTY!r})
        def f(x, y, *, tag={NASTY!r}):
            {NASTY!r}
            return x + y + shift * (x > 0.5)

        f.infer(lambda x, y: x)
        f.example(np.linspace(0, 1, 12).reshape(3, 4), np.ones((3, 4)))
        f.revision
    holder, path = f.holder(), pathlib.Path(folder, "<a&b>.py")
    path.write_text("import workbench as wb\\n@wb.op\\ndef g(x): return x")
    source = wb.load(path)
    path.write_text("import workbench as wb\\n@wb.op\\ndef g(x): return -x")
    return dict(
        op=f, revision=f.revisions[0], revisions=f.revisions, holder=holder, registry=wb.registry,
        holders=wb.holders, bridge=wb.bridge, source=source, changes=wb.reload(), diff=f.diff(),
        report=wb.check(f, reference=lambda x, y: x + y),
        graph=wb.trace(lambda x: f(f(x, 2.0, tag="<b>"), x), np.ones((2, 5), np.float32)),
    )
"""


@pytest.fixture
def shown(bench, tmp_path):
    names = {"np": np, "wb": wb}
    exec(SCENE, names)
    return names["scene"](tmp_path)


def parsed(thing):
    return ElementTree.fromstring(thing._repr_html_())


def test_text_stays_text(shown):
    for name, thing in {**shown, "timings": wb.timeit(shown["op"])}.items():
        tags = {each.tag for each in parsed(thing).iter()}
        assert tags <= {
            *("div", "desc", "polyline", "circle"),
            "span",
            "b",
            "table",
            "tr",
            "td",
            "th",
            "svg",
            "rect",
            "path",
            "text",
        }, name
    for name in ("op", "revision", "holder", "registry", "holders", "diff", "report"):
        assert NASTY in "".join(parsed(shown[name]).itertext()), name


def test_cards_are_the_same_in_every_process(python):
    program = (
        SCENE + "print(*(each._repr_html_() for each in scene(tempfile.mkdtemp(dir='.')).values()))"
    )
    first, second = python(program), python(program)
    assert first == second and first.count("mathjax_ignore") == 12


def test_cards_set_no_background_that_suits_only_one_theme(shown):
    for thing in shown.values():
        assert all(
            value.startswith(("rgba", "none"))
            for value in re.findall(r"background:([^;]*)", thing._repr_html_())
        )


def test_a_graph_has_shapes_on_its_edges(shown):
    labels = [each.text for each in parsed(shown["graph"]).iter("text")]
    assert labels.count("float32 (2, 5)") == 3
    assert {"x", "2.0, tag='<b>'", "result"} <= set(labels)


def test_a_long_graph_is_cut_short(bench):
    step = wb.op(lambda x: x + 1, name="step")
    graph = wb.trace(lambda x: [x := step(x) for _ in range(500)][-1], np.ones(2))
    assert "and 442 more" in graph._repr_html_()


def test_heat_maps_show_the_small_case_and_where_the_example_differs(shown):
    squares = [each.get("fill") for each in parsed(shown["report"]).iter("rect")]
    assert [fill.startswith("rgba(229") for fill in squares] == [True] + [False] * 6 + [True] * 6


def test_launches_have_a_card(bench):
    double = wb.op(lambda x: 2 * x, name="double")
    double.infer(lambda x: x)
    double.cpp("void kernel(wb::In<float> x, wb::Out<float> y) { y[0] = 2 * x[0]; }")
    assert "input[0]" in "".join(parsed(double.launches(np.ones(1, np.float32))).itertext())
