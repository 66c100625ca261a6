"""Keras models to convert, as (input shapes, body). A body takes the library's layers and the input tensors."""

import importlib

import numpy as np

from converter.harness import chain, keras
from tfjs_keras.layers import activations

convnext = importlib.import_module("keras.src.applications.convnext")
inception_resnet_v2 = importlib.import_module("keras.src.applications.inception_resnet_v2")

K = keras.ops
VEC, SEQ, IMG, CHW, VOL = (4,), (5, 3), (6, 7, 4), (4, 6, 7), (4, 4, 4, 2)
FIRST = {"data_format": "channels_first"}
SEQS = {"return_sequences": True}


def after_dense(function):
    """A layer with weights comes first, so that a gradient has to pass through what follows it."""
    return lambda L, x: function(L, L.Dense(x.shape[-1])(x))


def embed(L, tokens):
    return L.Embedding(7, 4, mask_zero=True)(tokens)


def all_activations(names):
    return lambda L, x: L.Concatenate()([L.Dense(6, activation=name)(x * 3.0) for name in sorted(names)])


def shared_out_of_order(L, a, b):
    shared = L.Dense(4, activation="tanh")
    return L.Subtract()([chain(a, shared, L.Dense(4), shared), shared(b)])


def shared_across_models(L, x):
    shared, inner = L.Dense(4, activation="tanh"), keras.Input(VEC)
    return shared(keras.Model(inner, shared(inner))(x))


def nested_twice(L, a, b):
    x = keras.Input(VEC)
    tower = keras.Model(x, [L.Dense(2)(x), L.Dense(3, activation="hard_silu")(x)])
    return [*tower(a), L.Add()([tower(b)[0], L.Dense(2)(b)])]


def same_names(L, x):
    return chain(x, *(keras.Sequential([keras.Input(VEC), L.Dense(4, name="inner")]) for _ in range(2)))


def stacked_seq2seq(L, source, target):
    _, *state = L.LSTM(3, return_state=True)(source)
    return L.LSTM(2)(L.LSTM(3, **SEQS)(target, initial_state=state))


def masked_decoder(L, tokens, state):
    return L.SimpleRNN(4, **SEQS)(L.Embedding(7, 4)(tokens), initial_state=[state], mask=K.not_equal(tokens, 0))


def convnext_block(L, x):
    return chain(x, L.Dense(3), convnext.PreStem(name="stem"), L.Dense(4), convnext.ConvNeXtBlock(4, name="block"))


def masked_transformer(L, tokens):
    """Attention takes the mask off its inputs, so the first sum has none, and the second has."""
    x, y = embed(L, tokens), embed(L, tokens)
    dropped, normal = chain(x, L.Dropout(0.0), L.Identity()), L.LayerNormalization()(y)
    sums = [L.Add()([a, L.MultiHeadAttention(2, 2)(b, b)]) for a, b in ((x, dropped), (y, normal))]
    return [L.GlobalAveragePooling1D()(each) for each in sums]


def shared_with_and_without_mask(L, tokens, x):
    shared = L.LSTM(2)
    return L.Add()([shared(x), shared(embed(L, tokens))])


def attend(layer, count=2, **arguments):
    return lambda L, x: layer(L)([L.Dense(3)(x) for _ in range(count)], **arguments)


