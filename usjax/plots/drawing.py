"""A window in which to click a ventricle's landmarks."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, UInt8
from matplotlib import pyplot
from matplotlib.backend_bases import KeyEvent, MouseButton, MouseEvent
from matplotlib.figure import Figure

Points = Float[np.ndarray, "point 2"]

PROMPTS = (
    "Click one end of the mitral valve",
    "Click the other end of the valve",
    "Click the apex",
    "Press Enter to track this wall, or click to move the nearest landmark",
)


class NoDisplay(Exception):
    """Matplotlib cannot open a window here."""


def open_window() -> Figure:
    """An empty window, which is not yet shown."""
    try:
        figure = pyplot.figure(figsize=(9, 8), layout="constrained")
    except ImportError as error:  # The user's settings name a backend that cannot start.
        raise NoDisplay from error
    if figure.canvas.required_interactive_framework is None:
        pyplot.close(figure)
        raise NoDisplay
    return figure


def click_landmarks(
    figure: Figure, picture: UInt8[np.ndarray, "row column"], aspect: float, fit: Callable[[Points], Points]
) -> Points | None:
    """Show `picture` until the user accepts three landmarks and the wall that `fit` gives, or gives up."""
    editor = _Editor(figure, picture, aspect, fit)
    figure.canvas.mpl_connect("button_press_event", editor.on_click)
    figure.canvas.mpl_connect("key_press_event", editor.on_key)
    figure.canvas.mpl_connect("close_event", lambda _: figure.canvas.stop_event_loop())
    try:
        figure.show(warn=False)
        figure.canvas.start_event_loop()
    finally:
        pyplot.close(figure)
        figure.canvas.flush_events()  # Or the window would stay, frozen, while we track.
    return editor.accepted


class _Editor:
    def __init__(
        self, figure: Figure, picture: np.ndarray, aspect: float, fit: Callable[[Points], Points]
    ) -> None:
        self.canvas, self.fit, self.axes = figure.canvas, fit, figure.subplots()
        self.landmarks = np.empty((0, 2))
        self.accepted: Points | None = None
        self.axes.imshow(picture, cmap="gray", vmin=0, vmax=255, aspect=aspect)
        self.axes.set(xlabel="Column", ylabel="Row", autoscale_on=False)
        (self.wall,) = self.axes.plot([], [], color="deepskyblue")
        (self.marks,) = self.axes.plot([], [], "+", color="yellow", markersize=12)
        figure.supxlabel("A right click undoes. Escape gives up.", fontsize="small")
        self._show()

    def on_click(self, event: MouseEvent) -> None:
        if event.inaxes is not self.axes or self.canvas.widgetlock.locked():  # By the zoom or the pan tool.
            return
        point = np.round([event.ydata, event.xdata], 1)
        if event.button == MouseButton.RIGHT:
            self.landmarks = self.landmarks[:-1]
        elif event.button != MouseButton.LEFT or event.dblclick:
            return
        elif len(self.landmarks) < 3:
            self.landmarks = np.vstack([self.landmarks, point])
        else:
            self.landmarks[np.linalg.norm(self.landmarks - point, axis=1).argmin()] = point
        self._show()

    def on_key(self, event: KeyEvent) -> None:
        if event.key == "enter" and self.has_wall:
            self.accepted = self.landmarks
        if event.key == "escape" or self.accepted is not None:
            self.canvas.stop_event_loop()

    def _show(self) -> None:
        wall, prompt = np.empty((0, 2)), PROMPTS[len(self.landmarks)]
        if len(self.landmarks) == 3:
            try:
                wall = self.fit(self.landmarks)
            except ValueError:
                prompt = "These are not a ventricle's valve and apex: click to move the nearest landmark"
        self.has_wall = bool(len(wall))
        self.wall.set_data(*wall.T[::-1])
        self.marks.set_data(*self.landmarks.T[::-1])
        self.axes.set_title(prompt)
        self.canvas.draw_idle()
