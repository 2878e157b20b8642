"""How long a template waits before it writes a change, once the node's config has had its say."""

from msgspec.structs import replace

from yurt.actors.client.context import Limits
from yurt.model.job.blocks import Template, TemplateWait


def paced(template: Template, limits: Limits) -> Template:
    own, usual, bounds = template.wait or TemplateWait(), limits.template_wait, limits.template_wait_bounds
    wait = usual if own == TemplateWait() else own
    least_ns = max(wait.min_ns or 0, bounds.min_ns or 0)
    most_ns = max(wait.max_ns or 4 * least_ns, bounds.min_ns or 0)
    most_ns = min(most_ns, bounds.max_ns or most_ns)
    return replace(template, wait=TemplateWait(min_ns=least_ns, max_ns=most_ns))
