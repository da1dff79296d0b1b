"""Streaming input for the `confirm.py` scripts, on top of `harness.Engine`. It uses vLLM alone."""

from harness import ModelRunnerOutput, Request, SamplingParams


def speak(engine, name, tokens, max_tokens=1, stop=None):
    """Open a session or send its next chunk, as `AsyncLLM` does. Returns the session."""
    sampling = SamplingParams(max_tokens=max_tokens, stop_token_ids=stop and [stop])
    chunk = Request(name, list(tokens), sampling, None, block_hasher=engine.hasher, resumable=True)
    engine.scheduler.add_request(chunk)
    return engine.scheduler.requests[name]


def emit(engine, output, tokens):
    """Report a step of one request, which sampled `tokens`: all but the last are drafts."""
    (name,) = output.num_scheduled_tokens
    del engine.samples[id(output)]
    engine.scheduler.update_from_output(output, ModelRunnerOutput([name], [list(tokens)]))
