"""The inputs and outputs of each of a HI-VAE's layers."""

COMPONENTS = 2
HIDDEN = 4


def parameter_count(questions: int, latents: int) -> int:
    return sum((a + 1) * b for a, b in layer_shapes(questions, latents).values())


def layer_shapes(questions: int, latents: int) -> dict[str, tuple[int, int]]:
    code = latents + COMPONENTS - 1
    return {
        "project": (questions, latents),
        "notice": (2 * questions, HIDDEN),
        "posterior": (HIDDEN + latents, COMPONENTS * (1 + 2 * latents)),
        "prior": (COMPONENTS - 1, 1 + latents),
        "bend": (code, HIDDEN),
        "centre": (code + HIDDEN, questions),
        "spread": (code, questions),
    }
