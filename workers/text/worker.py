"""A text worker's jobs."""

from keepline.protocol.telnet import ReadClosed
from keepline.protocol.text import DrawScreen, Parse, ReadHistory, SweepRecordings
from keepline.workers.jobs import Handlers, serve_jobs
from keepline.workers.pipe import Pipe
from keepline.workers.recording.retention import sweep_recordings
from keepline.workers.telnet.reading import read_closed
from keepline.workers.text.history import read_history
from keepline.workers.text.parsing import parse_output
from keepline.workers.text.screen import draw_screen

HANDLERS: Handlers = {
    ReadHistory: read_history,
    DrawScreen: draw_screen,
    Parse: parse_output,
    SweepRecordings: sweep_recordings,
    ReadClosed: read_closed,
}


def main(pipe: Pipe, descriptors: list[int]) -> None:
    serve_jobs(pipe, HANDLERS)
