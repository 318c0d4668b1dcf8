"""The GPU's rules and ledgers, from recordings of the cases that record_on_gpu.py made on an H100."""

import pytest
from expectations import assert_as_expected
from record_on_gpu import RECORDED, recording_of
from support import problems


@pytest.mark.parametrize(("name", "fixed"), RECORDED)
def test_a_recording_gives_its_verdict(work, name, fixed):
    assert_as_expected(work.report(recording_of(name, fixed)), name, fixed, on_gpu=True)


def test_cudas_cost_is_told_by_stage_beside_the_size_of_the_model(work):
    text = " ".join(work.memwhy("report", recording_of("cuda_stages")).stdout.split())
    stages = ["importing the libraries", "the first CUDA call:", "cuBLAS and the kernels used after it:", "cuDNN:"]
    assert sorted(stages, key=text.index) == stages
    assert "the model itself is 1.0 MiB" in text
    assert "It is fixed, it is paid by each process that uses the GPU, and it is no leak" in text


def test_the_workspace_is_not_taken_for_activations(work):
    (peak,) = work.report(recording_of("cuda_startup"))["processes"][0]["peaks"][-1:]
    assert peak["by_role"][0] == {"name": "cuBLAS workspace", "bytes": 32 << 20}


def test_an_operations_input_does_not_borrow_the_growth_of_a_leak_on_its_line(work):
    (finding,) = problems(work.report(recording_of("gp_prediction_cache"), "--min-growth", 8))
    assert finding["holder"] == "surrogates[*].prediction_strategy"


def test_a_peak_names_what_held_the_memory_when_it_ran_out(work):
    assert "by holder  shards[*] 1.5 GiB" in work.memwhy("report", recording_of("cuda_data_then_step")).stdout
