"""Batching must not change what a request emits."""

from collections import Counter

from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.observations.ledger import InFlightStep, RequestRecord
from pagedcheck.spec.oracle import CORRUPT_TOKEN
from pagedcheck.spec.protocols.engine import Output


def _has_ended(request: RequestRecord) -> bool:
    return request.finished or (request.session is not None and request.session.is_listening)


class SameAsAlone(Invariant):
    """A request emits the tokens that it would emit alone, each position once."""

    name = "output.same-as-alone"

    def on_output(self, output: Output) -> None:
        request, name = self.ledger.requests[output.request], output.request
        if _has_ended(request):
            return  # It would emit nothing, which is for the next invariant to say.
        sequence, tokens, fed = request.sequence, list(output.tokens), request.grammar_tokens
        end = request.known + len(tokens)
        if tokens != (expected := sequence.tokens[request.known : end]):
            corrupt = CORRUPT_TOKEN in tokens and self.ledger.unaware_until > 0
            self.fail(
                f"After {request.emitted} output tokens, {name!r} emits {tokens}. Alone it would"
                f" emit {expected}.{' They were sampled from KV that failed to load.' * corrupt}",
                "failed load" * corrupt,
            )
        # What follows a request's last tokens no longer matters to its grammar.
        if fed is not None and not output.finish:
            emitted = sequence.tokens[sequence.prompt_len : end]
            if list(fed) != emitted:
                message = f"Request {name!r} has emitted {emitted}, and its grammar has seen {fed}."
                self.fail(message, "grammar")


class StopsOnTime(Invariant):
    """A request ends exactly at its stop token, its max_tokens or the context limit. After a failed
    load it fails or goes on, as the policy says. It may also fail if its media can never fit the
    encoder.
    """

    name = "output.stops-on-time"

    def on_output(self, output: Output) -> None:
        request, name = self.ledger.requests[output.request], output.request
        sequence, tokens, connector = request.sequence, list(output.tokens), self.config.connector
        arrive, total = sequence.arrive, request.emitted + len(tokens)
        must_fail = connector is not None and not connector.recompute_failures
        if _has_ended(request):
            self.fail(f"Request {name!r} emits {tokens} after it has ended.", "after the end")
        if output.finish == "error":
            is_right = (request.may_be_wound_back and must_fail) or arrive.grammar_failure != "none"
            is_right |= not (total or self.layout.can_encode(arrive.media, sequence.prompt_len))
        elif request.load_failed and must_fail:
            message = f"The load of {name!r} has failed, and it goes on though the policy is fail."
            self.fail(message, "failed load")
        elif arrive.grammar_failure != "none" and tokens:
            message = f"Request {name!r} emits {tokens} without an error, against its grammar."
            self.fail(message, "failed grammar")
        elif output.finish == "done":
            # The proxy discards what a prefill node samples, so it need not sample.
            is_right = total == sequence.num_outputs or (request.leg == "prefill" and total == 0)
        else:
            is_right = total < sequence.num_outputs
        if not is_right:
            verb = {None: "goes on", "done": "ends", "error": "fails"}[output.finish]
            self.fail(
                f"Request {name!r} {verb} after {total} output tokens. With a prompt of"
                f" {sequence.prompt_len}, max_tokens {arrive.max_tokens} and a context of"
                f" {self.layout.max_model_len} it should end after {sequence.num_outputs}.",
                "late" if output.finish != "error" and total >= sequence.num_outputs else "early",
            )


class Delivered(Invariant):
    """An output goes to its request's client, with the logprobs of exactly its tokens. Each client
    is told once of each of its requests that ends.
    """

    name, _sees_empty_steps = "output.delivered", True
    silent = "The episode lacks `stats`, for the notices that a request has ended."

    def __init__(self) -> None:
        self.notices: list[tuple[int, str]] = []

    def on_output(self, output: Output) -> None:
        arrive, name = self.ledger.requests[output.request].sequence.arrive, output.request
        if output.client != arrive.client:
            message = f"An output for {name!r} of client {arrive.client} goes to {output.client}."
            self.report(message, "client")
        tokens = list(output.tokens)
        if tokens and output.logprobs != (tokens if arrive.logprobs else None):
            message = f"Request {name!r} emits {tokens}, with logprobs for {output.logprobs}."
            self.report(message, "logprobs")

    def on_retire(self, step: InFlightStep) -> None:
        if step.report is not None:
            self.notices += step.report.ended

    def on_idle(self) -> None:
        if not self.node.stats:
            return
        told = Counter(self.notices)
        due = Counter((r.sequence.arrive.client, r.name) for r in self.ledger.requests.values())
        for client, name in sorted((due - told) + (told - due)):
            what = f"Client {client} is told {told[client, name]} times that {name!r} has ended"
            self.report(f"{what}, and should be told {due[client, name]} times.", "end")
