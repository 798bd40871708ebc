import torch
from hypothesis import given
from hypothesis import strategies as st

from vlrepro.families.sign.continuous.ctc import ctc_loss, recursive_ctc_loss

CLIPS = st.tuples(st.integers(1, 7), st.lists(st.integers(1, 3), max_size=4))


@given(st.lists(CLIPS, min_size=1, max_size=3))
def test_the_recursion_for_gpus_has_torchs_loss_and_gradient(clips):
    """With repeated labels, with none, and with more than fit."""
    steps, counts = [length for length, _ in clips], [len(labels) for _, labels in clips]
    labels = torch.tensor([label for _, labels in clips for label in labels], dtype=torch.long)
    logits = 3 * torch.randn(2, sum(steps), 4, generator=torch.Generator().manual_seed(0))
    logits.requires_grad_()
    found = []
    for function in (recursive_ctc_loss, ctc_loss):
        loss = function([*logits.log_softmax(2)], steps, labels, counts)
        found.append((loss, *torch.autograd.grad(loss, logits)))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