STOCK = {
    "activations": ([VEC], all_activations(activations.IN_TFJS.keys() - {activations.STEEP_HARD_SIGMOID})),
    "built_activations": (
        [VEC],
        all_activations(
            [
                "hard_sigmoid",
                "hard_silu",
                "hard_tanh",
                "leaky_relu",
                "celu",
                "glu",
                "log_sigmoid",
                "tanh_shrink",
                "sparse_sigmoid",
            ]
        ),
    ),
    "layer_as_activation": ([VEC], lambda L, x: L.Dense(5, activation=L.LeakyReLU(0.1))(x)),
    "relu_options": (
        [(12,)],
        after_dense(lambda L, x: [L.ReLU(1.0, 0.2, 0.3)(x), L.ReLU(0.5, 0.1)(x), L.ELU(0.4)(x), L.PReLU()(x)]),
    ),
    "softmax_axes": ([IMG], after_dense(lambda L, x: [L.Softmax(1)(x), L.Softmax([1, 2])(x), K.log_softmax(x, 2)])),
    "einsum_dense": (
        [SEQ],
        lambda L, x: chain(
            x, L.EinsumDense("abc,cde->abde", (5, 2, 3), "relu", "de"), L.EinsumDense("abcd,cde->abe", (5, 2))
        ),
    ),
    "conv1d_family": (
        [(8, 4)],
        lambda L, x: chain(
            x,
            L.SeparableConv1D(4, 2, padding="same", depth_multiplier=2),
            L.DepthwiseConv1D(2, 2),
            L.Conv1DTranspose(2, 3, 2),
        ),
    ),
    "causal_any_length": ([(None, 3)], after_dense(lambda L, x: L.Conv1D(2, 3, padding="causal")(x))),
    "conv_channels_first": (
        [CHW],
        lambda L, x: chain(
            x, L.SeparableConv2D(3, 2, activation="softmax", **FIRST), L.Conv2D(2, 2, **FIRST), L.MaxPooling2D(**FIRST)
        ),
    ),
    "conv1d_channels_first": (
        [SEQ],
        lambda L, x: chain(x, L.Conv1D(3, 2, **FIRST), L.AveragePooling1D(2, **FIRST), L.GlobalMaxPooling1D(**FIRST)),
    ),
    "groups": ([IMG], lambda L, x: chain(x, L.Conv2D(8, 3, groups=4), L.Conv2D(4, 2, groups=2, activation="tanh"))),
    "dilated": (
        [IMG],
        lambda L, x: [L.DepthwiseConv2D(2, dilation_rate=(2, 3))(x), L.Conv2D(2, 2, dilation_rate=2)(x)],
    ),
    "output_padding": ([IMG], lambda L, x: L.Conv2DTranspose(2, 3, 2, "same", output_padding=1)(x)),
    "volumes": (
        [VOL],
        lambda L, x: chain(
            x,
            L.ZeroPadding3D(((1, 0), (0, 1), (1, 1))),
            L.Cropping3D(((0, 1), (1, 0), (0, 2))),
            L.UpSampling3D((1, 2, 2)),
            L.Conv3D(2, 2),
            L.LayerNormalization(),
            L.GlobalAveragePooling3D(keepdims=True),
        ),
    ),
    "sequence_edges": (
        [SEQ],
        after_dense(lambda L, x: chain(x, L.ZeroPadding1D((2, 1)), L.Cropping1D((1, 2)), L.UpSampling1D(3))),
    ),
    "adaptive_pooling": ([(6, 4, 2)], after_dense(lambda L, x: L.AdaptiveAveragePooling2D((2, 2))(x))),
    "batch_norm_axes": (
        [VOL],
        after_dense(lambda L, x: chain(x, L.BatchNormalization(), L.BatchNormalization(axis=1))),
    ),
    "batch_norm_no_scale": ([VEC], after_dense(lambda L, x: L.BatchNormalization(scale=False)(x))),
    "group_norm": (
        [IMG],
        after_dense(
            lambda L, x: chain(x, L.GroupNormalization(2), L.GroupNormalization(3, axis=1), L.GroupNormalization(-1))
        ),
    ),
    "layer_norm_axes": ([IMG], after_dense(lambda L, x: L.LayerNormalization([3, 1])(x))),
    "normalization": (
        [SEQ],
        lambda L, x: chain(
            x + 1e3,
            L.Normalization(mean=1e3, variance=2.0),
            L.Normalization(axis=1),
            L.Normalization(axis=None, invert=True),
            L.Dense(2),
        ),
    ),
    "resizing": (
        [IMG],
        after_dense(
            lambda L, x: [
                L.Resizing(4, 9, "bicubic", antialias=True)(x),
                L.Resizing(3, 8, "nearest", True)(x),
                L.CenterCrop(3, 4)(x),
                L.CenterCrop(8, 4)(x),
            ]
        ),
    ),
    "upsampling": ([(None, None, 2)], after_dense(lambda L, x: L.UpSampling2D(2, interpolation="bilinear")(x))),
    "upsampling_by_three": ([IMG], after_dense(lambda L, x: L.UpSampling2D((3, 2), interpolation="bilinear")(x))),
    "noise": (
        [IMG],
        lambda L, x: chain(
            x, L.RandomContrast(0.2), L.SpatialDropout2D(0.5), L.Identity(), L.ActivityRegularization(0.1), L.Dense(2)
        ),
    ),
    "arithmetic": (
        [SEQ],
        after_dense(
            lambda L, x: K.clip(K.absolute(1.0 - x) * np.float32([1, 2, 3]) - x**2 / 3.0, -1.0, 0.7) + K.maximum(x, 0.2)
        ),
    ),
    "reductions": (
        [IMG],
        after_dense(lambda L, x: [K.sum(x, [1, 3]), K.max(x, 2, True), K.min(x, -1), K.mean(x, [1, 2], True)]),
    ),
    "moves": (
        [SEQ],
        after_dense(
            lambda L, x: [
                x[:, 1:-1, None, 0],
                x[..., -1],
                K.stack(K.split(x, 3, -1), 1),
                K.moveaxis(x, 1, 2),
                K.reshape(x, (-1, 15)),
                K.pad(x, [[0, 0], [1, 0], [0, 2]]),
                K.matmul(x, K.swapaxes(x, 1, 2)),
            ]
        ),
    ),
    "merges": (
        [SEQ, (3,)],
        lambda L, a, b: [L.Multiply()([L.Dense(3)(a), b]), L.Dot([-1, -1], normalize=True)([L.Dense(3)(a), b])],
    ),
    "attention": ([SEQ], attend(lambda L: L.Attention(use_scale=True), use_causal_mask=True)),
    "concat_attention": ([SEQ], attend(lambda L: L.Attention(True, "concat"), 3, return_attention_scores=True)),
    "additive_attention": ([SEQ], attend(lambda L: L.AdditiveAttention())),
    "cells": ([SEQ], lambda L, x: L.RNN([L.LSTMCell(3), L.SimpleRNNCell(2)], go_backwards=True, return_state=True)(x)),
    "own_backward_layer": (
        [SEQ],
        lambda L, x: L.Bidirectional(L.LSTM(2), backward_layer=L.SimpleRNN(2, go_backwards=True))(x),
    ),
    "conv_lstm": ([(3, 5, 5, 2)], lambda L, x: L.ConvLSTM2D(2, 2, strides=2)(x)),
    "time_distributed": ([SEQ], lambda L, x: L.TimeDistributed(L.Dense(2, activation="hard_silu"))(x)),
    "masked_lstm": (["padded"], lambda L, x: chain(x, L.Masking(), L.Dense(3), L.Bidirectional(L.LSTM(2)))),
    "stacked_seq2seq": ([SEQ, (4, 2)], stacked_seq2seq),
    "shared_out_of_order": ([VEC, VEC], shared_out_of_order),
    "shared_across_models": ([VEC], shared_across_models),
    "nested_twice": ([VEC, VEC], nested_twice),
    "same_names": ([VEC], same_names),
    "negative_axis": ([SEQ], after_dense(lambda L, x: L.Concatenate(-2)([x, K.tanh(x)]))),
    "same_output_twice": ([VEC], after_dense(lambda L, x: [x, x])),
    "convnext": ([IMG], convnext_block),
    "inception_resnet": ([IMG], lambda L, x: inception_resnet_v2.CustomScaleLayer(0.2)([x, L.Conv2D(4, 1)(x)])),
    "category_encoding": (["tokens"], lambda L, x: chain(x, L.CategoryEncoding(7, "count"), L.Dense(2))),
}

