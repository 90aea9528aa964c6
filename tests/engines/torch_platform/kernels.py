"""The kernels that vLLM 0.36's standalone CPU runner needs for GPT-2, without speculative decoding.

Names and arguments are those in `vllm/_cpu_ops.py`. The behaviour is that of `input_batch.cpp` and
`block_table.cpp` in `csrc/cpu` of vLLM's source package.

A step lays the new tokens of all its requests end to end. `bounds` says where each request's tokens begin, and
`rows` says which row of the runner's state belongs to each request.
"""

import torch

KERNELS = []


def kernel(function):
    KERNELS.append(function)
    return function


def lengths(bounds, requests):
    return bounds[: requests + 1].diff().long()


def each_token(rows, bounds):
    """For each token of the step, its request's row and its place among that request's new tokens."""
    request = torch.repeat_interleave(lengths(bounds, len(rows)))
    return rows[request], torch.arange(len(request)) - bounds[request]


@kernel
def prepare_prefill_inputs_cpu(input_ids, _lookahead, rows, bounds, history, prompt_lengths, computed):
    row, place = each_token(rows, bounds)
    in_prompt = computed[row] < prompt_lengths[row]
    input_ids[: len(row)][in_prompt] = history[row[in_prompt], (computed[row] + place)[in_prompt]]


@kernel
def prepare_pos_seq_lens_cpu(rows, bounds, computed, positions, totals):
    row, place = each_token(rows, bounds)
    positions[: len(row)] = computed[row] + place
    totals[: len(rows)] = computed[rows] + lengths(bounds, len(rows))
    totals[len(rows) :] = 0


@kernel
def combine_sampled_and_draft_tokens_cpu(
    input_ids, rows, last_sampled, bounds, totals, prompt_lengths, _drafts, _logit_bounds, logits, _new
):
    if logits != len(rows):
        raise NotImplementedError("these kernels do no speculative decoding")
    last = bounds[1 : len(rows) + 1].long() - 1
    decoding = totals[: len(rows)] > prompt_lengths[rows]
    input_ids[last[decoding]] = last_sampled.flatten()[rows[decoding]].to(input_ids.dtype)
    return last


@kernel
def post_update_cpu(rows, computed, last_sampled, seen, sampled, counts, rejected, bounds, history, totals):
    live = rows >= 0
    done = (0 if bounds is None else lengths(bounds, len(rows))) - rejected[: len(rows)]
    computed[rows[live]] += done[live].to(computed.dtype)
    grown = live & (counts[: len(rows)] > 0)
    row, token = rows[grown], sampled[: len(rows), 0][grown]
    last_sampled.view(-1)[row] = token
    history[row, totals[row].long()] = token.to(history.dtype)
    totals[row] += 1
    if seen is not None:
        seen[row, token] += 1


@kernel
def gather_block_table_cpu(table, output, rows, _used, padded):
    output[: len(rows)] = table[rows]
    output[len(rows) : padded] = 0


@kernel
def compute_slot_mapping_cpu(table, slots, rows, bounds, positions, block_size, enabled, padding):
    row, _ = each_token(rows, bounds)
    position = positions[: len(row)]
    slot = table[row, position // block_size] * block_size + position % block_size
    slots[: len(row)] = slot.where((row >= 0) & bool(enabled), padding)
    slots[len(row) :] = padding


@kernel
def gumbel_sample_cpu(logits, rows, temperatures, seeds, positions, apply_temperature, _drafting, _fp64):
    """Taking the largest logit after Gumbel noise is drawing from the softmax, which this does directly."""
    tokens = logits.argmax(dim=-1)
    for index in temperatures[rows].nonzero().flatten().tolist():
        row = rows[index]
        weights = (logits[index] / (temperatures[row] if apply_temperature else 1)).softmax(dim=-1)
        # Each tensor-parallel rank samples for itself, and they must agree.
        generator = torch.Generator().manual_seed(hash((seeds[row].item(), positions[index].item())))
        tokens[index] = torch.multinomial(weights, 1, generator=generator)
    return tokens


@kernel
def apply_logit_bias_cpu(
    logits, rows, positions, allowed, allowed_ids, biased, biased_ids, bias, shortest, stops, _, stop_ids, __
):
    for line, row, position in zip(logits, rows.tolist(), positions.tolist(), strict=False):
        if allowed[row]:
            line[~torch.isin(torch.arange(len(line)), allowed_ids[row, : allowed[row]])] = -torch.inf
        line[biased_ids[row, : biased[row]]] += bias[row, : biased[row]]
        if position + 1 < shortest[row]:
            line[stop_ids[row, : stops[row]]] = -torch.inf


@kernel
def cpu_attn_reshape_and_cache(keys, values, key_cache, value_cache, slots, *_):
    """A cache is indexed by block, head, place in the block and dimension."""
    real = slots >= 0
    block_size = key_cache.size(2)
    for new, cache in ((keys, key_cache), (values, value_cache)):
        cache.transpose(1, 2)[slots[real] // block_size, slots[real] % block_size] = new[: len(slots)][real]


@kernel
def cpu_attention_with_kv_cache(
    queries, key_cache, value_cache, output, bounds, totals, scale, _causal, _alibi, _window, table, *_
):
    block_size = key_cache.size(2)
    for request, total in enumerate(totals.tolist()):
        new = slice(*bounds[request : request + 2].tolist())
        past = torch.arange(total)
        where = (table[request, past // block_size], slice(None), past % block_size)
        scores = torch.einsum("qhd,khd->hqk", queries[new], key_cache[where]) * scale
        future = past > past[total - len(queries[new]) :, None]
        weights = scores.masked_fill(future, -torch.inf).softmax(dim=-1)
        output[new] = torch.einsum("hqk,khd->qhd", weights, value_cache[where]).reshape_as(output[new])


@kernel
def get_scheduler_metadata(*_):
    """It divides attention among threads, which PyTorch does itself."""


@kernel
def init_cpu_memory_env(_nodes):
    """It binds the worker to a NUMA node, which only matters for speed."""


@kernel
def gelu_new(output, inputs):
    output.copy_(torch.nn.functional.gelu(inputs, approximate="tanh"))
