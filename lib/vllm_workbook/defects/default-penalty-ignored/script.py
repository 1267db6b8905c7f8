"""The two penalties are missing from the list of sampling defaults that ModelConfig passes on. Requests also
default them to 0.0 instead of None, so a server's default could not apply.
"""

import sys
import tempfile

from transformers import LlamaConfig
from vllm.config import ModelConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest


def scenario(server: dict[str, float], client: dict[str, float]) -> None:
    folder = tempfile.mkdtemp()
    LlamaConfig(architectures=["LlamaForCausalLM"], num_hidden_layers=1).save_pretrained(folder)
    config = ModelConfig(
        model=folder, skip_tokenizer_init=True, generation_config="vllm", override_generation_config=server
    )
    chat = ChatCompletionRequest(messages=[{"role": "user", "content": "Go on."}], **client)
    expected = server | client
    for request in (chat, CompletionRequest(prompt="Go on.", **client)):
        params = request.to_sampling_params(16, config.get_diff_sampling_param())
        got = {name: getattr(params, name) for name in expected}
        assert got == expected, f"expected to sample with {expected}, got {got}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(server={"presence_penalty": 1.5, "temperature": 0.5}, client={"presence_penalty": 0.25})
    else:
        scenario(server={"presence_penalty": 1.5, "frequency_penalty": 0.5}, client={})
