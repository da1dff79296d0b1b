"""Both generations of vLLM's rejection sampler, behind one signature."""

from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from pagedcheck.adapters import compat
from pagedcheck.kernels.rig import Rig, find, takes
from pagedcheck.reference.kernels.arrays import Array, ints
from pagedcheck.reference.kernels.rejection import Options, Question
from pagedcheck.spec.kernel_cases import PLACEHOLDER

V1_FILES = ("sample/rejection_sampler.py",)
V1_MARKER = "sample.rejection_sampler:rejection_sample"
BLOCK_MARKER = "worker.gpu.spec_decode.rejection_sampler_utils:_compute_cumulative_log_p_kernel"
V2_FILES = ("worker/gpu/spec_decode/rejection_sampler_utils.py",)


Sampler = Callable[[Rig, list[Question], Options], list[list[int]]]
"""Returns the tokens that each request emits."""


def _logits(probabilities: Array) -> Array:
    """Shifted, so that a kernel that forgets to normalise is caught."""
    with np.errstate(divide="ignore"):
        shifts = 1 + np.arange(len(probabilities))[:, None] % 3
        return np.array(np.log(probabilities) + shifts, np.float32)


def sample_v2(rig: Rig, questions: list[Question], options: Options) -> list[list[int]]:
    sample = find("worker.gpu.spec_decode.rejection_sampler_utils:rejection_sample")
    random, count = np.random.default_rng(options.seed), len(questions)
    slots, lengths = ints(random.permutation(count)), [1 + len(q.drafts) for q in questions]
    steps, vocabulary = max(lengths) - 1, questions[0].target.shape[1]
    places = np.concatenate([np.arange(length) for length in lengths])
    temperatures = np.zeros(count, np.float32)
    temperatures[slots] = [question.temperature for question in questions]

    draft_logits = None
    if questions[0].drafter is not None:
        # The drafter's sampler either caches its logits raw, or with the temperature applied.
        names = compat.parameters(find("worker.gpu.sample.gumbel:gumbel_sample"))
        is_raw = not any("processed_logits" in name for name in names)
        rows = np.zeros((count, steps, vocabulary), np.float32)
        for slot, (drafts, temperature, _, drafter) in zip(slots, questions, strict=True):
            assert drafter is not None
            rows[slot, : len(drafts)] = _logits(drafter) * ((is_raw and temperature) or 1)
        draft_logits = rig.tensor(rows)
    if takes(sample, "draft_logits_cache"):
        cache = SimpleNamespace(values=draft_logits, row_mapping=None)
        modes = {"draft_logits_cache": None if draft_logits is None else cache}
    else:
        modes = {"draft_logits": draft_logits}
    if options.synthetic_rates is not None:
        modes["synthetic_conditional_rates"] = rig.tensor(options.synthetic_rates)
    sampled, counts = sample(
        target_logits=rig.tensor(_logits(np.concatenate([q.target for q in questions]))),
        draft_sampled=rig.tensor(ints([token for q in questions for token in (0, *q.drafts)])),
        cu_num_logits=rig.tensor(ints([0, *np.cumsum(lengths)])),
        pos=rig.tensor(np.repeat(random.integers(0, 1000, count), lengths) + places),
        idx_mapping=rig.tensor(slots),
        expanded_idx_mapping=rig.tensor(np.repeat(slots, lengths)),
        expanded_local_pos=rig.tensor(ints(places)),
        temperature=rig.tensor(temperatures),
        seed=rig.tensor(random.integers(-(2**63), 2**63, count)),
        num_speculative_steps=steps,
        **modes,
        **({"use_block_verification": True} if options.block_verification else {}),
    )
    return [row[:length] for row, length in zip(sampled.tolist(), counts.tolist(), strict=True)]


def sample_v1(rig: Rig, questions: list[Question], options: Options) -> list[list[int]]:
    """The bonus token is sampled outside this sampler, so it is drawn here."""
    random, lengths = np.random.default_rng(options.seed), [len(q.drafts) for q in questions]
    bonus = [
        random.choice(len(q.target[-1]), p=q.target[-1]) if q.temperature else q.target[-1].argmax()
        for q in questions
    ]
    temperatures = np.array([question.temperature for question in questions], np.float32)
    # This runner has no distribution for a padded request. The other has a stale one in its slot.
    drafter = [
        question.drafter * (np.array(question.drafts)[:, None] != PLACEHOLDER)
        for question in questions
        if question.drafter is not None
    ]
    rates = options.synthetic_rates
    output = find(V1_MARKER)(
        draft_token_ids=rig.tensor(ints([token for q in questions for token in q.drafts])),
        num_draft_tokens=lengths,
        max_spec_len=max(lengths),
        cu_num_draft_tokens=rig.tensor(ints(np.cumsum(lengths))),
        draft_probs=rig.tensor(np.concatenate(drafter, dtype=np.float32)) if drafter else None,
        target_logits=rig.tensor(_logits(np.concatenate([q.target[:-1] for q in questions]))),
        bonus_token_ids=rig.tensor(ints(bonus, np.int64)[:, None]),
        sampling_metadata=SimpleNamespace(
            temperature=rig.tensor(temperatures),
            all_greedy=not temperatures.any(),
            all_random=temperatures.all(),
            generators={},
        ),
        synthetic_mode=rates is not None,
        synthetic_conditional_rates=None if rates is None else rig.tensor(rates),
    )
    # A placeholder also marks what was not emitted, so only one before a token was accepted.
    return [
        row[: max((i + 1 for i, token in enumerate(row) if token != PLACEHOLDER), default=0)]
        for row in output.tolist()
    ]
