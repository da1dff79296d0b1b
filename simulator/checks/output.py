"""The `output` family: batching must not change what a request emits."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Launch, Tenant
from pagedcheck.simulator.story import CORRUPT_TOKEN
from pagedcheck.spec.protocols.engine import Output


class Outputs(Check):
    @property
    def _recomputes(self) -> bool:
        connector = self.layout.config.connector
        return connector is not None and connector.recompute_failures

    def on_output(self, tenant: Tenant, output: Output) -> None:
        story, name, tokens = tenant.story, tenant.name, list(output.tokens)
        if tenant.finished or (tenant.session and tenant.session.is_listening):
            message = f"Request {name!r} emits {tokens} after it has ended."
            self.observer.fail("output.stops-on-time", "after the end", message)
        expected = story.tokens[tenant.known : tenant.known + len(tokens)]
        if tokens != expected:
            corrupt = CORRUPT_TOKEN in tokens and self.ledger.sync_load_failed
            source = " They were sampled from KV that failed to load." if corrupt else ""
            self.observer.fail(
                "output.same-as-alone",
                "failed load" if corrupt else "",
                f"After {tenant.emitted} output tokens, {name!r} emits {tokens}. Alone it would"
                f" emit {expected}.{source}",
            )
        arrive = story.arrive
        if output.client != arrive.client:
            message = f"An output for {name!r} of client {arrive.client} goes to {output.client}."
            self.observer.report("output.delivered", "client", message)
        if tokens and output.logprobs != (tokens if arrive.logprobs else None):
            message = f"Request {name!r} emits {tokens}, with logprobs for {output.logprobs}."
            self.observer.report("output.delivered", "logprobs", message)
        total, fed = tenant.emitted + len(tokens), tenant.grammar_tokens
        # What follows a request's last tokens no longer matters to its grammar.
        if fed is not None and not output.finish:
            emitted = story.tokens[story.prompt_len : story.prompt_len + total]
            if list(fed) != emitted:
                message = f"Request {name!r} has emitted {emitted}, and its grammar has seen {fed}."
                self.observer.fail("output.same-as-alone", "grammar", message)
        if output.finish == "error":
            may_fail = self.ledger.may_be_wound_back(tenant) and not self._recomputes
            is_right = may_fail or arrive.grammar_failure != "none"
        elif tenant.load_failed and not self._recomputes:
            message = f"The load of {name!r} has failed, and it goes on though the policy is fail."
            self.observer.fail("output.stops-on-time", "failed load", message)
        elif arrive.grammar_failure != "none" and tokens:
            message = f"Request {name!r} emits {tokens} without an error, against its grammar."
            self.observer.fail("output.stops-on-time", "failed grammar", message)
        elif output.finish == "done":
            # The proxy discards what a prefill node samples, so it need not sample.
            is_right = total == story.num_outputs or (tenant.leg == "prefill" and total == 0)
        else:
            is_right = total < story.num_outputs
        if not is_right:
            late = output.finish != "error" and total >= story.num_outputs
            verb = {None: "goes on", "done": "ends", "error": "fails"}[output.finish]
            self.observer.fail(
                "output.stops-on-time",
                "late" if late else "early",
                f"Request {name!r} {verb} after {total} output tokens. With a prompt of"
                f" {story.prompt_len}, max_tokens {story.arrive.max_tokens} and a context of"
                f" {self.layout.max_model_len} it should end after {story.num_outputs}.",
            )

    def on_retire(self, launch: Launch) -> None:
        if (masked := launch.step.masked) is None:
            return
        assert launch.result is not None
        bound = {job.work.request for job in launch.jobs if job.story.arrive.grammar}
        # A pass on a failed load samples by the worker's count, and is thrown away.
        sampling = () if self.ledger.sync_load_failed else launch.result.sampled
        if wrong := sorted(bound.intersection(sampling).difference(masked) or set(masked) - bound):
            what = "samples without its mask" if wrong[0] in bound else "is masked for no grammar"
            self.observer.report("step.masks-grammars", "", f"Request {wrong[0]!r} {what}.")
