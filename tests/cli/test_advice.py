"""What `tkm explain` tells a user to do about a cold container."""

import pytest

from tkm.api.report import ContainerReport, Nearest
from tkm.cli.containers import about_container
from tkm.cli.pods import Pod
from tkm.cli.verdict import verdict_on
from tkm.kube import ObjectMeta


@pytest.mark.parametrize(
    ("differences", "is_offered"), [(["env:RUN_ID"], True), (["image"], False), (["env:RUN_ID", "code"], False)]
)
def test_ignoring_a_difference_is_never_offered_for_other_code(differences, is_offered):
    nearest = Nearest.model_construct(pod="first", image="app", differences=differences)
    (advice,) = about_container(ContainerReport(name="main", delivery="kernels", nearest=nearest), ())
    assert (differences[-1] in advice, "`ignore: " in advice) == (True, is_offered)


def test_both_images_are_named_if_they_differ():
    nearest = Nearest.model_construct(pod="first", image="app:v1", differences=["image"])
    text = " ".join(about_container(ContainerReport(name="main", delivery="a", nearest=nearest), (), image="app:v2"))
    assert ("runs app:v2" in text, "first (app:v1)" in text) == (True, True)


@pytest.mark.parametrize(
    ("label", "reason"),
    [
        ("tkm.io/lean", "the label tkm.io/lean has no effect: write tkm.io/learn"),
        ("TKM.io/Cache", "the label TKM.io/Cache has no effect: write tkm.io/cache"),
        ("tkm.io/skip", "it asks for no cache"),
    ],
)
def test_a_misspelt_label_is_named(label, reason):
    assert verdict_on(Pod(metadata=ObjectMeta(name="pod", labels={label: "a"})), None) == ("cold", reason)
