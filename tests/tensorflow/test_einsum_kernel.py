"""Einsum, against TensorFlow's."""

import numpy as np
import pytest
from operands import EXACTLY, NUMBERS, f32, whole
from runtime import Refused


def random_case(rng, dtype):
    lengths = {c: rng.choice([0, 1, 2, 3, 7], p=[0.02, 0.18, 0.3, 0.3, 0.2]) for c in "abcXY"}
    batch = rng.choice([1, 2, 3], rng.choice([0, 0, 1, 2])).tolist()
    terms, inputs = [], []
    for _ in range(rng.choice([1, 2, 2, 2])):
        labels = rng.choice(list(lengths), rng.integers(4)).tolist()
        shape = [lengths[label] for label in labels]
        if batch and rng.random() < 0.8:
            at = rng.integers(len(labels) + 1)
            labels.insert(at, "...")
            shape[at:at] = [n if rng.random() < 0.7 else 1 for n in batch[rng.integers(2) :]]
        terms.append(labels)
        inputs.append(whole(rng, shape, dtype))
    used = sorted({label for term in terms for label in term})
    output = [label for label in used if label == "..." or rng.random() < 0.6]
    output += [label for label in output if label != "..." and rng.random() < 0.1]
    return ",".join(map("".join, terms)) + "->" + "".join(rng.permutation(output)), inputs


@pytest.mark.parametrize("dtype", NUMBERS)
def test_random_equations(runtime, rng, dtype):
    for _ in range(150):
        equation, inputs = random_case(rng, dtype)
        runtime.agree("Einsum", [inputs], {"equation": equation}, **EXACTLY)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("abc,cde->abde", [[4, 33, 40], [40, 3, 17]]),  # The four products of attention.
        ("aecd,abcd->acbe", [[4, 33, 3, 17], [4, 29, 3, 17]]),
        ("acbe,aecd->abcd", [[4, 3, 29, 33], [4, 33, 3, 17]]),
        ("abcd,cde->abe", [[4, 29, 3, 17], [3, 17, 40]]),
        ("bji,bkj->bki", [[3, 40, 50], [3, 60, 40]]),
        ("ab,cd->", [[300, 200], [250, 220]]),  # Not 300 * 200 * 250 * 220 products.
    ],
)
def test_large_operands(runtime, rng, equation, shapes):
    inputs = [whole(rng, shape, f32) for shape in shapes]
    runtime.agree("Einsum", [inputs], {"equation": equation}, **EXACTLY)


@pytest.mark.parametrize(
    ("equation", "shapes", "cause"),
    [
        ("", [[2]], "one or two terms"),
        ("ab", [[2, 3]], "one or two terms"),
        ("a->a->a", [[2]], "one or two terms"),
        ("a,a,a->a", [[2]] * 3, "one or two terms"),
        ("...a...->a", [[2]], "at most one ..."),
        ("a,a->a", [[2]], "it has 2 inputs, but the node has 1"),
        ("ab->a", [[2]], "input 0 has 2 labels, but shape [2]"),
        ("a,...ab->a", [[2], [2]], "input 1 has 2 labels"),
        ("ab,bc->ac", [[2, 1], [3, 2]], "labelled b have lengths 1 and 3"),
        ("aa->a", [[2, 3]], "labelled a"),
        ("...a,...a->...", [[2, 1], [3, 1]], "lengths 2 and 3 cannot be broadcast"),
        ("...a->a", [[2, 3]], "the output needs one too"),
    ],
)
def test_bad_equations(runtime, equation, shapes, cause):
    inputs = [np.ones(shape, f32) for shape in shapes]
    runtime.refuse("Einsum", [inputs], {"equation": equation}, match=cause)


def test_an_output_label_must_be_an_inputs(runtime):
    """TensorFlow's kernel passes over such a label."""
    with pytest.raises(Refused, match="label b, which no input has"):
        runtime.ours.run("Einsum", [[f32([1, 2])]], {"equation": "a->b"})
