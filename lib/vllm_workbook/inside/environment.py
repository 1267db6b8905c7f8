"""What vLLM's bug form asks for."""


def collect_env() -> str:
    from vllm import collect_env

    return str(collect_env.get_pretty_env_info())
