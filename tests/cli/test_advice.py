"""What `tkm explain` tells a user to do about a cold container."""

import pytest

from tkm.api.report import ContainerReport, Nearest
from tkm.cli.containers import about_container


@pytest.mark.parametrize(
    ("differences", "is_offered"), [(["env:RUN_ID"], True), (["image"], False), (["env:RUN_ID", "code"], False)]
)
def test_ignoring_a_difference_is_never_offered_for_other_code(differences, is_offered):
    nearest = Nearest.model_construct(pod="first", image="app", differences=differences)
    (advice,) = about_container(ContainerReport(name="main", delivery="kernels", nearest=nearest), ())
    assert (differences[-1] in advice, "`ignore: " in advice) == (True, is_offered)
