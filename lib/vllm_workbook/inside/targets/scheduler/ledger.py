"""An executor that knows the right answer. In place of keys, values and states, it stores a hash of their tokens.

It sees only what a model runner sees, which is the scheduler's output. It does what vLLM's V2 runner does, in the same
order: zero, copy, write, and then read.
"""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from ...compat import describe_layer, prefill_checkpoint
from ...engine.weightless import NoWorkers, runner_output
from ...hunt.faults import Fault
from .models import Model
from .workloads import VOCABULARY, Workload, is_accepted

Plane = list[list[Any]]  # the slots of each block


def _chained(start: int, tokens: list[int]) -> list[int]:
    """The hash so far, and then the hash after each token."""
    hashes = [start]
    for token in tokens:
        hashes.append(start := hash((start, token)))
    return hashes


def _continued(last: int, count: int) -> list[int]:
    tokens = []
    for _ in range(count):
        tokens.append(last % VOCABULARY)
        last = hash((last, tokens[-1]))
    return tokens


def answer(prompt: list[int], count: int, adapter: int) -> list[int]:
    """What the ledger's model says, which needs no engine."""
    return _continued(_chained(adapter, prompt)[-1], count) if count else []


@dataclass
class _Row:
    """A request, as the runner keeps it."""

    hashes: list[int]  # hashes[n] stands for its first n tokens
    computed: int
    tables: list[list[int]]  # the runner only ever appends to these
    adapter: int
    column: int  # where its running state is
    accepted: int = 1


@dataclass(slots=True)
class _Chunk:
    """What one request computes in one step."""

    name: str
    row: _Row
    end: int
    drafts: list[int]
    hashes: list[int]  # with the drafts'


@dataclass
class _Layer:
    kind: str
    group: int
    plane: Plane


