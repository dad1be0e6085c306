import json


def test_the_demo_shows_shapes_then_layers_then_the_line_of_a_real_nan(cli):
    status, out, _ = cli("demo")
    marks = ["q: [B, n_head, T, C//n_head]", "blocks.1.attn.qkv", "\n\n3. The first NaN", "is fully masked"]
    assert status == 0 and sorted(marks, key=out.index) == marks
    status, out, _ = cli("nan", "--json")
    source = json.loads(out)["source"]
    assert (status, source["op"], source["reproduced"]) == (1, "softmax", True)
    assert source["step"] > 10 and source["file"].endswith("model.py")
