import optuna
import pytest

from tests.training import toy, workers
from usjax.training import load_config
from usjax.training.search import studies as tuning

SPACE = {"optimizer.learning_rate": "1e-3:0.3:log", "batch": [4, 8]}


def tune(workdir, trials, task=toy.Regression, **options):
    options = {"space": SPACE, "make_task": lambda config, data: task()} | options
    return tuning.tune(toy.dataset(), toy.config(steps=8), workdir, trials=trials, **options)


def test_a_study_cut_short_goes_on_with_the_same_trial_and_keeps_the_best(tmp_path):
    class Cut(toy.Regression):
        validations = 0

        def summarize(self, measures):
            Cut.validations += 1
            if Cut.validations == 4:
                raise KeyboardInterrupt
            return super().summarize(measures)

    with pytest.raises(KeyboardInterrupt):
        tune(tmp_path, 2, Cut)
    study = tune(tmp_path, 2, Cut)
    first, cut, resumed = study.trials
    assert Cut.validations == 5  # Not that of step 4 again.
    assert cut.params == resumed.params != first.params
    rows = workers.log(tmp_path / "trial-001")
    assert resumed.intermediate_values == {n: rows[n - 1]["validation"]["closeness"] for n in (4, 8)}
    best = max(first, resumed, key=lambda trial: max(trial.intermediate_values.values()))
    assert load_config(tmp_path / "best.toml") == toy.config(steps=8, **best.params)
    with pytest.raises(ValueError, match="a study with other search"):
        tune(tmp_path, 3, space={"batch": [2]})


def test_a_poor_trial_stops_at_its_first_validation(tmp_path):
    with pytest.raises(ValueError, match=r"no trial in .* trained to its end"):
        tune(tmp_path, 1, pruner=optuna.pruners.ThresholdPruner(lower=0))
    assert len(workers.log(tmp_path / "trial-000")) == 4


def test_a_trial_that_diverges_does_not_stop_the_study(tmp_path):
    ended = []
    with pytest.raises(ValueError, match="no trial"):
        tune(tmp_path, 1, space={"optimizer.learning_rate": [1e30]}, on_trial=ended.append)
    assert "not finite" in ended[0].user_attrs["error"]


def test_the_default_space_holds_the_papers_settings():
    paper = load_config(preset="paper")
    for name, values in toy.config().search_space.items():
        searched, value = tuning._distribution(paper, name, values), paper.flat()[name]
        assert value in values if isinstance(values, list) else searched.low <= value <= searched.high


@pytest.mark.parametrize(
    ("space", "message"),
    [({"widht": [1]}, "unknown setting"), ({"batch": "0:4"}, "cannot be 0"), ({"batch": 4}, "low:high")],
)
def test_a_bad_space_is_refused_before_any_work(tmp_path, space, message):
    with pytest.raises(ValueError, match=message):
        tune(tmp_path / "study", 1, space=space)
    assert not (tmp_path / "study").exists()
