"""The distinct matmuls and convolutions of BERT-base (128 tokens) and ResNet-50, in 8 bits."""

_QUANTISED = "dtype=i8 out_dtype=i8"

BERT = [
    *(
        f"matmul m=128 n={n} k={k} const bias {_QUANTISED}"
        for n, k in [(768, 768), (3072, 768), (768, 3072)]
    ),
    f"batch_matmul b=12 m=128 n=128 k=64 transpose_b {_QUANTISED}",
    f"batch_matmul b=12 m=128 n=64 k=128 {_QUANTISED}",
]


def resnet() -> list[str]:
    """With the stride on the 3 x 3 convolution, as in torchvision."""
    shapes, channels, size = [(3, 64, 224, 7, 2)], 64, 56
    for width in (64, 128, 256, 512):
        stride = 1 + (width > 64)
        shapes += [(channels, width, size, 1, 1), (width, width, size, 3, stride)]
        shapes += [(channels, 4 * width, size, 1, stride)]
        channels, size = 4 * width, size // stride
        shapes += [(width, channels, size, 1, 1), (channels, width, size, 1, 1)]
        shapes += [(width, width, size, 3, 1)]
    options = f"layout=nhwc const bias activation=relu {_QUANTISED}"
    return [
        *(
            f"conv2d c={c} o={o} h={h} w={h} kernel={r} stride={s} padding={r // 2} {options}"
            for c, o, h, r, s in dict.fromkeys(shapes)
        ),
        f"matmul m=1 n=1000 k=2048 const bias {_QUANTISED}",
    ]
