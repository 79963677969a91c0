from usjax.cli.progress import progress
from usjax.workflows import Progress


def test_a_log_gets_a_line_for_each_tenth_however_many_frames_a_block_holds(capsys):
    with progress() as show:
        for done in range(7, 701, 7):
            show(Progress("Beamforming", done, 700, "frames"))
        for done in *range(3, 100, 3), 100:
            show(Progress("Enhancing", done, 100, "frames"))
    lines = capsys.readouterr().out.splitlines()
    assert lines[:10] == [f"Beamforming {done}/700 frames" for done in range(70, 701, 70)]
    assert lines[10:] == [
        f"Enhancing {done}/100 frames" for done in (12, 21, 30, 42, 51, 60, 72, 81, 90, 100)
    ]