class Ledger(NoWorkers):
    def __init__(self, model: Model, config: Any) -> None:
        self._model, self._config, self.vllm_config = model, config, config
        self._size = config.cache_config.block_size
        self._caching = config.cache_config.enable_prefix_caching
        self._drafts = config.speculative_config.num_speculative_tokens if config.speculative_config else 0
        self.layers = {f"model.layers.{index}.{kind}": self._describe(kind) for index, kind in enumerate(model.layers)}

    def _describe(self, kind: str) -> Any:
        """Its pages are as large as the replay's model has them, since a tier is sized in bytes."""
        import torch

        if kind != "state":
            shape = {"block_size": self._size, "num_kv_heads": 2, "head_size": 32, "dtype": torch.float32}
            if kind == "window":
                return describe_layer("SlidingWindow", **shape, sliding_window=self._model.window)
            return describe_layer("FullAttention", **shape)
        checkpoints = {"num_prefill_checkpoint_blocks": 1, "prefill_checkpoint_alignment": 1}
        return describe_layer(
            "Mamba",
            block_size=self._config.cache_config.mamba_block_size,
            shapes=((self._size, 2 * 2 * 32),),  # the same page as an attention layer's keys and values
            dtypes=(torch.float32,),
            mamba_cache_mode="align" if self._caching else "none",
            enable_prefix_caching=self._caching,
            num_speculative_blocks=self._drafts,
            **(checkpoints if self._model.checkpoints and self._caching else {}),
        )

    def initialize_from_config(self, plans: list[Any]) -> None:
        self._plan = plans[0]

    def begin(self, workload: Workload) -> None:
        """Start with no request, and nothing in memory."""
        groups = self._plan.kv_cache_groups
        # Groups share their memory, and the layers of one group do not.
        depth = max(len(group.layer_names) for group in groups)
        self._planes = [[[None] * self._size for _ in range(self._plan.num_blocks)] for _ in range(depth)]
        self._layers = [
            _Layer(name.rpartition(".")[2], number, self._planes[place])
            for number, group in enumerate(groups)
            for place, name in enumerate(group.layer_names)
        ]
        self._acceptance = workload.acceptance
        self._rows: dict[str, _Row] = {}
        self.busy_steps = 0

    def execute_model(self, step: Any, non_block: bool = False) -> Future[Any]:
        self._follow(step)
        batch = [self._chunk(step, name, count) for name, count in step.num_scheduled_tokens.items()]
        self._check_adapters(batch)
        for layer in self._layers:
            if layer.kind == "state":
                self._recur(step, batch, layer)
            else:
                self._attend(batch, layer)
        self.busy_steps += bool(batch)
        self._output: Future[Any] = Future()
        self._output.set_result(runner_output(list(step.num_scheduled_tokens), [*map(self._sample, batch)]))
        return self._output

    def sample_tokens(self, _grammar: Any, non_block: bool = False) -> Future[Any]:
        return self._output

    def take_draft_token_ids(self) -> Any:
        """The runner keeps the drafts, and tells the scheduler only how many there are."""
        from vllm.v1.outputs import DraftTokenIds

        return DraftTokenIds(list(self._rows), [[-1] * self._drafts for _ in self._rows])

    def _follow(self, step: Any) -> None:
        for name in step.finished_req_ids | (step.preempted_req_ids or set()):
            self._rows.pop(name, None)
        for new in step.scheduled_new_reqs:
            adapter = new.lora_request.lora_int_id if new.lora_request else 0
            column = (new.num_computed_tokens - 1) // self._size if self._caching else 0
            hashes, tables = _chained(adapter, list(new.prefill_token_ids)), [list(ids) for ids in new.block_ids]
            self._rows[new.req_id] = _Row(hashes, new.num_computed_tokens, tables, adapter, column)
        if len(self._rows) > self._config.scheduler_config.max_num_seqs:
            raise Fault("bad order", "there are more requests than the runner has rows for")
        if unknown := step.num_scheduled_tokens.keys() - self._rows.keys():
            raise Fault("bad order", f"the runner does not know request {min(unknown)}")
        running = step.scheduled_cached_reqs
        for name, more in zip(running.req_ids, running.new_block_ids, strict=True):
            if more and name in self._rows:
                for table, blocks in zip(self._rows[name].tables, more, strict=True):
                    table += blocks
        copies = getattr(step, "kv_cache_block_copies", None) or ()
        for plane in self._planes if copies or step.new_block_ids_to_zero else ():
            for block in step.new_block_ids_to_zero or ():
                plane[block] = [None] * self._size
            for target, content in [(target, list(plane[source])) for source, target in copies]:
                plane[target] = content

    def _chunk(self, step: Any, name: str, count: int) -> _Chunk:
        row, guessed = self._rows[name], len(step.scheduled_spec_decode_tokens.get(name, ()))
        end, known = row.computed + count, len(row.hashes) - 1
        if count <= guessed or end - guessed > known or (guessed and end - guessed < known):
            raise Fault("bad order", f"request {name} has {known} tokens, and is to compute {row.computed} to {end}")
        if not guessed:
            return _Chunk(name, row, end, [], row.hashes)
        has_drafts = all(new.req_id != name for new in step.scheduled_new_reqs)  # a new row gets only padding
        drafts = [
            token if has_drafts and is_accepted(known + offset, self._acceptance) else (token + 1) % VOCABULARY
            for offset, token in enumerate(_continued(row.hashes[-1], guessed))
        ]
        return _Chunk(name, row, end, drafts, row.hashes[:-1] + _chained(row.hashes[-1], drafts))

    def _check_adapters(self, batch: list[_Chunk]) -> None:
        lora = self._config.lora_config
        if lora and len({chunk.row.adapter for chunk in batch} - {0}) > lora.max_loras:
            raise Fault("bad order", "a batch has more adapters than there are slots")

    def _attend(self, batch: list[_Chunk], layer: _Layer) -> None:
        """All of a layer's writes come before its reads, so a request may read what another computes in this step."""
        size, plane, group = self._size, layer.plane, layer.group
        window = self._model.window if layer.kind == "window" else None
        reads = []
        for chunk in batch:
            table, position, end = chunk.row.tables[group], chunk.row.computed, chunk.end
            if end > len(table) * size:
                raise Fault("wrong slot", f"position {end - 1} has no block")
            first = max(0, position + 1 - window) if window else 0
            right = chunk.hashes[first + 1 : end + 1]
            if group:  # groups share their memory, so each marks what it stores
                right = [each ^ group for each in right]
            while position < end:
                column, slot = divmod(position, size)
                count = min(size - slot, end - position)
                plane[table[column]][slot : slot + count] = right[position - first : position - first + count]
                position += count
            reads.append((table, first, end, right))
        plane[0] = [None] * size  # the null block keeps nothing
        for table, first, end, right in reads:
            held = []
            for block in table[first // size : (end - 1) // size + 1]:
                held += plane[block]
            held = held[first % size : first % size + len(right)]
            if held != right:
                position = first + next(offset for offset, value in enumerate(right) if held[offset] != value)
                raise Fault("wrong slot", f"position {position} is read from block {table[position // size]}")

    def _recur(self, step: Any, batch: list[_Chunk], layer: _Layer) -> None:
        """A block holds one state. A step with drafts leaves the state after each of them in the next columns."""
        plane = layer.plane
        for chunk in batch:
            row, table = chunk.row, chunk.row.tables[layer.group]
            column = (chunk.end - 1) // self._size if self._caching else 0
            if max(column + len(chunk.drafts), row.column + row.accepted - 1) >= len(table):
                raise Fault("wrong state", f"the state after {chunk.end} tokens has no block")
            if row.column >= 0 and column != row.column:
                plane[table[column]] = list(plane[table[row.column + row.accepted - 1]])
                row.accepted = 1
            row.column = column
        for chunk in batch:
            row = chunk.row
            block = row.tables[layer.group][row.column + row.accepted - 1]
            if row.computed and (block == 0 or plane[block] != self._state(chunk, row.computed, layer)):
                raise Fault("wrong state", f"block {block} does not hold the state after {row.computed} tokens")
        for chunk in batch:
            row, table = chunk.row, chunk.row.tables[layer.group]
            for offset, position in enumerate(range(chunk.end - len(chunk.drafts), chunk.end + 1)):
                plane[table[row.column + offset]] = self._state(chunk, position, layer)
            if self._model.checkpoints and self._caching and not chunk.drafts and chunk.end - row.computed > 1:
                span = range(row.computed, chunk.end)
                offset, block = prefill_checkpoint(step, chunk.name, span, layer.group, table, self._plan, self._size)
                if offset:
                    plane[block] = self._state(chunk, row.computed + offset, layer)

    def _state(self, chunk: _Chunk, position: int, layer: _Layer) -> list[int]:
        return [chunk.hashes[position] ^ layer.group] * self._size

    def _sample(self, chunk: _Chunk) -> list[int]:
        row, sampled = chunk.row, []
        certain = chunk.end - len(chunk.drafts)
        if certain == len(row.hashes) - 1:
            for draft in [*chunk.drafts, None]:
                sampled.append(row.hashes[-1] % VOCABULARY)
                row.hashes.append(hash((row.hashes[-1], sampled[-1])))
                if draft != sampled[-1]:
                    break
        row.accepted = max(1, len(sampled))
        row.computed = certain + row.accepted - 1
        boundary = row.computed // self._size * self._size
        if self._caching and boundary >= certain:
            self._keep_state_at(boundary, row, boundary - certain)
        return sampled

    def _keep_state_at(self, boundary: int, row: _Row, offset: int) -> None:
        """Accepted drafts have reached the end of a block, whose column must now hold the state there."""
        column = boundary // self._size - 1
        for layer in self._layers:
            if layer.kind == "state":
                table = row.tables[layer.group]
                layer.plane[table[column]] = list(layer.plane[table[row.column + offset]])
                if column == row.column:
                    row.accepted = 1
