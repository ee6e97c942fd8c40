"""A session's ring and recording, filled as its worker would fill them, with no device."""

import os

from keepline.protocol.messages import JobLimits
from keepline.protocol.ring import CHUNK_BYTES, Ring
from keepline.protocol.session import Recording, Settings
from keepline.protocol.text import History, ReadHistory
from keepline.workers.jobs import Job
from keepline.workers.recording.writer import Recorder, RecorderState
from keepline.workers.text.history import read_history


class FilledSession:
    def __init__(self, *chunks, folder=None, capacity=1 << 20, max_bytes=1 << 30, max_age_s=86400, **settings):
        self.folder = folder and str(folder)
        self.settings = Settings(recording=folder and Recording(self.folder, max_bytes, max_age_s), **settings)
        self.descriptors = [Ring.create(self.settings, capacity)]
        self.ring = Ring(self.descriptors[0])
        self.warnings = []
        self.recorder = folder and Recorder(self.settings, RecorderState(), self.warnings.append)
        for chunk in chunks:
            self.receive(chunk)

    def receive(self, data):
        for offset in range(0, len(data), CHUNK_BYTES):
            chunk = data[offset : offset + CHUNK_BYTES]
            if self.recorder:
                self.recorder.append(chunk, self.ring.end)
            self.ring.commit(chunk, b"")

    def close(self):
        if self.descriptors:
            self.ring.close()
            os.close(self.descriptors.pop())
        if self.recorder:
            self.recorder.close()
        return self

    __del__ = close

    def job(self, **limits):
        return Job(JobLimits(**limits), descriptors=self.descriptors)

    def history(self, **arguments):
        return read_history(ReadHistory(History("s", **arguments), self.folder), self.job())

    def pages(self, start=None, **arguments):
        pages = [self.history(start=start, **arguments)]
        while (start := pages[-1].next_start) is not None:
            assert start > pages[-1].start
            pages.append(self.history(start=start, **arguments))
        return pages
