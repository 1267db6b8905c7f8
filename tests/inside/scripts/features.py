"""Tries the library's features and those that are slow or need the Hub, one at a time. Prints a line for each.

Name features to run only those.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import traceback
import urllib.request

import torch
import transformers
from vllm import LLM, SamplingParams
from vllm.v1.worker import cpu_worker  # noqa: F401 - imported once, for all the forks

from vllm_workbook.inside.checkup import features
from vllm_workbook.inside.checkup.families import SMALL
from vllm_workbook.inside.checkup.features import GREEDY
from vllm_workbook.inside.models.pets import build_pet_model


def structured_output():
    from vllm.sampling_params import StructuredOutputsParams

    params = SamplingParams(temperature=0, structured_outputs=StructuredOutputsParams(choice=["xyzzy"]))
    [output] = LLM("distilbert/distilgpt2").generate("The capital of France is", params)
    assert output.outputs[0].text == "xyzzy"


def vllm_serve():
    build_pet_model("pets")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    body = json.dumps({"prompt": "Hello", "max_tokens": 2, "temperature": 0}).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/completions", body, {"Content-Type": "application/json"}
    )
    with subprocess.Popen(["vllm", "serve", "pets", "--host", "127.0.0.1", "--port", str(port)]) as server:
        try:
            for _ in range(300):
                assert server.poll() is None
                try:
                    reply = json.load(urllib.request.urlopen(request))
                    break
                except OSError:
                    time.sleep(1)
        finally:
            server.terminate()
    assert reply["choices"][0]["text"].split() == ["Hello"] * 2


def pooling():
    name, text = "sentence-transformers/all-MiniLM-L6-v2", "a grey heron"
    [output] = LLM(name, runner="pooling", dtype="float32").embed([text])
    states = transformers.AutoModel.from_pretrained(name)(torch.tensor([output.prompt_token_ids])).last_hidden_state
    right = torch.nn.functional.normalize(states[0].mean(0), dim=0)
    assert torch.allclose(torch.tensor(output.outputs.embedding), right, atol=1e-4)


def whisper():
    name, sound = "openai/whisper-tiny", torch.sin(torch.arange(16000) / 6).numpy()
    processor = transformers.AutoProcessor.from_pretrained(name)
    start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    llm = LLM(name, dtype="float32", max_num_seqs=4)
    [output] = llm.generate({"prompt": start, "multi_modal_data": {"audio": (sound, 16000)}}, GREEDY)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
    assert_greedy(output, lambda tokens: model(features, decoder_input_ids=tokens).logits)


def assert_greedy(output, logits_of):
    prompt, tokens = output.prompt_token_ids, list(output.outputs[0].token_ids)
    assert logits_of(torch.tensor([prompt + tokens]))[0, len(prompt) - 1 : -1].argmax(-1).tolist() == tokens


def vision():
    from PIL import Image

    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    marks = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
    tokenizer.add_tokens(marks, special_tokens=True)
    names = ["vision_start_token_id", "image_token_id", "vision_end_token_id", "video_token_id"]
    images = transformers.Qwen2VLImageProcessor(min_pixels=56 * 56, max_pixels=56 * 56)
    processor = transformers.Qwen2VLProcessor(images, tokenizer, transformers.Qwen2VLVideoProcessor())
    rotary = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 6, 6]}
    torch.manual_seed(0)
    config = transformers.Qwen2VLConfig(
        text_config=SMALL | {"vocab_size": len(tokenizer), "rope_parameters": rotary, "initializer_range": 0.2},
        vision_config={"depth": 1, "embed_dim": 64, "hidden_size": 64, "num_heads": 2, "initializer_range": 0.2},
        **dict(zip(names, tokenizer.convert_tokens_to_ids(marks), strict=True)),
    )
    model = transformers.Qwen2VLForConditionalGeneration(config).eval()
    for part in (model, processor):
        part.save_pretrained("model")
    picture, text = Image.effect_mandelbrot((56, 56), (-2, -1, 1, 1), 50).convert("RGB"), "".join(marks[:3])
    llm = LLM("model", dtype="float32", max_model_len=128, limit_mm_per_prompt={"image": 1, "video": 0})
    [output] = llm.generate({"prompt": text, "multi_modal_data": {"image": picture}}, GREEDY)
    seen = dict(images(images=[picture], return_tensors="pt"))
    assert_greedy(output, lambda ids: model(ids, mm_token_type_ids=(ids == config.image_token_id).int(), **seen).logits)


FEATURES = features.FEATURES | {
    "pooling": pooling,
    "Whisper": whisper,
    "Qwen2-VL (images)": vision,
    "vllm serve": vllm_serve,
    "structured output": structured_output,
}


def attempt(name):
    import psutil

    try:
        FEATURES[name]()
        print(f"\nFEATURE {name}: works")
    except BaseException as error:
        traceback.print_exc()
        print(f"\nFEATURE {name}: fails: {error!r:.200}")
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os._exit(0)


for feature in sys.argv[1:] or FEATURES:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if (child := os.fork()) == 0:
            attempt(feature)
        os.waitpid(child, 0)
