"""Loss curves against PEFT, in float32 and bfloat16, and each objective's and each kind of block's against the CPU."""

from gpu_kit.stage import Stage


def run(stage: Stage) -> None:
    stage.check_tests("test_curves.py")
    if stage.device == "cuda":
        stage.check_tests("test_objectives.py")
        stage.check_tests("test_family_curves.py")
