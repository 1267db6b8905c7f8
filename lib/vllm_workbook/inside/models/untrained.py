"""A tiny hybrid with random weights. Its tokens win by little, so even slight damage to its cache changes them."""

from .counting import configure


def build_untrained_model(folder: str) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    config = configure("lfm2", vocabulary=256)
    config.initializer_range = 0.2
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).float().requires_grad_(False)
    model.get_input_embeddings().weight.mul_(0.2)  # or it would only repeat its last token
    model.save_pretrained(folder)
