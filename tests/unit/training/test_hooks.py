from edgewise.training.hooks import EvaluationHook, Run, TrainingState


def evaluations_in(run_seconds, seconds_each, **view):
    """The progress at each, in a run of 100 steps of 10 images with 100 to validate on."""
    hook = EvaluationHook(every=None)
    hook.start(Run(None, {}, TrainingState(), range(100), None, lambda: (None, None), **view))
    seconds, found = 0, []
    for step in range(1, 101):
        seconds += run_seconds / 100
        state = TrainingState(step=step, progress=step / 100, images=10 * step, seconds=seconds)
        for _ in hook.after_step(state):
            seconds += seconds_each
            found.append(state.progress)
    return found


def test_evaluation_is_kept_to_a_tenth_of_the_run():
    assert evaluations_in(1000, 10, evaluation_cost=0.1) == [0.25, 0.5, 0.75]
    assert evaluations_in(1000, 45, evaluation_cost=0.1) == [0.25]  # slower than was guessed
    assert evaluations_in(1000, 100, evaluation_cost=1) == []
    assert evaluations_in(1000, 100, evaluation_cost=1, stops_early=True) == [0.25, 0.5, 0.75]


def test_a_hook_can_read_the_speed_before_the_first_step():
    start = TrainingState()  # a fine-tuned model is first scored in this state
    later = TrainingState(step=1, images=8, step_seconds=2, waiting_seconds=0.5)
    assert (start.images_per_second, start.waiting_share) == (0, 0)
    assert (later.images_per_second, later.waiting_share) == (4, 0.25)
