"""What every job does on the driver. These are the names that a task builds its commands from."""

# ruff: noqa: F401
from pathdist_jobs.runtime.executor import Executor
from pathdist_jobs.runtime.options import StrPath
from pathdist_jobs.workflow.answers import Answer, CaseFile, Dataset, Outputs, Sheet, file_stem, too_few_cases
from pathdist_jobs.workflow.checking import check_headers
from pathdist_jobs.workflow.exporting import export_files, is_wanted
from pathdist_jobs.workflow.inputs import Inputs, read_manifest, resolve_inputs
from pathdist_jobs.workflow.publishing import publish
from pathdist_jobs.workflow.record import RunRecord
from pathdist_jobs.workflow.running import job
from pathdist_jobs.workflow.saving import Destination
from pathdist_jobs.workflow.settings import choose_settings, several
