"""The two tools' entries in the worker's table. Their code is loaded on first use, to keep each worker small."""

from keepline.protocol.files import Export, ExportResult, Import, ImportResult
from keepline.workers.jobs import Handlers, Job


def _import(call: Import, job: Job) -> ImportResult:
    from keepline.workers.sqlite.files.importing import import_file

    return import_file(call, job)


def _export(call: Export, job: Job) -> ExportResult:
    from keepline.workers.sqlite.files.exporting import export_file

    return export_file(call, job)


HANDLERS: Handlers = {Import: _import, Export: _export}
