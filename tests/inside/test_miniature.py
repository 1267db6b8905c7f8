"""The rules that shrink a config, and what `doctor` says of a model."""

import csv
import json
import runpy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import ROOT, workbook
from vllm_workbook.inside.miniature.making import small_files_of
from vllm_workbook.inside.miniature.shrinking import shrink

LARGE = {
    "vocab_size": 151_936,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "intermediate_size": 12_288,
    "num_hidden_layers": 48,
    "num_experts": 128,
    "num_experts_per_tok": 8,
}


@settings(derandomize=True, max_examples=100)
@given(st.integers(1, 16), st.integers(1, 8), st.integers(2, 8))
def test_a_miniature_keeps_each_kind_of_layer_and_what_parallelism_needs(ranks, stages, period):
    kinds = ["full" if (number + 1) % period == 0 else "sliding" for number in range(48)]
    small = shrink(LARGE | {"layer_types": kinds}, ranks, stages)
    assert small["layer_types"] == kinds[: small["num_hidden_layers"]]
    assert set(small["layer_types"]) == {"full", "sliding"}
    assert stages <= small["num_hidden_layers"] <= 8 * stages
    if 48 % stages == small["num_hidden_layers"] % stages == 0:
        ours, theirs = small["num_hidden_layers"] // stages, 48 // stages
        for stage in range(stages):
            assert set(small["layer_types"][stage * ours :][:ours]) == set(kinds[stage * theirs :][:theirs])
    assert small["num_attention_heads"] % ranks == small["intermediate_size"] % ranks == 0
    heads, shared = small["num_attention_heads"], small["num_key_value_heads"]
    assert heads % shared == 0 and (shared % ranks == 0 or ranks % shared == 0)
    assert (small["vocab_size"], small["head_dim"]) == (151_936, 128)
    assert small["num_experts_per_tok"] <= small["num_experts"]


def test_dense_layers_come_before_experts_and_a_tower_ends_in_the_text_s_width():
    small = shrink({"text_config": LARGE | {"first_k_dense_replace": 3}, "vision_config": {"out_hidden_size": 4096}})
    assert small["text_config"]["num_hidden_layers"] == 4
    assert small["vision_config"]["out_hidden_size"] == small["text_config"]["hidden_size"] == 512


@pytest.mark.parametrize("remote_code", [False, True])
def test_weights_are_never_taken_and_code_only_if_it_is_allowed(tmp_path, remote_code):
    for name in ("config.json", "model.safetensors", "model.safetensors.index.json", "modeling.py"):
        (tmp_path / name).touch()
    expected = ["config.json", "modeling.py"] if remote_code else ["config.json"]
    assert list(small_files_of(str(tmp_path), remote_code=remote_code)) == expected


def swept():
    with (ROOT / "data/architectures.csv").open() as table:
        return list(csv.DictReader(table))


def test_the_docs_show_the_sweep_with_a_reason_for_each_failure():
    assert all(row["why_not"] for row in swept() if row["generates"] != "yes")
    assert runpy.run_path(ROOT / "scripts/publish_architectures.py")["page"]() == (
        (ROOT / "docs/architectures.md").read_text()
    )


@pytest.mark.parametrize(("generates", "status"), [("yes", 0), ("no", 1)])
def test_doctor_answers_from_the_sweep(tmp_path, generates, status):
    row = next(row for row in swept() if row["generates"] == generates)
    config = {"architectures": [row["architecture"]], "quantization_config": {}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for name in (tmp_path, row["architecture"]):
        done = workbook("doctor", "--model", name, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
        assert (done.returncode, row["why_not"] in done.stdout) == (status, True), done.stderr
        assert ("It is quantised" in done.stdout) == (name == tmp_path)
