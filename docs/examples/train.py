"""Trains a small classifier on three spirals. Each step, with Adam, is one replay of one graph.

Run it as `python train.py`. $DEVGRAPH_DEVICE picks the device.
"""

import itertools
import time

import numpy as np

import devgraph as dg
from devgraph import lazy

CLASSES, WIDTH, BATCH, STEPS = 3, 32, 64, 1000


def spirals(rng, count):
    """Points on noisy spiral arms, and the number of each one's arm."""
    labels, radius = rng.integers(CLASSES, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / CLASSES + 5 * radius + rng.normal(0, 0.25, count)
    points = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return points.astype(np.float32), labels


def logits(layers, x):
    for weight, bias in layers[:-1]:
        x = lazy.maximum(x @ weight + bias, 0)
    weight, bias = layers[-1]
    return x @ weight + bias


def loss(layers, x, labels):
    scores = logits(layers, x)
    right = lazy.take_along_axis(scores, labels[:, None], axis=1)[:, 0]
    return lazy.mean(lazy.logsumexp(scores) - right)


def adam(value, gradient, moments, rate, count):
    mean = 0.9 * moments[0] + 0.1 * gradient
    square = 0.999 * moments[1] + 0.001 * gradient**2
    change = mean / (1 - 0.9**count) / (lazy.sqrt(square / (1 - 0.999**count)) + 1e-8)
    return value - rate * change, (mean, square)


@lazy.compile(donate=("layers", "moments"))
def step(layers, moments, x, labels, rate, count):
    """`rate` and `count` are floats, so a new value needs no new trace."""
    value, gradients = lazy.value_and_grad(loss)(layers, x, labels)
    new_layers, new_moments = [], []
    for layer in zip(layers, gradients, moments, strict=True):
        updates = [adam(*each, rate, count) for each in zip(*layer, strict=True)]
        new_layers.append([parameter for parameter, _ in updates])
        new_moments.append([moment for _, moment in updates])
    return new_layers, new_moments, value


@lazy.compile
def correct(layers, x, labels):
    return lazy.sum(lazy.argmax(logits(layers, x), axis=1) == labels)


def main():
    dev, rng = dg.device(), np.random.default_rng(0)
    layers = []
    for shape in itertools.pairwise([2, WIDTH, WIDTH, CLASSES]):
        weight = rng.normal(0, (2 / shape[0]) ** 0.5, shape)
        layers.append(
            [lazy.asarray(a, dtype=lazy.float32, device=dev) for a in (weight, weight[0] * 0)]
        )
    moments = [[(lazy.zeros_like(a), lazy.zeros_like(a)) for a in layer] for layer in layers]
    test_points, test_labels = spirals(rng, 1000)
    start = time.perf_counter()
    for count in range(1, STEPS + 1):
        rate = 0.02 * (1 - count / STEPS)
        layers, moments, value = step(layers, moments, *spirals(rng, BATCH), rate, float(count))
        if count == 1 or count % 200 == 0:
            accuracy = int(correct(layers, test_points, test_labels)) / len(test_labels)
            seconds = time.perf_counter() - start
            print(f"step {count:4}: loss {value:.3f}, accuracy {accuracy:.3f}, {seconds:.2f} s")
    print(f"accuracy on new points, on {dev.name}: {accuracy:.3f}")


if __name__ == "__main__":
    main()
