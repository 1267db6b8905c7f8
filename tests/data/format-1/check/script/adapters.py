import sys

from vllm.lora.request import LoRARequest

adapters = {LoRARequest("pet", number, "/adapters/pet") for number in range(1, int(sys.argv[1]) + 1)}
assert len(adapters) == int(sys.argv[1]), "adapters with one name were merged"
