"""Ten small graphs with hooks everywhere, and the order in which PyTorch fires them.

With PyTorch installed, `python torch_orders.py > ../fixtures/torch_orders.json` writes what
test_hooks.py expects. A step is "RESULTS = OP ARGUMENTS", or "NAME first" to raise a node's
sequence number. The leaves are a, b and c, and the root is the last result.
"""

import json

LEAVES = {"a": [-1.0, 2.0], "b": [3.0, -4.0], "c": [0.5, 0.25]}
GRAPHS = {
    "chain": ["p = neg a", "q = relu p", "r = neg q", "z = sum r"],
    "two leaves": ["p = mul a b", "z = sum p"],
    "square": ["p = mul a a", "q = mul p p", "z = sum q"],
    "diamond": ["p = neg a", "q = abs p", "r = relu p", "s = add q r", "z = sum s"],
    "interleaved": [
        *("p = neg a", "q = neg b", "r = abs p", "s = abs q", "t = mul r s", "z = sum t"),
    ],
    "leaves met in another order": ["p = mul a b", "q = mul p b", "r = add q c", "z = sum r"],
    "residual": [
        *("p = mul a b", "q = relu p", "r = add p q", "s = mul r c", "t = add r s", "z = sum t"),
    ],
    "unused branch": ["p = neg a", "unused = mul p c", "q = mul p b", "z = sum q"],
    "two results": ["p = mul a b", "q r = unbind p", "s = neg r", "t = abs q", "z = mul s t"],
    "raised": [
        *("p = neg a", "q = abs p", "r = neg b", "s = abs r", "t = sub q s", "z = sum t"),
        "q first",
    ],
}
FIRST = 1 << 40


def parse(graph):
    """The calls as (results, op, arguments), the raised names, and all names in order."""
    sides = [step.split(" = ") for step in graph if " = " in step]
    calls = [(left.split(), right.split()[0], right.split()[1:]) for left, right in sides]
    raised = [step.split()[0] for step in graph if " = " not in step]
    return calls, raised, [*LEAVES, *(name for results, _, _ in calls for name in results)]


def hooks(graph):
    """(kind, tensor, label), in order of registration, which is unlike that of firing."""
    calls, _, names = parse(graph)
    on_nodes = [*LEAVES, *(results[0] for results, _, _ in calls)]
    for number in (1, 2):
        yield from (("post", name, f"post{number} {name}") for name in on_nodes)
        yield from (("pre", name, f"pre{number} {name}") for name in on_nodes)
        yield from (("tensor", name, f"tensor{number} {name}") for name in reversed(names))


def run_in_torch(graph):
    """Each first hook scales the gradients, and the gradients are all retained."""
    import torch  # the tests import this file without it

    calls, raised, names = parse(graph)
    values = {name: torch.tensor(data, requires_grad=True) for name, data in LEAVES.items()}
    nodes = {name: torch.autograd.graph.get_gradient_edge(x).node for name, x in values.items()}
    for results, op, arguments in calls:
        made = getattr(torch, op)(*(values[name] for name in arguments))
        for name, value in zip(results, made if len(results) > 1 else [made], strict=True):
            values[name], nodes[name] = value, value.grad_fn
            value.retain_grad()
    for name in raised:
        nodes[name]._set_sequence_nr(FIRST)
    order = []

    def make(kind, label):
        def hook(gradients, *_):
            order.append(label)
            if label.startswith(f"{kind}1"):
                return gradients * 2 if kind == "tensor" else tuple(-g for g in gradients)
            return None

        return hook

    for kind, name, label in hooks(graph):
        owner = values[name] if kind == "tensor" else nodes[name]
        (owner.register_prehook if kind == "pre" else owner.register_hook)(make(kind, label))
    values[names[-1]].backward()
    return {
        "order": ", ".join(order),
        "names": " ".join(type(nodes[name]).__name__ for name in names),
        "gradients": json.dumps(
            {name: values[name].grad.tolist() for name in names if values[name].grad is not None}
        ),
    }


if __name__ == "__main__":
    print(json.dumps({name: run_in_torch(graph) for name, graph in GRAPHS.items()}, indent=1))
