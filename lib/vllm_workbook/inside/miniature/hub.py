"""What a repository on the Hugging Face Hub holds, and why one could not be had. The host uses this too."""

import fnmatch

# In the order in which vLLM looks for them. A repository may hold the same weights in several.
_FORMATS = ("model*.safetensors", "*.safetensors", "*model*.bin", "*.pt", "*.gguf")


def weights_of(model: str, revision: str | None = None) -> dict[str, int]:
    """The size of each file of one format. After a colon, the name may choose among a GGUF repository's files."""
    from huggingface_hub import HfApi

    repository, _, variant = model.partition(":")
    sizes = {entry.path: getattr(entry, "size", 0) for entry in HfApi().list_repo_tree(repository, revision=revision)}
    return one_format(sizes, variant)


def one_format(sizes: dict[str, int], variant: str = "") -> dict[str, int]:
    for pattern in [f"*{variant}*.gguf"] if variant else _FORMATS:
        if found := {name: size for name, size in sizes.items() if fnmatch.fnmatch(name.lower(), pattern.lower())}:
            return found
    return {}


def why_not_served(error: BaseException) -> str:
    from huggingface_hub import constants, get_token

    chain = [error]
    while (cause := chain[-1].__cause__) and len(chain) < 10:
        chain.append(cause)
    kinds = " ".join(type(each).__name__ for each in chain)
    statuses = [getattr(getattr(each, "response", None), "status_code", None) for each in chain]
    if "GatedRepo" in kinds:
        return "it is gated, and " + (
            "your token has no access; ask for it on the Hub" if get_token() else "needs HF_TOKEN"
        )
    if "RevisionNotFound" in kinds:
        return "the Hub has no such revision of it"
    if "RepositoryNotFound" in kinds or 404 in statuses:
        private = "that your token can read" if get_token() else "that is public; a private one needs HF_TOKEN"
        return f"the Hub has no such model {private}"
    if 429 in statuses:
        return "the Hub's rate limit is reached, so try again later"
    if constants.HF_HUB_OFFLINE:
        return "it is not in the cache, and HF_HUB_OFFLINE is set"
    said = " ".join(str(chain[-1]).split())[:300]
    return f"the Hub could not be reached ({said})" if "Connect" in kinds or "Timeout" in kinds else said