UNARY = """
    exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal sin cos tan sinh cosh arcsin arccos arctan erf floor ceil sign
"""

EXTRA = {
    "activations": ([VEC], all_activations(["exponential", "hard_shrink", "soft_shrink", "squareplus", "sparse_plus"])),
    "unary": (
        [VEC],
        after_dense(lambda L, x: K.concatenate([getattr(K, name)(K.sigmoid(x)) for name in UNARY.split()], 1)),
    ),
    "binary": (
        [SEQ],
        after_dense(
            lambda L, x: [
                x / (x * x + 1.0),
                K.power(K.absolute(x) + 1.0, 1.5),
                K.where(K.logical_or(x > 0.5, x <= -0.5), x, 0.1),
                K.stop_gradient(x) * x,
                K.cast(x < 0.0, "float32") + K.matmul(x, np.eye(3, dtype="float32")),
            ]
        ),
    ),
    "reductions": (
        [SEQ],
        after_dense(
            lambda L, x: [
                K.var(x, 1),
                K.std(x, -1, True),
                K.prod(x, 1),
                K.logsumexp(x, 2),
                K.cumsum(x, 1),
                K.one_hot(K.argmax(x, -1), 3) * x,
            ]
        ),
    ),
    "moves": (
        [(None, 3)],
        after_dense(
            lambda L, x: [
                x[:, -1],
                x[:, ::-2],
                K.flip(x, 1),
                K.tile(x, [1, 2, 1]),
                K.take(x, np.int32([2, 0]), 2),
                K.pad(x, [[0, 0], [2, 1], [0, 0]], "reflect"),
            ]
        ),
    ),
    "threshold": ([(12,)], after_dense(lambda L, x: K.exp(L.ReLU(1.0, 0.2, 0.3)(x)))),
    "norms": ([SEQ], after_dense(lambda L, x: [L.UnitNormalization()(x), L.RMSNormalization()(x)])),
    "resizing_any_size": (
        [(None, None, 2)],
        after_dense(lambda L, x: [L.Resizing(4, 9)(x), L.Resizing(9, 4, "nearest")(x), L.Cropping2D(1)(x)]),
    ),
    "gru": (
        [SEQ],
        lambda L, x: chain(
            x, L.Bidirectional(L.GRU(3, **SEQS)), L.GRU(2, use_bias=False, recurrent_activation="hard_sigmoid")
        ),
    ),
    "lstm_activation": ([SEQ], lambda L, x: L.LSTM(3, activation="leaky_relu")(x)),
    "multi_head": (
        [SEQ, (4, 2)],
        lambda L, a, b: L.MultiHeadAttention(2, 3, 4, output_shape=5)(a, b, return_attention_scores=True),
    ),
    "causal_multi_head": (
        ["tokens"],
        lambda L, t: L.MultiHeadAttention(2, 3)(x := embed(L, t), x, use_causal_mask=True),
    ),
    "masked_transformer": (["tokens"], masked_transformer),
    "masked_attention": (["tokens"], lambda L, t: L.Attention()([x := embed(L, t), L.Dense(4)(x)])),
    "masked_pooling": (["tokens"], lambda L, t: L.GlobalAveragePooling1D()(embed(L, t))),
    "masked_bidirectional": (["tokens"], lambda L, t: L.Bidirectional(L.LSTM(2, **SEQS))(embed(L, t))),
    "masked_cells": (["tokens"], lambda L, t: L.RNN([L.GRUCell(3), L.LSTMCell(2)], go_backwards=True)(embed(L, t))),
    "shared_with_and_without_mask": (["tokens", (5, 4)], shared_with_and_without_mask),
    "masked_decoder": (["tokens", VEC], masked_decoder),
    "merged_masks": (["tokens", "tokens"], lambda L, a, b: L.LSTM(2)(L.Multiply()([embed(L, a), embed(L, b)]))),
}

#: tfjs has no gradient for these, or training there is meant to differ, which the report must say.
NO_SAME_STEP = {"dilated", "noise", "batch_norm_no_scale", "stacked_seq2seq", "relu_options"}
